import pytest

from ebbtide.domain.policy import Hold, Holds, Match, Policy, Rule, ancestors_of, matches_pattern
from ebbtide.domain.times import DAY
from ebbtide.domain.traits import Traits


@pytest.mark.parametrize(
    ("pattern", "yes", "no"),
    [
        ("a/*", "a/b/c", "A/b"),
        ("a?", "aé", "a"),
        ("[ab]", "[ab]", "a"),
        ("[!a]*", "[!a]", "b"),
        ("a.b", "a.b", "axb"),
    ],
)
def test_only_star_and_question_mark_are_special_in_a_pattern(pattern, yes, no):
    assert matches_pattern(pattern, yes)
    assert not matches_pattern(pattern, no)
    assert not matches_pattern(pattern, None)


def test_an_execution_without_a_workflow_matches_as_the_empty_name():
    assert matches_pattern("*", None)
    assert not matches_pattern("?*", None)


@pytest.mark.parametrize(
    ("execution", "governing"),
    [
        (("a/1", "job", "failed"), 0),
        (("b", "job", "failed"), 0),
        (("c", "job", "failed"), 1),
        (("a/1", "job", "completed"), 1),
        (("a/1", "run", "failed"), 2),
        (("a/1", "run", "completed"), None),
    ],
    ids=str,
)
def test_the_first_rule_whose_every_field_matches_governs(execution, governing):
    matches = Match(("a/*", "b"), ("job",), ("failed",)), Match(kinds=("job",)), Match(statuses=("failed",))
    assert Policy(tuple(Rule("r", match) for match in matches)).governing(*execution) == governing


def test_a_rule_that_says_nothing_matches_everything_and_neither_keeps_nor_expires():
    rule = Rule("r")
    assert rule.match(None, "job", "failed")
    assert not rule.is_within_minimum(0, 1)
    assert not rule.is_past_maximum(10_000 * DAY, 10_000)


@pytest.mark.parametrize(
    ("age", "rank", "past"), [(2 * DAY, 3, False), (2 * DAY + 1, 3, True), (2 * DAY, 4, True)]
)
def test_a_maximum_must_be_exceeded_by_age_or_by_count(age, rank, past):
    assert Rule("r", older_than_days=2, beyond_newest=3).is_past_maximum(age, rank) is past


@pytest.mark.parametrize(
    ("age", "rank", "kept"), [(2 * DAY + 1, 4, False), (2 * DAY, 4, True), (2 * DAY + 1, 3, True)]
)
def test_a_minimum_includes_its_last_moment_and_its_last_place(age, rank, kept):
    assert Rule("r", keep_days=2, keep_newest=3).is_within_minimum(age, rank) is kept


@pytest.mark.parametrize(
    ("limits", "days", "needed"),
    [
        ({"older_than_days": 2}, 3, 0),
        ({"older_than_days": 2}, 1, 0),
        ({"older_than_days": 2, "keep_newest": 4}, 3, 4),
        ({"older_than_days": 2, "beyond_newest": 5}, 3, 0),
        ({"older_than_days": 2, "beyond_newest": 5}, 1, 5),
        ({"beyond_newest": 5, "keep_newest": 7}, 1, 7),
        ({"beyond_newest": 5, "keep_newest": 2}, 1, 5),
        ({"beyond_newest": 0}, 1, 0),
    ],
    ids=str,
)
def test_age_spares_an_expiry_the_count_of_the_maximum_but_never_that_of_the_minimum(limits, days, needed):
    assert Rule("r", **limits).newer_needed(days * DAY) == needed


def test_an_execution_has_its_own_hold_and_then_those_on_its_workflow():
    own, wide, narrow = Hold("execution", "e"), Hold("workflow", "a/*"), Hold("workflow", "a/1")
    holds = Holds(iter([wide, narrow, own]))
    assert holds.all == [wide, narrow, own]
    assert holds.on("e", "a/1") == [own, wide, narrow]
    assert holds.on("other", "a/1") == [wide, narrow]
    assert holds.on("other", "a/2") == [wide]
    assert holds.on("e", None) == [own]
    assert holds.on("a/1", "e") == []


def test_an_age_can_expire_if_enough_newer_executions_would_make_it():
    rule = Rule("r", keep_days=2, keep_newest=9, older_than_days=5, beyond_newest=9)
    assert [rule.can_expire(days * DAY) for days in (1, 3, 6)] == [False, True, True]
    assert not Rule("r", older_than_days=5).can_expire(3 * DAY)


def test_a_hold_is_found_by_both_its_kind_and_its_target():
    holds = Holds([Hold("execution", "a", "why", "ann", 0)])
    assert holds.has("execution", "a")
    assert not holds.has("workflow", "a") and not holds.has("execution", "b")


