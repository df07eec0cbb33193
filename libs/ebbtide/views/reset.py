"""Starting the views afresh."""

from sqlalchemy import Connection, case, delete, insert, select, update

from ebbtide.domain.identity import Identity
from ebbtide.views.tables import metadata, progress

_LOCK_POSITION = select(progress.c.position).with_for_update()


def lock_position(connection: Connection) -> int | None:
    """Of two projectors, the second waits here, and then finds that the position has moved."""
    position: int | None = connection.scalar(_LOCK_POSITION)
    return position


def empty_tables(connection: Connection) -> None:
    lock_position(connection)
    for table in metadata.sorted_tables:
        connection.execute(delete(table))


def furthest_position(connection: Connection, incarnation: str) -> int:
    """What a projector knew of the stream's end may be old: it may have slept while another went on."""
    query = select(progress.c.position, progress.c.catch_up_to).where(progress.c.incarnation == incarnation)
    return max(connection.execute(query.with_for_update()).first() or (0,))


def reset(connection: Connection, identity: Identity, catch_up_to: int) -> None:
    """Empty the views, and tie them to this log."""
    catch_up_to = max(catch_up_to, furthest_position(connection, identity.incarnation))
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
