"""Trying each connection and permission of a role, with the settings that it would run with."""

from collections.abc import AsyncIterator
from contextlib import closing

from sqlalchemy import Connection, text
from sqlalchemy.exc import DBAPIError

from ebbtide.admin.check_nats import check_permissions
from ebbtide.admin.check_result import Result
from ebbtide.admin.check_stores import check_access
from ebbtide.admin.grants import SERVICES, STORE_GRANTS
from ebbtide.admin.initialise import stores_of
from ebbtide.bus.bus import connected, open_bus
from ebbtide.bus.stream import NoStream
from ebbtide.config.settings import Settings, variable
from ebbtide.domain.errors import EbbtideError, UsageError
from ebbtide.domain.identity import Identity
from ebbtide.runtime.clock import SystemClock
from ebbtide.runtime.process import check_needs
from ebbtide.runtime.service import find_service
from ebbtide.views.database import Views
from ebbtide.views.log import stored_progress
from ebbtide.views.migrate import VERSION_TABLE

_VIEW_WRITERS = ("projector", "operator")
# PostgreSQL's insufficient_privilege and read_only_sql_transaction.
_WRITE_REFUSED = ("42501", "25006")


async def check_role(settings: Settings, role: str) -> AsyncIterator[Result]:
    """One failure does not hide the next."""
    if role in SERVICES:
        check_needs(find_service(role), settings)
    identity = None
    try:
        async with connected(settings, "check", timeout_seconds=5) as connection:
            yield Result("ok", f"NATS at {connection.address}: connected")
            for result in await check_permissions(connection, settings, role):
                yield result
            identity = (await open_bus(connection, settings, SystemClock())).identity
            yield Result("ok", f"NATS: holds the log {settings.log}")
    except UsageError:
        raise
    except NoStream as error:
        yield Result("failed", str(error), f"check {variable('log')}, or run `ebbtide init`")
    except EbbtideError as error:
        remedy = f"check {variable('nats_url')}, the credentials and the certificates, and that NATS runs"
        yield Result("failed", str(error), remedy)
    for kind, url in stores_of(settings):
        # Services often share their settings, and one that opens no store has no credentials for any.
        if role in STORE_GRANTS:
            for result in await check_access(url, kind, role, identity):
                yield result
    if settings.database_url and role not in ("ingest", "sealer", "producer", "subscriber"):
        yield await _check_views(settings.database_url, role, identity)


async def _check_views(url: str, role: str, identity: Identity | None) -> Result:
    setting = variable("database_url")
    with closing(Views(url)) as views:
        try:
            log_id = (await views.run(stored_progress)).log_id
            writable = await views.run(_may_write)
        except EbbtideError as error:
            return Result("failed", str(error), f"check {setting} and its role, and run `ebbtide init`")
    where = f"views in {views.name}"
    if identity and log_id not in ("", identity.log_id):
        return Result("failed", f"{where}: they are another log's", f"give {setting} a database of its own")
    if writable is False and role in _VIEW_WRITERS:
        return Result("failed", f"{where}: can't write", f"name the tables' owner in {setting}")
    if writable and role not in _VIEW_WRITERS:
        return Result("excess", f"{where}: can write", f"name a role that can only read in {setting}")
    return Result("ok", f"{where}: can read{' and write' if writable else ''}")


def _may_write(connection: Connection) -> bool | None:
    """None for SQLite, which has no roles."""
    if connection.dialect.name != "postgresql":
        return None
    try:
        with connection.begin_nested():
            connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = version_num WHERE false"))
    except DBAPIError as error:
        if getattr(error.orig, "sqlstate", None) in _WRITE_REFUSED:
            return False
        raise
    return True
