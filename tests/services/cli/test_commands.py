"""The commands against one real system, in which each test has executions of its own."""

import json
import pty
import signal
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

from tests.support.system import EBBTIDE, System, environment


@pytest.fixture(scope="module")
def live(tmp_path_factory: pytest.TempPathFactory) -> Iterator[System]:
    with closing(System(tmp_path_factory.mktemp("cli") / "data", ["--archive"], {})) as system:
        yield system.start()


def send(live: System, *events: dict[str, Any]) -> str:
    return live.cli("import", "-", input="".join(f"{json.dumps(event)}\n" for event in events)).stdout


def reaching(live: System) -> dict[str, str]:
    return environment({f"{name}_url": live.endpoints[name] for name in ("api", "ingest", "nats")})


def printed(live: System, *arguments: str) -> list[Any]:
    return [json.loads(line) for line in live.cli(*arguments, "--json").stdout.splitlines()]


@pytest.mark.slow
def test_overlapping_exports_add_nothing_twice_and_keep_equal_rows(live: System, tmp_path: Path) -> None:
    (first := tmp_path / "first.csv").write_text("Case;Step\nt1;open\nt1;wait\nt1;wait\n")
    (second := tmp_path / "second.csv").write_text("Step,Case\nwait,t1\nwait,t1\nclose,t1\n")
    options = ("--execution-column=case", "--type-column=step", "--completed-on=close")

    result = live.cli("import", first, second, first, *options)

    assert "48 hours after its end" in result.stdout
    assert "Note" not in result.stderr
    history = printed(live, "history", "t1")
    assert [record["event_type"] for record in history] == ["open", "wait", "wait", "close"]
    assert history[-1]["outcome"] == "completed"


def test_history_gives_a_body_back_value_for_value(live: System) -> None:
    body = '{"n":123456789012345678901234567890,"x":0.10000000000000000001,"s":"\\u0000\u2028水"}'
    live.cli("import", "-", input=f'{{"execution_id":"exact","event_type":"x","body":{body}}}')
    assert f'"body":{body}' in live.cli("history", "exact", "--json").stdout


def test_ids_that_look_like_paths_reach_their_own_history(live: System) -> None:
    ids = ["..", ".", "a", "a/events", "a/../b", "/", "%2F", "x?y#z", " 🌊 "]
    send(live, *({"execution_id": name, "event_type": "x"} for name in ids))
    for name in ids:
        assert [record["execution_id"] for record in printed(live, "history", name)] == [name]


def test_unknown_execution_is_a_failure(live: System) -> None:
    result = live.cli("history", "never-sent", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "404" in result.stderr


@pytest.mark.slow
def test_ls_filters_and_pages_and_prints_text_as_text(live: System) -> None:
    workflow = "[red]\x1b[2J"
    events = [
        {"execution_id": f"many-{n}", "event_type": workflow, "workflow": workflow} for n in range(1005)
    ]
    send(live, *events[1:], events[0] | {"labels": {"order": "a:1"}, "outcome": "failed"})
    live.wait_for(lambda: printed(live, "ls", "--label=order:a:1", "--status=failed"), what="the listing")

    listed = [summary["execution_id"] for summary in printed(live, "ls", "--workflow", workflow)]
    assert sorted(listed) == sorted(event["execution_id"] for event in events)
    table = live.cli("ls", "--workflow", workflow, "--limit=2").stdout
    assert table.count("[red]\\x1b[2J") == 2
    assert "[red]\\x1b[2J" in live.cli("history", "many-1").stdout
    assert live.cli("ls", "--from=someday", check=False).returncode == 2


def test_watch_shows_a_seal_as_it_happens_and_again_on_replay(live: System) -> None:
    with subprocess.Popen(
        [*EBBTIDE, "watch", "--json"],
        env=environment({"nats_url": live.nats_url}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as watch:
        assert watch.stdout is not None and watch.stderr is not None
        try:
            assert "Watching" in watch.stderr.readline()
            event = {"execution_id": "watched", "event_type": "x"}
            live.ingest.post("/api/events", json=event).raise_for_status()
            assert "1 record into 1 part" in live.cli("seal").stdout
            fact = json.loads(next(line for line in watch.stdout if "watched" in line))
        finally:
            watch.send_signal(signal.SIGINT)
    assert watch.returncode == 0
    assert fact["subject"] == "ebbtide.lifecycle.PartSealed.0"
    assert all(fact[name] for name in ("type", "id", "time"))
    assert len(live.cli("watch", "--replay", "--limit=1").stdout.splitlines()) == 1


@pytest.mark.slow
def test_advice_comes_before_sending_and_other_options_double_nothing(live: System, tmp_path: Path) -> None:
    table = "case,step,time\nagain,open,2024-03-04\nagain,close,2024-03-05\n"
    (path := tmp_path / "a.csv").write_text(table)
    (grown := tmp_path / "b.csv").write_text(f"{table}later,open,2024-03-06\n")
    said = subprocess.check_output(
        [*EBBTIDE, "import", path, path], env=reaching(live), stderr=subprocess.STDOUT, text=True
    )
    assert (
        said.index("2024-03-04T00:00:00Z to 2024-03-05") < said.index("--completed-on") < said.index("Sent")
    )

    for file, option, cause in (
        (path, "--execution-prefix=eu-", "imported before with no options"),
        (grown, "--completed-on=close", "a row of 'again' has the outcome none in Ebbtide, and 'completed'"),
    ):
        refused = live.cli("import", file, option, check=False)
        assert (refused.returncode, cause in refused.stderr) == (1, True), refused.stderr
    assert len(printed(live, "history", "again")) == 2

    live.cli("import", path, "--completed-on=close", "--again")
    live.cli("import", grown, "--completed-on=close")
    assert [record.get("outcome") for record in printed(live, "history", "again")] == [
        None,
        None,
        "completed",
    ]


@pytest.mark.slow
def test_at_a_terminal_a_stored_id_of_another_workflow_is_asked_about(live: System, tmp_path: Path) -> None:
    send(live, {"execution_id": "shared", "event_type": "open", "workflow": "pay"})
    (path := tmp_path / "a.csv").write_text("case,step,workflow,time\nshared,done,ship,2024-03-04\n")
    for answer, records in ((b"n\n", 1), (b"y\n", 2)):
        keyboard, terminal = pty.openpty()
        with open(keyboard, "r+b", buffering=0) as user, open(terminal, "r+b", buffering=0) as device:
            user.write(answer)
            command = [*EBBTIDE, "import", path, "--completed-on=done"]
            subprocess.run(command, env=reaching(live), stdin=device, stderr=device, timeout=60)
            assert b"'shared' with 'pay' there and 'ship' here" in user.read(4096)
        assert len(printed(live, "history", "shared")) == records
