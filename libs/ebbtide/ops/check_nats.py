"""Comparing a NATS user's permissions with a role's.

The server is asked for them: a trial publish would reach subscribers, and a trial purge has no safe form.
"""

from collections.abc import Iterator

import msgspec

from ebbtide.bus.connection import Connection
from ebbtide.bus.credentials import inbox_prefix
from ebbtide.bus.stream import BusError
from ebbtide.ops.check_result import Result
from ebbtide.ops.grants import OWN_PERMISSIONS, ROLES, subjects_of
from ebbtide.runtime.settings import Settings

_TIMEOUT_SECONDS = 5
_SHOWN = 6


class Rule(msgspec.Struct):
    allow: list[str] | None = None
    deny: list[str] | None = None

    def grants_all(self, subject: str) -> bool:
        allowed = self.allow is None or any(covers(each, subject) for each in self.allow)
        return allowed and not any(overlaps(each, subject) for each in self.deny or ())

    def grants_some(self, subject: str) -> bool:
        allowed = self.allow is None or any(overlaps(each, subject) for each in self.allow)
        return allowed and not any(covers(each, subject) for each in self.deny or ())


class _Permissions(msgspec.Struct):
    publish: Rule | None = None
    subscribe: Rule | None = None
    responses: dict[str, int] | None = None


class _User(msgspec.Struct):
    permissions: _Permissions | None = None


class _Answer(msgspec.Struct):
    data: _User


def covers(wide: str, narrow: str) -> bool:
    outer, inner = wide.split("."), narrow.split(".")
    for one, other in zip(outer, inner, strict=False):
        if one == ">":
            return True
        if other == ">" or one not in ("*", other):
            return False
    return len(outer) == len(inner)


def overlaps(first: str, second: str) -> bool:
    left, right = first.split("."), second.split(".")
    for pair in zip(left, right, strict=False):
        if ">" in pair:
            return True
        if "*" not in pair and pair[0] != pair[1]:
            return False
    return len(left) == len(right)


async def check_permissions(connection: Connection, settings: Settings, role: str) -> list[Result]:
    try:
        with connection.answering(OWN_PERMISSIONS):
            reply = await connection.client.request(OWN_PERMISSIONS, b"", _TIMEOUT_SECONDS)
        held = msgspec.json.decode(reply.data, type=_Answer).data.permissions or _Permissions()
    except (BusError, msgspec.DecodeError) as error:
        remedy = f"let the user publish to {OWN_PERMISSIONS} and subscribe to {inbox_prefix(settings)}.>"
        return [Result("untried", f"NATS does not say what this user may do: {error}", remedy)]
    return list(_compare(held, settings, role))


def _compare(held: _Permissions, settings: Settings, role: str) -> Iterator[Result]:
    needed = subjects_of(role, settings.log, settings.shard_count, inbox_prefix(settings))
    everyone = [subjects_of(each, settings.log, settings.shard_count) for each in ROLES]
    remedy = f"sign in as the user {role} of deploy/nats/users.conf, written for this LOG and SHARD_COUNT"
    publish = held.publish or Rule()
    for verb, rule, own, others in (
        ("publish", publish, needed.publish, {s for each in everyone for s in each.publish}),
        ("subscribe", held.subscribe or Rule(), needed.subscribe, {s for e in everyone for s in e.subscribe}),
    ):
        if lacking := [subject for subject in own if not rule.grants_all(subject)]:
            yield Result("failed", f"NATS: may not {verb} to {', '.join(lacking)}", remedy)
        else:
            yield Result("ok", f"NATS: may {verb} to all that the {role} needs")
        foreign = (subject for subject in others if not any(overlaps(subject, each) for each in own))
        if excess := sorted(filter(rule.grants_some, foreign)):
            more = f" and {len(excess) - _SHOWN} more" if len(excess) > _SHOWN else ""
            yield Result("excess", f"NATS: may {verb} to {', '.join(excess[:_SHOWN])}{more}", remedy)
    if needed.answers and held.responses is None and not publish.grants_all("_INBOX.operator.>"):
        yield Result("failed", "NATS: may not answer commands", "give the user `allow_responses`")
