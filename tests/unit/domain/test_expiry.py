from random import Random

import pytest

from ebbtide.domain.expiry import Candidate, Expiry, plan_expiry, still_expirable
from ebbtide.domain.policy import Hold, Holds, Match, Policy, Rule
from ebbtide.domain.times import DAY

NOW = 1000 * DAY
ALL_GO = Policy((Rule("all", older_than_days=1),))
WORKFLOWS = {"a/*": {"a/1", "a/2"}, "b": {"b"}, "*": {"a/1", "a/2", "b", None}}


def old(name):
    return Candidate(name, None, "execution", "completed", 0, 1, 10, True)


def world(seed):
    random = Random(seed)
    pick, count = random.choice, random.randint(1, 25)
    rules = [
        Rule(
            str(n),
            Match(pick([(), (), ("a/*",), ("b",)]), pick([(), (), ("job",)]), pick([(), (), ("failed",)])),
            keep_days=pick([None, None, 3]),
            keep_newest=pick([None, None, 1, 2]),
            older_than_days=pick([None, 1, 1, 5]),
            beyond_newest=pick([None, 1, 3]),
        )
        for n in range(random.randint(1, 3))
    ]
    executions = []
    for n in range(count):
        status = pick(["running", *["completed", "failed"] * 4])
        end = None if status == "running" else NOW - random.randint(0, 12) * DAY
        workflow, kind = pick(["a/1", "a/2", "b", None]), pick(["job", "run"])
        executions.append(
            Candidate(f"e{n}", workflow, kind, status, end, n + 1, n + 1, random.random() < 0.95)
        )
    executions.sort(key=lambda each: (each.ended_at or 0, each.last_sequence), reverse=True)
    holds = [Hold("execution", f"e{random.randrange(count)}"), Hold("workflow", "b")][: random.randint(0, 2)]
    pairs = [[f"e{random.randrange(count)}" for _ in "st"] for _ in range(random.randint(0, count))]
    references = [(s, t) for s, t in pairs] + [(t, s) for s, t in pairs if random.random() < 0.4]
    return Policy(tuple(rules)), holds, executions, [*references, ("e0", "unknown")]


def without_referenced(going, references):
    while kept := {target for source, target in references if source not in going} & going:
        going = going - kept
    return going


def model(policy, holds, executions, references):
    def rule_of(each):
        for rule in policy.rules:
            if (
                all(each.workflow in WORKFLOWS[pattern] for pattern in rule.match.workflows)
                and rule.match.kinds in ((), (each.kind,))
                and rule.match.statuses in ((), (each.status,))
            ):
                return rule
        return None

    def goes(each):
        if (rule := rule_of(each)) is None or not each.archived:
            return False
        series = [e for e in ended if (rule_of(e), e.workflow, e.kind) == (rule, each.workflow, each.kind)]
        newer, days = series.index(each), (NOW - each.ended_at) / DAY
        return (
            (days > (rule.older_than_days or 99) or newer >= (rule.beyond_newest or 99))
            and days > (rule.keep_days or -1)
            and newer >= (rule.keep_newest or 0)
            and not any(hold.target in (each.execution_id, each.workflow) for hold in holds)
        )

    ended = [each for each in executions if each.status != "running"]
    return without_referenced({each.execution_id for each in ended if goes(each)}, references)


def flat(groups):
    return [each for group in groups for each in group]


def reached(start, references):
    found = {start}
    while more := {target for source, target in references if source in found} - found:
        found |= more
    return found


def test_a_plan_removes_exactly_what_is_due_and_not_held_running_referenced_or_within_a_minimum():
    verdicts = set()
    for seed in range(400):
        policy, holds, executions, references = world(seed)
        plan = plan_expiry(policy, Holds(holds), executions, references, NOW)
        going = [each.execution_id for batch in plan.batches(3) for each in flat(batch)]
        assert sorted(going) == sorted(model(policy, holds, executions, references)), seed
        assert (plan.total("expire"), plan.counts.total()) == (len(going), len(executions)), seed
        freed = sum(size for (_, verdict), size in plan.sizes.items() if verdict == "expire")
        assert freed == sum(each.archived_bytes for each in executions if each.execution_id in going), seed
        verdicts |= {verdict for _, verdict in plan.counts}
    assert len(verdicts) == 8


def test_stopping_after_any_group_leaves_no_dangling_reference_and_only_cycles_are_grouped():
    cycles = 0
    for seed in range(400):
        policy, holds, executions, references = world(seed)
        if seed % 2:  # Nearly all go, so that long cycles do.
            policy, holds, executions = ALL_GO, [], [old(each.execution_id) for each in executions]
        gone = set()
        for batch in plan_expiry(policy, Holds(holds), executions, references, NOW).batches(3):
            assert len(batch) == 1 or len(flat(batch)) <= 3, seed
            for group in batch:
                ids = {each.execution_id for each in group}
                assert all(ids <= reached(each, references) for each in ids), seed
                gone |= ids
                assert all(source in gone for source, target in references if target in gone), seed
                cycles += len(ids) > 2
    assert cycles > 10


