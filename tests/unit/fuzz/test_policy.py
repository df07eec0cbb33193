import json

import pytest
from hypothesis import given

from ebbtide.policy.parser import InvalidPolicy, parse_policy, shadowed
from tests.unit.fuzz.inputs import altered, damaged, dumps, examples

TEXT = b"""rules:
  - &first
    name: failed-billing
    match: {workflow: "billing/*", status: [failed]}
    keep_at_least: {days: 2555}
  - <<: *first
    name: rest
    expire_when: {older_than_days: 365, beyond_newest: 10}
    hot_hours: 6
"""
RULE = {
    "name": "n",
    "match": {"workflow": ["a*", "b?"], "kind": "k", "status": "failed"},
    "keep_at_least": {"days": 1.5, "newest": 2},
    "expire_when": {"older_than_days": 3, "beyond_newest": 4},
    "hot_hours": 5,
}
TAGS = ("int", "float", "bool", "null", "str", "binary", "timestamp", "set", "omap", "pairs", "map", "seq")
YAML = [
    *(f" !!{tag} ".encode() for tag in TAGS),
    *(b" !x ", b" *first ", b" &first ", b"<<: ", b"? ", b"\n---\n", b"%YAML 1.3\n---\n", b" .inf", b" .nan"),
    *(b" 0x", b" 0o_", b" 2024-02-30", b" = ", b'"\\U99999999"', b" >9\n", b" ._"),
]


@examples(100)
@given(damaged(TEXT, YAML) | altered({"rules": [RULE]}).map(dumps))
def test_a_damaged_policy_is_refused_by_name_or_gives_sound_rules(data):
    try:
        policy = parse_policy(data, "policy.yaml")
    except InvalidPolicy as error:
        assert str(error).startswith("policy.yaml")
        return
    for rule in policy.rules:
        numbers = (rule.keep_days, rule.keep_newest, rule.older_than_days, rule.beyond_newest, rule.hot_hours)
        assert all(number is None or number > 0 for number in numbers)
        assert "true" not in json.dumps(numbers)
    assert all(earlier != later for earlier, later in shadowed(policy))


def test_the_undamaged_policies_parse():
    assert [len(parse_policy(text, "p").rules) for text in (TEXT, dumps({"rules": [RULE]}))] == [2, 1]


@pytest.mark.parametrize(
    "value", [b"!!bool x", b'!!int ""', b"!!omap x", b'"\\U99999999"', b"&yes true", b"0x" + b"f" * 5000]
)
def test_a_value_that_trips_the_yaml_library_is_refused(value):
    with pytest.raises(InvalidPolicy):
        parse_policy(b"rules: [{hot_hours: %b}]" % value, "p")
