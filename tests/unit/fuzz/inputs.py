"""How much to fuzz, and ways to damage bytes and JSON values."""

import copy
import json
import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

EFFORT = int(os.environ.get("FUZZ_EFFORT", "1"))


def examples(count):
    """The same inputs on every run, unless `make fuzz` asks for more."""
    return settings(
        max_examples=count * EFFORT,
        derandomize=EFFORT == 1,
        database=None,
        deadline=None,
        print_blob=True,
        suppress_health_check=list(HealthCheck),
    )


# Text that no encoder would write. Each stands in a value as its position, until `dumps`.
_LITERALS = [
    b"[" * 300 + b"]" * 300,
    b'{"a":' * 20_000 + b"1" + b"}" * 20_000,
    b"9" * 5000,
    b"1e999999999999999999999",
    b"NaN",
    b'"\xff"',
    b'"\\ud800"',
]
_ODD = [
    *(None, True, 0, -1, 1, 7, 2**31, 2**63, -(2**63) - 1, 10**30, 0.5, 1e308, [], {}, [[]], [{}], [None]),
    *("", " ", "\0", "\n", "..", "a/b", "é🌊", "²", "٣", "x" * 600, "{", '{"a":1}', "1" * 30, "-1", "1e400"),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:60-01:00", "2024-02-30", "03/04/2024", "24:00"),
    *(f"@literal{position}@" for position in range(len(_LITERALS))),
]
values = st.sampled_from(_ODD) | st.sampled_from(_ODD) | st.integers() | st.text(max_size=12)
_SNIPPETS = [bytes([byte]) for byte in b'\0\xff\n\r\t"\\,;:[]{}&*!|#- '] + [b"\xef\xbb\xbf", *_LITERALS]


def dumps(value):
    text = json.dumps(value).encode()
    for position, literal in enumerate(_LITERALS):
        text = text.replace(b'"@literal%d@"' % position, literal)
    return text


def _places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


@st.composite
def altered(draw, original):
    """The value with up to three of its members, at any depth, replaced, removed or renamed."""
    value = copy.deepcopy(original)
    for _ in range(draw(st.integers(1, 3))):
        if places := list(_places(value)):
            holder, key = places[draw(st.integers(0, len(places) - 1))]
            action = draw(st.sampled_from(["replace", "replace", "replace", "swap", "remove", "rename"]))
            if action == "replace":
                holder[key] = copy.deepcopy(draw(values))
            elif action == "swap":
                other, other_key = places[draw(st.integers(0, len(places) - 1))]
                holder[key] = copy.deepcopy(other[other_key])
            elif action == "rename" and isinstance(holder, dict):
                holder[str(draw(values))] = holder.pop(key)
            else:
                del holder[key]
    return value


@st.composite
def damaged(draw, original, snippets=()):
    """The bytes with up to three stretches replaced, or cut short."""
    data = original
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        new = draw(st.sampled_from([*snippets, *_SNIPPETS]) | st.binary(max_size=4))
        data = data[:at] + new + data[at + draw(st.sampled_from([len(new), 0, 0, 1, 8, len(data)])) :]
    return data


def garbled(original):
    """JSON text, damaged in its structure or in its bytes."""
    return altered(original).map(dumps) | damaged(dumps(original))


EVENT = {
    "execution_id": "a",
    "event_type": "step",
    "event_id": 7,
    "time": "2020-01-01T01:00:00.5+01:00",
    "outcome": "completed",
    "workflow": "w",
    "kind": "k",
    "parent_id": "p",
    "refs": ["r", 2],
    "labels": {"k": "v"},
    "body": {"n": [1, {"text": 'a "]" \\'}]},
}
LINEAGE = {
    "eventTime": "2020-01-01T00:00:00Z",
    "eventType": "COMPLETE",
    "run": {"runId": "r", "facets": {"parent": {"run": {"runId": "p"}}}},
    "job": {"namespace": "n", "name": "j"},
    "outputs": [{"namespace": "n", "name": "d", "facets": {"version": {"datasetVersion": "1"}}}],
}
