"""Putting events into a running `up`, and waiting until they are where a measurement needs them."""

from tests.bench.peer.events import line_of

LAYOUTS = ("per-execution", "packed")
# No wait for a pack to fill, or for readers to leave a part.
PROMPT = {"archive_interval_secs": 1, "prune_grace_secs": 0.1}
_BATCH = 500


def send(system, events):
    for start in range(0, len(events), _BATCH):
        batch = events[start : start + _BATCH]
        answer = system.ingest.post("/api/events", content=b"\n".join(map(line_of, batch)))
        assert answer.json() == {"accepted": len(batch)}, answer.text


def wait_until_sealed(system, executions):
    system.cli("seal")
    _wait(system, lambda status: status["executions"]["total"] == executions, "sealing")


def wait_until_pruned(system, executions):
    _wait(
        system,
        lambda status: status["executions"]["archived"] == executions and not status["hot"]["parts"],
        "archiving and pruning",
    )


def _wait(system, condition, what):
    def reached():
        status = system.api.get("/api/status").raise_for_status().json()
        return condition(status) and not status["tail"]["messages"] and not status["views"]["lag_facts"]

    system.wait_for(reached, 900, what)
