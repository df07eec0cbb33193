import json

import pytest

from tests.support.rig import LONG_AGO, event
from tests.system.limits.capped import CAP_MB, needs_proc, peak_mb

COUNT, BATCH = 500_000, 10_000
SETTINGS = {
    "archive_enabled": True,
    "archive_interval_secs": 2,
    "prune_enabled": True,
    "prune_grace_secs": 1,
    "seal_max_age_secs": 2,
    "prune_interval_secs": 2,
}


@needs_proc
@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("layout", ["per-execution", "packed"])
def test_half_a_million_events_of_one_execution_are_archived_pruned_and_read_under_the_cap(system, layout):
    peaks = peaks_of_a_life(system(**SETTINGS, archive_layout=layout), COUNT)
    print(peaks)
    assert max(peaks.values()) < CAP_MB, peaks


def peaks_of_a_life(up, count):
    pids = up.endpoints["pids"]

    def line(n):
        ending = {"outcome": "completed"} if n == count - 1 else {}
        return json.dumps(event("huge", event_id=n, time=LONG_AGO, body={"n": n, "pad": "x" * 100}, **ending))

    for start in range(0, count, BATCH):
        up.ingest.post(
            "/api/events", content="\n".join(map(line, range(start, min(start + BATCH, count))))
        ).raise_for_status()

    def pruned():
        status = up.api.get("/api/status").json()
        return status["floor"]["state"] == "fully_archived" and status["hot"]["parts"] == 0

    up.wait_for(pruned, 1200, "the execution to leave the hot tier")
    for path in ("/api/executions/huge/events", "/api/archive/executions/huge"):
        with up.api.stream("GET", path, headers={"Accept": "application/x-ndjson"}) as answer:
            assert [json.loads(text)["body"]["n"] for text in answer.iter_lines()] == list(range(count))
    page = up.api.get("/api/executions/huge/events", params={"limit": BATCH}).json()
    assert (page["source"], len(page["records"])) == ("archive", min(BATCH, count))
    assert up.endpoints["pids"] == pids, "a restart would hide a peak"
    return {name: peak_mb(pid) for name, pid in pids.items()}
