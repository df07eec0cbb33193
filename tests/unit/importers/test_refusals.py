"""A refusal names the cause, and its place in what the user wrote."""

import json

import pytest

from ebbtide.importers.files.parsed_file import BadRow

SHAPES = {
    "native": '{"execution_id": "é", "event_type": "NaN", "body": ["\\\\ud83d \\ud83c\\udf0a", %s]}',
    "flat": '{"case": "é", "step": "a", "mean": %s}',
    "lineage": '{"eventTime": "2024-03-04T09:00:00Z", "job": {"namespace": "é", "name": "j"}, "mean": %s}',
}
FAULTS = {
    "NaN": ("`NaN`", 0),
    "-Infinity": ("`-Infinity`", 0),
    '"cut \\ud83d"': ("the lone surrogate `\\ud83d`", 5),
    '"\\uDC00"': ("the lone surrogate `\\uDC00`", 1),
}
ROUTES = {"native": "/api/events", "lineage": "/api/v1/lineage"}


def named(shape, value, shift=0):
    what, inside = FAULTS[value]
    return f"{what} at character {SHAPES[shape].index('%s') + inside + shift + 1},"


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("value", FAULTS)
def test_import_names_what_json_does_not_allow(events_of, shape, value):
    with pytest.raises(BadRow) as refusal:
        events_of(f"{SHAPES[shape] % 1}\n{SHAPES[shape] % value}\n")
    assert f"line 2: {named(shape, value)}" in str(refusal.value)


def test_indented_file_is_refused_at_the_line_of_the_fault(events_of):
    with pytest.raises(BadRow, match="line 5: item 1: `Infinity` at character 11,"):
        events_of(json.dumps([{"case": 1, "step": "a", "mean": float("inf")}], indent=1))


async def test_routes_name_it_in_lines_arrays_and_indented_objects(rig):
    log = await rig()

    async def detail(route, content):
        response = await log.ingest.post(route, content=content)
        assert response.status_code == 422
        return response.json()["detail"]

    for shape, route in ROUTES.items():
        for value in FAULTS:
            good, bad = SHAPES[shape] % 1, SHAPES[shape] % value
            assert f"line 2: {named(shape, value)}" in await detail(route, f"{good}\n{bad}\n")
            assert f"line 1: {named(shape, value, 1)}" in await detail(route, f"[{bad}]")
            assert f"line 2: {named(shape, value, -1)}" in await detail(route, "{\n" + bad[1:])

    for time in ("soon", "03/04/2024", "2024-03-04 09:00 CST", "45355"):
        said = await detail(ROUTES["lineage"], SHAPES["lineage"].replace("2024-03-04T09:00:00Z", time) % 1)
        assert "send a time such as" in said
        assert "--" not in said


ROW = '{"case": 1, "step": "a"}'


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"```json\n{ROW}\n```\n", "line 1: .*code fence"),
        (f"{ROW}\n// the end\n", "line 2: .*a comment, '// the end'"),
        (f"[\n{ROW},\n]", "line 3: .*a comma after the last item"),
        (ROW.replace("}", ", }"), "line 1: .*a comma after the last item"),
        (f"[{ROW} {ROW}]", """line 1: .*expected ',' or ']', at '{"case"""),
    ],
)
def test_json_as_people_type_it_is_refused_with_what_to_mend(events_of, content, cause):
    with pytest.raises(BadRow, match=cause):
        events_of(content)
