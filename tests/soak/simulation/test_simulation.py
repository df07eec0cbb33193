"""A short run of the simulation, and proof that it can fail."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest


def simulation(*arguments):
    command = [sys.executable, "-m", "tests.soak.simulation", "--jobs", "1", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=280)


def assert_caught(rules, *arguments):
    """A broken step may upset other seeds in other ways first, so the run goes on until it breaks a rule."""
    command = [sys.executable, "-u", "-m", "tests.soak.simulation", "--jobs", "1", *arguments]
    command += ["--seeds", "300", "--most-failures", "300"]
    with subprocess.Popen(command, cwd=Path(__file__).parents[3], stdout=subprocess.PIPE, text=True) as run:
        try:
            assert any(re.match(rf"seed \d+ failed: Broken: ({rules}):", line) for line in run.stdout)
        finally:
            run.kill()


def test_a_short_run_of_seeds_loses_doubles_and_brings_back_nothing():
    ran = simulation("--seeds", 20)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    counts = json.loads(ran.stdout.splitlines()[-2])
    faults = ("crash", "pause", "lost_answer", "late_arrival", "redelivery", "lie", "stale", "jump")
    work = (
        "reads",
        "PartPruned",
        "PartsCompacted",
        "TailTrimmed",
        "HoldPlaced",
        "ErasureCompleted",
        "redacted",
        "drained",
        "packs merged",
        "packs rewritten",
        "packs cut within a history",
        "executions through repack",
        "cleaned up",
        "EventsQuarantined",
        "ExecutionExpired",
        "renumbered",
    )
    assert any(name.startswith("mistake: ") for name in counts), counts
    assert all(counts.get(name) for name in faults + work), counts


@pytest.mark.parametrize(
    ("sabotage", "rules"),
    [
        ("delete-before-the-fact", "deleted before its fact"),
        pytest.param("trust-the-view", "unreadable|lost|floor", marks=pytest.mark.slow),
    ],
)
def test_the_simulation_can_fail(sabotage, rules):
    assert_caught(rules, "--sabotage", sabotage, "--layout", "per-execution")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sabotage", "mistake", "rules"),
    [
        ("skip-the-read-back", "", "unreadable|lost|floor|trimmed early"),
        ("trim-before-replication", "", "trimmed early"),
        ("ignore-a-hold", "", "held"),
        ("ignore-references", "", "dangling"),
        ("skip-quarantine", "", "lost"),
        ("clean-up-without-comparing", "", "lost"),
        ("skip-the-position-check", "second installation", "powerless"),
        ("skip-the-archived-holds", "second installation", "held"),
        ("skip-the-clock-check", "clock step", "early"),
        ("skip-the-second-gate", "partial copy", "lost"),
    ],
)
def test_a_broken_safety_step_is_caught(sabotage, mistake, rules):
    assert_caught(rules, "--sabotage", sabotage, "--mistake", mistake, "--layout", "per-execution")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sabotage", "rules"),
    [
        ("trust-the-successor", "unreadable|lost|floor"),
        ("repack-without-proof", "unreadable|lost|floor"),
        ("ignore-the-trail", "does not drain|came back"),
    ],
)
def test_a_broken_safety_step_of_the_packs_is_caught(sabotage, rules):
    assert_caught(rules, "--sabotage", sabotage, "--layout", "packed")


@pytest.mark.slow
def test_a_failure_prints_a_command_that_replays_it_exactly():
    found = simulation("--sabotage", "trim-before-replication", "--seeds", 300).stdout
    failure, trace, again = re.search(
        r"failed: (.*)\n.*trace (\w+).* -m tests.soak.simulation (.*)", found
    ).groups()
    replayed = simulation(*again.split())
    assert failure in replayed.stdout
    assert replayed.stdout.endswith(f"failed, trace {trace}\n")
