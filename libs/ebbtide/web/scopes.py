"""The scopes that each route needs, all of them. With tokens set, a route missing here is refused to all."""

from ebbtide.config.tokens import AUDIT, GOVERN, INGEST, LIST, READ

SCOPES_BY_ROUTE: dict[str, tuple[str, ...]] = {
    "GET /openapi.json": (),
    "GET /": (),
    "GET /console/{name:path}": (),
    "POST /api/events": (INGEST,),
    "POST /api/v1/lineage": (INGEST,),
    "POST /api/v1/lineage/batch": (INGEST,),
    "GET /api/executions/{execution_id:path}": (READ,),
    "GET /api/executions/{execution_id:path}/events": (READ,),
    "GET /api/archive/executions/{execution_id:path}": (READ,),
    "GET /api/archive/objects/{execution_id:path}": (READ,),
    # It takes an id, and answers with others.
    "GET /api/why/{target:path}": (READ, LIST),
    "GET /api/executions": (LIST,),
    "GET /api/count": (LIST,),
    "GET /api/download": (LIST,),
    "GET /api/stats": (LIST,),
    "GET /api/archive/executions": (LIST,),
    "GET /api/status": (LIST,),
    "GET /api/parts": (LIST,),
    "GET /api/lifecycle": (LIST,),
    "GET /api/holds": (LIST,),
    "GET /api/workflows": (LIST,),
    "POST /api/holds": (GOVERN,),
    "POST /api/holds/release": (GOVERN,),
    "POST /api/erasures": (GOVERN,),
    "GET /api/audit": (AUDIT,),
    "GET /api/erasures": (AUDIT,),
    "GET /api/erasures/{request_id}": (AUDIT,),
}


def scopes_needed(method: str, template: str) -> tuple[str, ...] | None:
    return SCOPES_BY_ROUTE.get(f"{'GET' if method == 'HEAD' else method} {template}")
