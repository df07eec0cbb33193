"""schemathesis against both OpenAPI documents, served on loopback from the rig."""

import asyncio
from contextlib import AsyncExitStack

import pytest
import requests
import schemathesis
from hypothesis import given
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from ebbtide.runtime.http import serving
from ebbtide_api.params import encode_cursor
from tests.services.pipeline.traces import erase
from tests.support.ports import free_port
from tests.support.rig import execution
from tests.unit.fuzz.inputs import EFFORT, examples, values

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
IDS = ["hot", "archived", "erased", "unsealed"]
# Values that get past the first check, which random text never would.
MEANT = {
    "date": st.sampled_from(["2020-01-01", "0001-01-01"]),
    "from": st.sampled_from(["2020-01-01", "0001-01-01T00:00:00+01:00"]),
    "to": st.sampled_from(["9999-12-31", "2020-01-01T00:00:60Z"]),
    "label": st.just(["k:v"]),
    "cursor": (values | st.tuples(values, values) | values.map("date=2020-01-01/{}".format)).map(
        encode_cursor
    ),
}


def fuzz(operation, url, session):
    statuses = set()
    modes = [operation.as_strategy(generation_mode=GenerationMode.POSITIVE)]
    # Bodies that break the schema are costly to generate, and `test_events` sends plenty.
    if operation.query or (operation.body and EFFORT > 1):
        modes.append(operation.as_strategy(generation_mode=GenerationMode.NEGATIVE))

    @examples(8)
    @given(st.one_of(modes), st.data())
    def run(case, data):
        for name in case.path_parameters or ():
            case.path_parameters[name] = data.draw(st.sampled_from([*IDS, case.path_parameters[name]]))
        for name in (each.name for each in operation.query if each.name in MEANT):
            if isinstance(case.query, dict) and data.draw(st.booleans()) == (name != "date"):
                case.query[name] = data.draw(MEANT[name])
        response = case.call(base_url=url, session=session, timeout=120)
        case.validate_response(response, checks=CHECKS)
        statuses.add(response.status_code)

    run()
    return statuses


@pytest.mark.parametrize("service", ["ingest", "api"])
@pytest.mark.slow
async def test_no_request_gets_a_server_error_or_an_answer_outside_the_document(rig, service):
    log = await rig(expire_enabled=True)
    if service == "api":
        await log.seal(execution("archived", workflow="w", labels={"k": "v"}) + execution("erased"))
        await log.settle()
        await erase(log, "erased")
        await log.seal(execution("hot", outcome=None))
        await log.append(execution("unsealed"))
        answers = [(await log.get(name)).json() for name in IDS]
        assert [a.get("error") or a["source"] for a in answers] == ["hot", "archive", "erased", "hot"]
    schema = schemathesis.openapi.from_dict((await getattr(log, service).get("/openapi.json")).json())
    port = free_port()
    async with AsyncExitStack() as stack:
        app = (await log.service(service)).worker.http_app()
        await stack.enter_async_context(serving(app, "127.0.0.1", port))
        session = stack.enter_context(requests.Session())
        session.trust_env = False
        statuses = set()
        for operation in (result.ok() for result in schema.get_all_operations()):
            # Its answer never ends.
            if operation.path != "/api/lifecycle":
                statuses |= await asyncio.to_thread(fuzz, operation, f"http://127.0.0.1:{port}", session)
    assert {2} <= {status // 100 for status in statuses} <= {2, 4}
