"""What a log says of itself, and whether a later version still says it."""

from urllib.parse import quote

from tests.support.rig import LONG_AGO

_LISTINGS = (
    "/api/executions",
    "/api/executions?label=order:7",
    "/api/executions?workflow=billing&status=completed",
    f"/api/archive/executions?date={LONG_AGO[:10]}",
    "/api/holds",
    "/api/workflows",
)
_COMMANDS = (("expirer", "audit"), ("pruner", "quarantine-list"))


async def ask(log, execution_ids):
    answers = {}
    routes = [
        route.format(quote(execution_id, safe=""))
        for execution_id in execution_ids
        for route in ("/api/executions/{}", "/api/executions/{}/events", "/api/archive/executions/{}")
    ]
    for route in (*_LISTINGS, *routes):
        response = await log.api.get(route)
        assert response.status_code in (200, 404, 410), f"{route}: {response.text}"
        # An error's code is a promise, and its wording is not.
        body = {key: value for key, value in response.json().items() if key != "detail"}
        answers[route] = {"status": response.status_code, "body": body}
    for service, name in _COMMANDS:
        answers[name] = await log.command(service, name)
    status = await log.status()
    return answers | {"executions": status["executions"], "floors": status["floor"]["shards"]}


def differences(old, new, at=""):
    """A new field is no difference, except in a record."""
    if isinstance(old, dict) and isinstance(new, dict) and "event_type" not in old:
        for key, value in old.items():
            yield from differences(value, new[key], f"{at} {key}") if key in new else [f"{at} {key} is gone"]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for number, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{at} {number}")
    elif old != new:
        yield f"{at} was {old!r}, and is {new!r}"
