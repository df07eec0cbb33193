"""Starting the views afresh."""

from sqlalchemy import Connection, case, delete, insert, select, update

from ebbtide.domain.identity import Identity
from ebbtide.views.tables import metadata, progress


def lock_position(connection: Connection) -> int | None:
    """Of two projectors, the second waits here, and then finds that the position has moved."""
    position: int | None = connection.scalar(select(progress.c.position).with_for_update())
    return position


def empty_tables(connection: Connection) -> None:
    lock_position(connection)
    for table in metadata.sorted_tables:
        connection.execute(delete(table))


def reset(connection: Connection, identity: Identity, catch_up_to: int) -> None:
    """Empty the views, and tie them to this log."""
    empty_tables(connection)
    connection.execute(
        insert(progress), {"id": 0, "log_id": identity.log_id, "incarnation": identity.incarnation}
    )
    set_catching_up(connection, catch_up_to)


def set_catching_up(connection: Connection, position: int) -> None:
    """Views that have gone back in time are not read until they are past all that was ever read from them."""
    connection.execute(
        update(progress).values(catch_up_to=case((progress.c.position < position, position), else_=0))
    )
