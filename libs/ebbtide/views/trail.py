"""Queries about the audit entries that the log has recorded."""

from typing import NamedTuple

from sqlalchemy import Connection, func, select

from ebbtide.views.tables import audit_entries, decisions, progress, removals

_a = audit_entries.c


class LoggedEntry(NamedTuple):
    """What the log knows of an audit entry: the sequence of its commit, and its text. Either may be lost."""

    sequence: int | None = None
    text: str | None = None


def logged_entries(connection: Connection, after: str, limit: int) -> dict[str, LoggedEntry]:
    query = select(audit_entries).where(_a.key > after).order_by(_a.key).limit(limit)
    return {row.key: LoggedEntry(row.sequence, row.entry) for row in connection.execute(query)}


def unstored_keys(connection: Connection) -> set[str]:
    """Return the keys of the entries that the expirer has yet to write."""
    return set(connection.scalars(select(decisions.c.audit_key)))


def first_listed_commit(connection: Connection) -> int:
    """Views from release 0.1.0 list only later commits. While there is none, return the last one made."""
    first = connection.scalar(select(func.min(_a.sequence)))
    return first or connection.scalar(select(progress.c.last_decision)) or 0


def unlisted_removal_keys(connection: Connection) -> set[str]:
    key = removals.c.audit_key
    return set(connection.scalars(select(key).distinct().where(key != "", key.not_in(select(_a.key)))))
