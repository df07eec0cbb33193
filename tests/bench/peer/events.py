"""The events that both sides are given: interleaved executions of about 60 steps, with varied bodies."""

import json
from datetime import UTC, datetime, timedelta
from itertools import accumulate, count
from random import Random

_START = datetime(2024, 3, 4, tzinfo=UTC)
_WORKFLOWS = [
    f"{team}/{job}" for team in ("billing", "orders", "etl", "ml") for job in ("daily", "sync", "export")
]
_TYPES = ("step.scheduled", "step.started", "call.sent", "call.answered", "step.completed", "step.retried")
_AT_ONCE = 200


class Events:
    """An endless, seeded stream of events whose JSON lines take `size` bytes on average.

    A body has an execution's own context, which its events repeat, and fields drawn afresh each time:
    random ids and digests, numbers, and words from a vocabulary of 4,000 with Zipf frequencies.
    """

    def __init__(self, size, seed=0, at_once=_AT_ONCE, prefix="run", steps=(40, 80)):
        self._steps = steps
        self._size, self._random, self._prefix = size, Random(seed), prefix
        letters = "eeeettaaooiinnsshrdlcumwfgypbv"
        vocabulary = Random(0)
        self._words = ["".join(vocabulary.choices(letters, k=vocabulary.randint(2, 10))) for _ in range(4000)]
        self._frequencies = list(accumulate(1 / rank for rank in range(1, 4001)))
        self._numbers = count()
        self._time = _START
        self._running = [self._execution() for _ in range(at_once)]

    def __iter__(self):
        return self

    def __next__(self):
        slot = self._random.randrange(len(self._running))
        event = next(self._running[slot])
        if "outcome" in event:
            self._running[slot] = self._execution()
        return event

    def endings(self):
        """The rest of the executions that have begun, or are about to."""
        return [event for execution in self._running for event in execution]

    def _execution(self):
        random = self._random
        head = {"execution_id": f"{self._prefix}-{next(self._numbers)}-{random.getrandbits(32):08x}"}
        head["workflow"] = random.choice(_WORKFLOWS)
        context = {
            "tenant": f"tenant-{random.randrange(500)}",
            "trace_id": f"{random.getrandbits(128):032x}",
            "region": random.choice(("eu-west-1", "us-east-2", "ap-south-1")),
            "requested_by": f"{self._text(1)}@{self._text(1)}.example",
        }
        steps = random.randint(*self._steps)
        for step in range(steps):
            self._time += timedelta(microseconds=random.randrange(5000))
            event = head | {
                "event_type": random.choice(_TYPES),
                "event_id": str(step),
                "time": self._time.isoformat(timespec="microseconds").replace("+00:00", "Z"),
            }
            if step == steps - 1:
                event["outcome"] = "failed" if random.random() < 0.05 else "completed"
            yield self._with_body(event, context, step)

    def _with_body(self, event, context, step):
        random = self._random
        event["body"] = body = {
            "context": context,
            "step": f"{self._text(1)}_{step // 3}",
            "span_id": f"{random.getrandbits(64):016x}",
            "worker": f"worker-{random.randrange(40)}",
            "attempt": random.choice((1, 1, 1, 2)),
            "duration_ms": round(random.lognormvariate(4, 1.5), 1),
            "items": [],
        }
        room = self._size * random.uniform(0.6, 1.4) - len(line_of(event))
        while room > 60:
            item = {
                "id": random.randrange(10**6),
                "status": random.choice(("ok", "ok", "ok", "skipped", "pending")),
                "amount": round(random.random() * 500, 2),
                "currency": random.choice(("EUR", "USD", "GBP")),
                "description": self._text(random.randint(2, 10)),
            }
            body["items"].append(item)
            room -= len(line_of(item)) + 1
        return event

    def _text(self, words):
        return " ".join(self._random.choices(self._words, cum_weights=self._frequencies, k=words))


def line_of(value):
    return json.dumps(value, separators=(",", ":")).encode()
