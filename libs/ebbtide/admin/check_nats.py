"""Trying the NATS permissions that a role needs, and looking up what no trial can show."""

from collections.abc import Iterator

import msgspec

from ebbtide.admin.check_nats_trials import refused, trial_of
from ebbtide.admin.check_result import Result
from ebbtide.admin.grants import OWN_PERMISSIONS, ROLES, Subjects, subjects_of
from ebbtide.bus.connection import Connection
from ebbtide.bus.credentials import inbox_prefix
from ebbtide.bus.names import Names
from ebbtide.bus.stream import BusError
from ebbtide.config.settings import Settings

_TIMEOUT_SECONDS = 5
_SHOWN = 6
_REMEDY = "sign in as the user {} of deploy/nats/users.conf, written for this LOG and SHARD_COUNT"


class Rule(msgspec.Struct):
    """The subjects that NATS allows and denies a user, for publishing or for subscribing."""

    allow: list[str] | None = None
    deny: list[str] | None = None

    def grants_all(self, subject: str) -> bool:
        allowed = self.allow is None or any(covers(each, subject) for each in self.allow)
        return allowed and not any(overlaps(each, subject) for each in self.deny or ())

    def grants_some(self, subject: str) -> bool:
        allowed = self.allow is None or any(overlaps(each, subject) for each in self.allow)
        return allowed and not any(covers(each, subject) for each in self.deny or ())


class _Permissions(msgspec.Struct):
    """What NATS says that a user may do."""

    publish: Rule | None = None
    subscribe: Rule | None = None
    responses: dict[str, int] | None = None


class _User(msgspec.Struct):
    """The server's description of the connected user."""

    permissions: _Permissions | None = None


class _Answer(msgspec.Struct):
    """The server's reply to a question about the user."""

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
    needed = subjects_of(role, settings.log, settings.shard_count, inbox_prefix(settings))
    harmless = f"$JS.API.STREAM.INFO.{Names(settings.log).lifecycle_stream}"
    denied: dict[str, list[str]] = {}
    try:
        denied["publish"], denied["subscribe"] = await refused(
            connection, harmless, needed.publish, needed.subscribe
        )
        results = list(_tried(needed, denied, role))
    except BusError as error:
        results = [Result("untried", f"NATS: no permission could be tried: {error}")]
    try:
        with connection.answering(OWN_PERMISSIONS):
            reply = await connection.client.request(OWN_PERMISSIONS, b"", _TIMEOUT_SECONDS)
        held = msgspec.json.decode(reply.data, type=_Answer).data.permissions or _Permissions()
    except (BusError, msgspec.DecodeError) as error:
        remedy = f"let the user publish to {OWN_PERMISSIONS} and subscribe to {inbox_prefix(settings)}.>"
        results.append(Result("untried", f"NATS does not say what else this user may do: {error}", remedy))
        if unknown := ", ".join(_never_tried(needed)):
            results.append(Result("untried", f"NATS: a trial could destroy, so none was made of {unknown}"))
        return results
    return [*results, *_looked_up(held, needed, denied, settings, role)]


def _never_tried(needed: Subjects) -> list[str]:
    return [subject for subject in needed.publish if not trial_of(subject)]


def _tried(needed: Subjects, denied: dict[str, list[str]], role: str) -> Iterator[Result]:
    for verb, own in (("publish", list(filter(trial_of, needed.publish))), ("subscribe", needed.subscribe)):
        if denied[verb]:
            listed = ", ".join(denied[verb])
            yield Result("failed", f"NATS, tried: can't {verb} to {listed}", _REMEDY.format(role))
        else:
            yield Result("ok", f"NATS, tried: can {verb} to {len(own)} of {len(own)} subjects")


def _looked_up(
    held: _Permissions, needed: Subjects, denied: dict[str, list[str]], settings: Settings, role: str
) -> Iterator[Result]:
    everyone = [subjects_of(each, settings.log, settings.shard_count) for each in ROLES]
    remedy, source = _REMEDY.format(role), "NATS, only looked up"
    publish = held.publish or Rule()
    for verb, rule, own, others in (
        ("publish", publish, needed.publish, {s for each in everyone for s in each.publish}),
        ("subscribe", held.subscribe or Rule(), needed.subscribe, {s for e in everyone for s in e.subscribe}),
    ):
        # A trial takes one subject of a pattern, and a rule may deny another.
        if lacking := [s for s in own if not rule.grants_all(s) and s not in denied.get(verb, ())]:
            yield Result("failed", f"{source}: may not {verb} to {', '.join(lacking)}", remedy)
        elif verb not in denied:
            yield Result("ok", f"{source}: may {verb} to all that the {role} needs")
        elif verb == "publish" and (spared := _never_tried(needed)):
            yield Result("ok", f"{source}: may publish to {', '.join(spared)}")
        foreign = (subject for subject in others if not any(overlaps(subject, each) for each in own))
        if excess := sorted(filter(rule.grants_some, foreign)):
            more = f" and {len(excess) - _SHOWN} more" if len(excess) > _SHOWN else ""
            yield Result("excess", f"{source}: may {verb} to {', '.join(excess[:_SHOWN])}{more}", remedy)
        else:
            yield Result("ok", f"{source}: may {verb} to nothing that only other roles need")
    if needed.answers and held.responses is None and not publish.grants_all("_INBOX.operator.>"):
        yield Result("failed", f"{source}: may not answer commands", "give the user `allow_responses`")
    elif needed.answers:
        yield Result("ok", f"{source}: may answer commands")
