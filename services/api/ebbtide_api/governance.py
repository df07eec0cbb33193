"""The routes that list holds and workflows."""

from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Query, Response
from sqlalchemy import Connection

from ebbtide.domain.holds import describe_hold
from ebbtide.domain.identity import Identity
from ebbtide.domain.manifest import RemovalCause
from ebbtide.domain.policy import Hold
from ebbtide.domain.times import format_time
from ebbtide.views.database import Views
from ebbtide.views.erasure_progress import unfinished_requests
from ebbtide.views.governance import list_workflows, pending_removals, read_holds, summarise_pending
from ebbtide.views.holds import count_covered
from ebbtide.views.log import read_progress
from ebbtide.web.app import json_response
from ebbtide_api.params import check_text, decode_cursor, encode_cursor

Json = dict[str, Any]
MAX_WORKFLOWS = 1000
_REMOVALS_SHOWN = 20
_ERASURES_SHOWN = 5


class _HoldPlace(NamedTuple):
    """Where a hold comes in the listing."""

    placed_at: int
    on: str
    target: str
    name: str


def governance_status(connection: Connection) -> Json:
    shown = [
        each
        for cause in (RemovalCause.ERASED, RemovalCause.EXPIRED)
        for each in pending_removals(connection, cause, "", _REMOVALS_SHOWN)
    ]
    unfinished, erasures = unfinished_requests(connection, _ERASURES_SHOWN)
    return {
        "pending_erasures": unfinished,
        "erasures": erasures,
        "holds": len(read_holds(connection).all),
        "pending_removals": summarise_pending(connection).count,
        "removals": [
            {
                "execution_id": each.execution_id,
                "cause": each.cause,
                "decided_at": format_time(each.decided_at),
                "remaining": each.remaining,
            }
            for each in shown[:_REMOVALS_SHOWN]
        ],
    }


def _place_of(hold: Hold) -> _HoldPlace:
    return _HoldPlace(hold.placed_at, *hold.key)


class GovernanceRoutes:
    """The routes that list holds and workflows."""

    def __init__(self, identity: Identity, views: Views) -> None:
        self._identity = identity
        self._views = views

    def add_to(self, router: APIRouter) -> None:
        router.get("/api/holds", response_model=Json)(self.holds)
        router.get("/api/workflows", response_model=Json)(self.workflows)

    async def holds(
        self, count: bool = False, limit: Annotated[int | None, Query(ge=1)] = None, cursor: str = ""
    ) -> Response:
        """The holds, oldest first. With `count`, each says how many sealed executions it `covers`."""
        after = decode_cursor(cursor, _HoldPlace) if cursor else None
        return json_response(await self._views.run(self._holds, count, after, limit))

    async def workflows(
        self, limit: Annotated[int, Query(ge=1)] = MAX_WORKFLOWS, cursor: str = ""
    ) -> Response:
        """Every workflow that was ever sealed, with its counts, even after all its executions have gone."""
        after, limit = decode_cursor(cursor, str) if cursor else None, min(limit, MAX_WORKFLOWS)
        check_text("cursor", after)
        rows = await self._views.run(self._workflows, after, limit + 1)
        return json_response(
            {
                "workflows": [row | {"workflow": row["workflow"] or None} for row in rows[:limit]],
                "next": encode_cursor(rows[limit - 1]["workflow"]) if len(rows) > limit else None,
            }
        )

    def _holds(
        self, connection: Connection, count: bool, after: _HoldPlace | None, limit: int | None
    ) -> Json:
        read_progress(connection, self._identity)
        holds = sorted(read_holds(connection).all, key=_place_of)
        holds = [hold for hold in holds if after is None or _place_of(hold) > after]
        page = holds[:limit]
        described = [
            describe_hold(hold) | ({"covers": count_covered(connection, hold, {})} if count else {})
            for hold in page
        ]
        if limit is None and after is None:
            return {"holds": described}
        return {"holds": described, "next": encode_cursor(_place_of(page[-1])) if page != holds else None}

    def _workflows(self, connection: Connection, after: str | None, limit: int) -> list[Json]:
        read_progress(connection, self._identity)
        return list_workflows(connection, after, limit)
