"""The facts and the HTTP routes stay as every release published them."""

import copy
import json
import shutil

import pytest

from ebbtide.domain.identity import PACKED_FORMAT
from tests.compatibility.baselines import RELEASES, releases
from tests.compatibility.interfaces import IMAGE, PROTO, openapi_documents, proto_breaks, write_image
from tests.compatibility.openapi import openapi_breaks

each_release = pytest.mark.parametrize("release", releases(), ids=lambda path: path.name)
FIRST = RELEASES / "format-1-v0.1.0"


def test_every_format_so_far_has_a_baseline():
    assert {int(path.name.split("-")[1]) for path in releases()} == set(range(1, PACKED_FORMAT + 1))


@each_release
def test_the_facts_break_no_subscriber_of(release):
    assert proto_breaks(release / IMAGE) == []


@each_release
async def test_the_routes_break_no_client_of(release, rig):
    for name, document in (await openapi_documents(await rig())).items():
        assert openapi_breaks(json.loads((release / name).read_text()), document) == []


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ("  string replica = 2;\n", "  string replica = 2;\n  string added = 99;\n", False),
        ("  string replica = 2;\n", "", True),
        ("  string replica = 2;\n", "  string renamed = 2;\n", True),
        ("  string replica = 2;\n", "  int64 replica = 2;\n", True),
        ("  string replica = 2;\n", '  reserved 2;\n  reserved "replica";\n', True),
        ("message TailTrimmed ", "message TailCut ", True),
    ],
)
def test_buf_catches_a_broken_fact_and_allows_a_new_field(tmp_path, old, new, breaks):
    write_image(tmp_path / IMAGE)
    (facts,) = shutil.copytree(PROTO, tmp_path / "proto").rglob("facts.proto")
    facts.write_text(facts.read_text().replace(old, new))
    assert old != new and new in facts.read_text()
    assert bool(proto_breaks(tmp_path / IMAGE, tmp_path / "proto")) == breaks


LIST = "paths|/api/executions|get"
SUMMARY = "components|schemas|ExecutionSummary"
EVENT = "paths|/api/events|post|requestBody|content|application/json|schema|anyOf|0"
TEXT, REMOVE = {"type": "string"}, object()


def breaks_of(path, value):
    """Set or remove one place in a released document. A parameter is found by its name."""
    old = json.loads((FIRST / f"openapi-{'ingest' if '/api/events' in path else 'api'}.json").read_text())
    place = new = copy.deepcopy(old)
    for step in path.split("|"):
        parent = place
        if isinstance(parent, list):
            step = next((n for n, each in enumerate(parent) if each.get("name", str(n)) == step), len(parent))
            parent += [None] * (step == len(parent))
        place = parent[step] if isinstance(parent, list) else parent.get(step)
    if value is REMOVE:
        del parent[step]
    else:
        parent[step] = value(place) if callable(value) else value
    assert new != old
    return openapi_breaks(old, new)


@pytest.mark.parametrize(
    ("path", "value", "said"),
    [
        ("paths|/api/holds", REMOVE, "GET /api/holds: the route is removed"),
        (f"{LIST}|parameters|workflow", REMOVE, "workflow: removed"),
        (f"{LIST}|parameters|workflow|required", True, "workflow: newly required"),
        (f"{LIST}|parameters|x", {"name": "x", "in": "query", "required": True}, "x: newly required"),
        (f"{LIST}|parameters|workflow|schema", {"type": "integer"}, "no longer takes string"),
        (f"{LIST}|parameters|workflow|schema", TEXT | {"enum": ["a"]}, "values are narrowed"),
        (f"{LIST}|parameters|limit|schema|maximum", 5, "maximum is narrowed"),
        (f"{LIST}|parameters|limit|schema|minimum", 5, "minimum is narrowed"),
        (f"{LIST}|responses|200|content|application/json", REMOVE, "application/json: removed"),
        (f"{SUMMARY}|properties|status", REMOVE, ".executions[].status: removed"),
        (f"{SUMMARY}|properties|execution_id", {"type": "integer"}, "may now be integer"),
        (f"{SUMMARY}|properties|execution_id", {"type": ["string", "null"]}, "may now be null"),
        (f"{SUMMARY}|required", [], "execution_id: may now be absent"),
        (f"{EVENT}|required", lambda names: [*names, "time"], "time: newly required"),
        (f"{EVENT}|properties|labels", REMOVE, "labels: removed"),
        (f"{EVENT}|properties|body", TEXT, "body: no longer takes object"),
        (f"{EVENT}|properties|execution_id", TEXT, "no longer takes integer"),
    ],
)
def test_a_breaking_change_to_a_route_is_caught(path, value, said):
    assert said in "\n".join(breaks_of(path, value))


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("paths|/api/new", {"get": {"responses": {}}}),
        (f"{LIST}|description", "Other words."),
        (f"{LIST}|parameters|x", {"name": "x", "in": "query", "schema": TEXT}),
        (f"{LIST}|parameters|limit|schema", {"type": "number"}),
        (f"{LIST}|responses|418", {"description": "A new error."}),
        (f"{SUMMARY}|properties|added", TEXT),
        (f"{SUMMARY}|properties|workflow", TEXT),
        (f"{EVENT}|properties|added", TEXT),
        (f"{EVENT}|required", ["execution_id"]),
    ],
)
def test_an_addition_to_a_route_passes(path, value):
    assert breaks_of(path, value) == []
