"""Generated executions for the demo: orders and reports that ran some days ago."""

import random
from collections.abc import Iterator

import msgspec

from ebbtide.domain.events import Event, Outcome, encode_event, parse_event
from ebbtide.domain.times import DAY, SECOND, format_time

_STEPS = {
    "order": ("reserve_stock", "charge_card", "pack", "ship"),
    "refund": ("check_claim", "approve", "pay_back"),
    "report": ("extract", "clean", "join", "aggregate", "publish"),
}
_OUTCOMES: tuple[Outcome, ...] = ("completed", "failed", "cancelled")


def generate(count: int, running: int, now: int, chance: random.Random) -> dict[str, list[Event]]:
    """Return each execution's events. The last `running` have no end."""
    histories = {}
    for number in range(1, count + 1):
        workflow = chance.choice(list(_STEPS))
        outcome = chance.choices(_OUTCOMES, (90, 7, 3))[0] if number <= count - running else None
        started = now // SECOND * SECOND - 3 * DAY - (count - number) * 600 * SECOND
        execution_id = f"{workflow}-{number:04}"
        histories[execution_id] = list(_events(execution_id, workflow, outcome, started, chance))
    return histories


def _events(
    execution_id: str, workflow: str, outcome: Outcome | None, instant: int, chance: random.Random
) -> Iterator[Event]:
    customer = f"c{chance.randrange(1000):03}"
    happenings: list[tuple[str, dict[str, object]]] = [("started", {"customer": customer})]
    for step in _STEPS[workflow]:
        happenings.append((f"{step}.scheduled", {"worker": f"worker-{chance.randrange(8)}"}))
        happenings.append((f"{step}.done", {"receipt": chance.randbytes(12).hex()}))
    if outcome:
        happenings.append((outcome, {"steps": len(_STEPS[workflow])}))
    for number, (event_type, body) in enumerate(happenings, 1):
        instant += chance.randrange(1, 30) * SECOND
        event = Event(execution_id, event_type, str(number), format_time(instant), workflow=workflow)
        event.body = msgspec.Raw(msgspec.json.encode(body))
        event.labels = {"customer": customer} if number == 1 else None
        event.outcome = outcome if number == len(happenings) else None
        yield parse_event(encode_event(event))