@pytest.mark.parametrize(
    ("labels", "governing"),
    [
        ({"team": "a", "tier": "gold"}, 0),
        ({"other": "x", "team": "b", "tier": "gold"}, 0),
        ({"team": "c", "tier": "gold"}, 1),
        ({"team": "a"}, None),
        ({"team": "gold", "tier": "a"}, None),
        ({}, None),
    ],
    ids=str,
)
def test_a_rule_wants_one_of_its_values_for_each_label_that_it_names(labels, governing):
    wanted = (("team:a", "team:b"), ("tier:gold",)), (("tier:gold", "tier:silver"),)
    policy = Policy(tuple(Rule("r", Match(labels=each)) for each in wanted))
    assert policy.governing("w", "job", "failed", labels) == governing
    assert policy.labels == {"team:a", "team:b", "tier:gold", "tier:silver"}


@pytest.mark.parametrize(
    ("dates", "starts"),
    [
        ({}, [None, 0, 1, 2, 3]),
        ({"started_from": 0}, [0, 1, 2, 3]),
        ({"started_from": 2}, [2, 3]),
        ({"started_to": 0}, [0]),
        ({"started_from": 1, "started_to": 2}, [1, 2]),
    ],
    ids=str,
)
def test_a_hold_is_limited_to_its_workflow_and_to_known_starts_on_or_between_its_dates(dates, starts):
    hold = Hold("label", "case:1", workflow="a/*", **dates)
    executions = [Traits(name, started_at=at) for name in ("a/1", "b", None) for at in (None, 0, 1, 2, 3)]
    assert [*filter(hold.is_within_limits, executions)] == [Traits("a/1", started_at=at) for at in starts]
    assert hold.is_dated is bool(dates)


@pytest.mark.parametrize(
    ("hold", "need_traits", "reach_down"),
    [
        (Hold("execution", "e"), False, False),
        (Hold("execution", "e", descendants=True), True, True),
        (Hold("workflow", "w"), True, False),
        (Hold("label", "case:1"), True, False),
    ],
)
def test_an_id_is_enough_only_while_every_hold_is_on_one_execution_alone(hold, need_traits, reach_down):
    holds = Holds([Hold("execution", "other"), hold])
    assert (holds.need_traits, holds.reach_down) == (need_traits, reach_down)


FAMILY = {
    "root": Traits("top", {"team": "a"}, 1),
    "child": Traits("middle", {"case": "1", "team": "a"}, 2, "root"),
    "grandchild": Traits("bottom", {}, 3, "child"),
    "orphan": Traits(parent_id="unknown"),
}


@pytest.mark.parametrize(
    ("hold", "covered"),
    [
        (Hold("execution", "root"), ["root"]),
        (Hold("execution", "root", descendants=True), ["root", "child", "grandchild"]),
        (Hold("execution", "unknown", descendants=True), ["orphan", "unknown"]),
        (Hold("workflow", "mid*", descendants=True), ["child", "grandchild"]),
        (Hold("label", "case:1"), ["child"]),
        (Hold("label", "case:2", descendants=True), []),
        (Hold("label", "team:a", started_to=1), ["root"]),
        (Hold("label", "team:a", started_from=2, started_to=2, descendants=True), ["child", "grandchild"]),
    ],
)
def test_a_hold_covers_what_it_chooses_and_if_it_says_so_all_below_that(hold, covered):
    holds = Holds([hold, Hold("execution", "other", descendants=True)])
    assert [key for key in (*FAMILY, "unknown") if holds.covering(key, FAMILY)] == covered


def test_holds_add_up_and_each_is_named_once():
    own, case = Hold("execution", "child"), Hold("label", "case:1")
    team, above = Hold("label", "team:a", descendants=True), Hold("workflow", "top", descendants=True)
    assert Holds([above, team, case, own]).covering("child", FAMILY) == [own, case, team, above]


@pytest.mark.parametrize(
    ("parents", "ancestors"),
    [
        ({}, []),
        ({"a": None}, []),
        ({"a": "b", "b": "c"}, ["b", "c"]),
        ({"a": "a"}, []),
        ({"a": "b", "b": "a"}, ["b"]),
        ({"a": "b", "b": "c", "c": "b"}, ["b", "c"]),
    ],
    ids=str,
)
def test_ancestors_end_at_a_root_at_the_unknown_or_where_a_cycle_closes(parents, ancestors):
    known = {key: Traits(parent_id=parent) for key, parent in parents.items()}
    assert list(ancestors_of("a", known)) == ancestors