def test_what_changes_after_the_plan_stays_with_all_that_it_leads_to():
    for seed in range(400):
        policy, holds, executions, references = world(seed)
        plan = plan_expiry(policy, Holds(holds), executions, references, NOW)
        planned = model(policy, holds, executions, references)
        current = {each.execution_id: each for each in executions}
        held, grown, in_tail, pointed_to = Random(seed).choices(sorted(current), k=4)
        current[grown] = current[grown]._replace(last_sequence=999)
        references.append(("new", pointed_to))
        gone, later_holds = set(), Holds([*holds, Hold("execution", held)])
        for batch in plan.batches(3):
            left = [pair for pair in references if pair[0] not in gone]
            gone |= {
                e.execution_id for e in still_expirable(flat(batch), current, later_holds, left, {in_tail})
            }
        assert gone == without_referenced(planned - {held, grown, in_tail}, references), seed


def test_a_long_chain_behind_a_cycle_goes_in_ordinary_batches():
    names = [str(n) for n in range(5000)]
    references = [("1", "0"), *((str(n), str(n + 1)) for n in range(4999))]
    batches = [flat(b) for b in plan_expiry(ALL_GO, Holds([]), map(old, names), references, NOW).batches(200)]
    assert {len(batch) for batch in batches} == {200}
    assert [each.execution_id for each in flat(batches)][2:] == names[2:]


def test_what_has_nothing_in_the_archive_does_not_dilute_the_quarter():
    young = [old(str(n))._replace(ended_at=NOW, archived_bytes=size) for n, size in enumerate([0, 0, 1, 1])]
    plan = plan_expiry(ALL_GO, Holds([]), [*young, old("x")], [], NOW)
    assert plan.archived == 3


def test_a_plan_accounts_for_every_execution_and_byte_by_rule_and_verdict():
    jobs = Rule("jobs", Match(kinds=("job",)), older_than_days=1)
    policy = Policy((jobs, Rule("rest", Match(kinds=("execution",)), keep_days=5, older_than_days=2)))
    cases = {
        (0, "expire"): {"kind": "job"},
        (1, "expire"): {},
        (1, "running"): {"ended_at": None},
        (1, "not_due"): {"ended_at": NOW - DAY},
        (1, "minimum"): {"ended_at": NOW - 3 * DAY},
        (1, "held"): {},
        (1, "not_archived"): {"archived": False},
        (1, "referenced"): {},
        (-1, "no_rule"): {"kind": "other"},
        (-1, "running"): {"kind": "other", "ended_at": None},
    }
    sizes = {key: 2**40 + n for n, key in enumerate(cases)}
    executions = [
        old(f"{key[1]} {copy}")._replace(archived_bytes=sizes[key], last_sequence=2**50, **fields)
        for key, fields in cases.items()
        for copy in (key[0], key[0] + 10)
    ]
    holds = Holds([Hold("execution", "held 1"), Hold("execution", "held 11")])
    plan = plan_expiry(policy, holds, executions, [("held 1", "referenced 1"), ("x", "referenced 11")], NOW)
    assert dict(plan.counts) == dict.fromkeys(cases, 2)
    assert dict(plan.sizes) == {key: 2 * size for key, size in sizes.items()}
    assert [sorted(flat(batch)) for batch in plan.batches(4)] == [
        [Expiry(f"expire {n}", 2**50, n % 10) for n in (0, 1, 10, 11)]
    ]


@pytest.mark.parametrize("change", [{"archived": False}, {"ended_at": None}, {"workflow": "held"}], ids=str)
def test_what_is_damaged_running_again_or_in_a_held_workflow_by_now_stays(change):
    batch = [Expiry(name, 1, 0) for name in ("changed", "same", "already gone")]
    current = {"changed": old("changed")._replace(**change), "same": old("same")}
    assert still_expirable(batch, current, Holds([Hold("workflow", "held")]), [], set()) == [batch[1]]


def test_a_late_event_keeps_its_execution_and_pushes_no_other_out():
    policy = Policy((Rule("r", beyond_newest=2),))
    series = [Candidate(f"v{n}", None, "k", "completed", 10 * n, n, 1, True) for n in (4, 3, 2, 1, 0)]
    series[3] = series[3]._replace(ages_from=35)
    series[4] = series[4]._replace(ages_from=25)
    assert plan_expiry(policy, Holds([]), series, [], NOW).ids == ["v2", "v0"]


@pytest.mark.parametrize(("ended_at", "ages_from", "start"), [(0, None, 0), (5, 3, 5), (5, 7, 7)])
def test_an_age_starts_no_sooner_than_the_end(ended_at, ages_from, start):
    candidate = Candidate("a", None, "k", "completed", ended_at, 1, 1, True)
    assert candidate._replace(ages_from=ages_from).age_start == start


@pytest.mark.parametrize(
    "change",
    [{"workflow": "other"}, {"kind": "job"}, {"status": "failed"}, {"labels": (("team", "b"),)}],
    ids=str,
)
def test_a_candidate_is_matched_by_its_workflow_kind_status_and_labels(change):
    match = Match(("w",), ("execution",), ("completed",), (("team:a",),))
    policy = Policy((Rule("narrow", match, older_than_days=1), Rule("rest")))
    matching = old("matching")._replace(workflow="w", labels=(("team", "a"),))
    other = matching._replace(execution_id="other", **change)
    assert (matching.rule_in(policy), other.rule_in(policy)) == (0, 1)
    assert plan_expiry(policy, Holds([]), [matching, other], [], NOW).ids == ["matching"]
