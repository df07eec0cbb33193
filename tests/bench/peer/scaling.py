"""A second archiver, and how soon a standby takes over."""

import time

from tests.bench.peer.backlog import backlogs
from tests.bench.peer.report import Row

# So few that an archiver waits on the store, and not on its core.
_CONCURRENCY = 4
_WITH_STANDBYS = ("sealer", "pruner", "projector")


def measure(folder, scale):
    with backlogs(folder) as log:
        one, two = (log.drain(int(400 * scale), n, archive_concurrency=_CONCURRENCY) for n in (1, 2))
        yield Row(
            f"Two archivers against one, {_CONCURRENCY} copies at a time each", "executions/s", two, one, 1.7
        )

        standbys = {name: log.start(name).ready() for name in _WITH_STANDBYS}
        log.up.wait_for(lambda: sum(each["standby"] for each in log.status()["services"]) == len(standbys))
        for name in standbys:
            log.up.pause(name)
        started, seconds = time.monotonic(), {}

        def all_taken_over():
            for each in log.status()["services"]:
                copy = standbys.get(each["service"])
                if copy and each["instance"].endswith(f"-{copy.port}") and each["leases"]:
                    seconds.setdefault(each["service"], time.monotonic() - started)
            return len(seconds) == len(standbys)

        log.up.wait_for(all_taken_over)
        yield Row(
            "A standby takes over from a frozen process",
            "s",
            max(seconds.values()),
            at_most=15,
            details=seconds,
        )
