"""Setting up a log: its streams, its stores' markers and its tables."""

from contextlib import AsyncExitStack, closing, suppress
from random import SystemRandom

from prometheus_client import CollectorRegistry

from ebbtide.admin.new_archive import give_back_the_trail
from ebbtide.bus.bus import WANTED_MAX_PAYLOAD, Bus, Limits, bus_of, connected, read_identity
from ebbtide.bus.connection import Connection
from ebbtide.bus.jetstream import JetStream
from ebbtide.bus.names import Names
from ebbtide.bus.provision import provision
from ebbtide.bus.stream import NoStream
from ebbtide.config.settings import Settings, variable
from ebbtide.config.urls import StoreUrl
from ebbtide.domain.errors import EbbtideError, Halted, HaltReason, UsageError
from ebbtide.domain.identity import Identity
from ebbtide.history.agreement import check_not_behind
from ebbtide.markers.marker import (
    Role,
    Unmarked,
    UnsafeStore,
    check_store,
    claim_store,
    probe_store,
    read_marker,
)
from ebbtide.markers.position import check_position, note_position
from ebbtide.markers.replicas import refuse_unmounted_replica
from ebbtide.markers.restore_note import RestoreStage, read_restore
from ebbtide.markers.rewind import REMEDY, read_sealed_note
from ebbtide.runtime.clock import SystemClock
from ebbtide.stores.base import StoreDenied, StoreError, Writer
from ebbtide.stores.factory import open_writer
from ebbtide.telemetry.store_metrics import StoreMetrics
from ebbtide.views.database import Views
from ebbtide.views.evicted import check_evicted
from ebbtide.views.log import stored_progress
from ebbtide.views.migrate import migrate
from ebbtide.views.reset import reset

_LEAST_PAYLOAD = 1024 * 1024


def stores_of(settings: Settings) -> list[tuple[Role, StoreUrl]]:
    named: list[tuple[Role, StoreUrl | None]] = [
        ("hot", settings.hot_url),
        ("archive", settings.archive_url),
        ("snapshots", settings.snapshot_url),
    ]
    named += [("replica", url) for url in settings.replica_urls]
    return [(role, url) for role, url in named if url is not None]


def new_token() -> str:
    return f"{SystemRandom().getrandbits(64):016x}"


async def initialise(
    settings: Settings, *, new_archive: bool = False, new_hot: bool = False, new_replica: bool = False
) -> list[str]:
    """Return warnings. Nothing is written until everything that can be reached has been checked."""
    if settings.hot_url is None:
        raise UsageError(f"`ebbtide init` needs {variable('hot_url')}")
    metrics = StoreMetrics(CollectorRegistry())
    async with connected(settings, "init", timeout_seconds=10) as connection, AsyncExitStack() as opened:
        warnings = _payload_warnings(connection)
        hot = await opened.enter_async_context(open_writer(settings.hot_url, metrics, create=True))
        identity = await _identity(connection, settings, hot, new_hot)
        if new_archive and settings.database_url is None:
            warnings.append(
                f"without {variable('database_url')}, the archive is not given back the holds that it lost: "
                "keep the collector stopped until `ebbtide verify --repair` has run"
            )
        reachable: list[tuple[Role, StoreUrl, Writer]] = []
        for role, url in stores_of(settings):
            try:
                store = await opened.enter_async_context(open_writer(url, metrics, create=True))
                with suppress(Unmarked):
                    await check_store(store, role, identity)
                await check_locks(store, url, role)
                reachable.append((role, url, store))
            except StoreError as error:
                warnings.append(_tolerated(role, error))
        fresh = await _is_fresh(connection, settings)
        await prepare_views(settings, identity, fresh=fresh)
        seen = JetStream(connection, Names(settings.log).lifecycle_stream)
        bus = None if fresh else bus_of(connection, settings, identity, SystemClock())
        for role, url, store in reachable:
            try:
                if await read_marker(store) is None:
                    if role == "archive" and not new_archive:
                        await _refuse_unmounted_archive(seen, settings, store)
                    if role == "replica" and not new_replica:
                        await refuse_unmounted_replica(seen, Names(settings.log), url)
                await claim_store(store, role, identity, SystemRandom())
                await probe_store(store, role)
                if bus and role != "hot" and not identity.read_only:
                    await _compare(settings, bus, role, store, new_archive)
            except UnsafeStore as error:
                if role != "replica":
                    raise
                warnings.append(f"{error}. Until then it gets no copies.")
            except StoreError as error:
                warnings.append(_tolerated(role, error))
            except Unmarked as error:
                warnings.append(str(error))
            except Halted as error:
                if error.code == "store_ahead":  # Or the log would take events under sequences that are used.
                    raise
                warnings.append(str(error))
        await provision(connection, settings, identity)
    return warnings


async def check_locks(store: Writer, url: StoreUrl, role: Role) -> None:
    """Whoever asks for a lock relies on it, so one that would have no effect is refused."""
    if url.lock_archive_days and role != "archive":
        raise UsageError(f"lock_archive_days is an option of the archive, and not of the {role} store")
    if url.lock_audit_days and role not in ("archive", "replica"):
        raise UsageError(f"the {role} store has no audit trail for lock_audit_days to lock")
    with suppress(StoreDenied):  # The first write then tells.
        await store.check_lockable()


def _tolerated(role: Role, error: EbbtideError) -> str:
    """Only the hot store is needed to take events; the services keep trying the others."""
    if role == "hot":
        raise error
    return f"the {role} store can't be opened, and will be tried again: {error}"


async def _identity(connection: Connection, settings: Settings, hot: Writer, new_hot: bool) -> Identity:
    restoring = await read_restore(hot)
    if restoring and restoring.stage != RestoreStage.DONE:
        raise Halted(
            HaltReason.REWIND, f"a restore into {hot.name} was cut short; run `ebbtide restore` again"
        )
    names = Names(settings.log)
    marker = await read_marker(hot)
    notes = [await read_sealed_note(hot, shard) for shard in range(marker.shard_count if marker else 0)]
    try:
        identity = await read_identity(JetStream(connection, names.lifecycle_stream), settings)
        for shard, note in enumerate(notes[: identity.shard_count]):
            if note is not None:
                await JetStream(connection, names.tail_stream(shard)).state()
    except NoStream:
        # New streams would hand out sequences that the parts already use.
        if any(notes):
            raise Halted(
                HaltReason.REWIND, f"NATS has lost the streams of the log in {hot.name}. {REMEDY}"
            ) from None
        return Identity(marker.log_id if marker else new_token(), settings.shard_count, new_token())
    if (
        marker is None
        and not new_hot
        and (await JetStream(connection, names.lifecycle_stream).last_on(names.fact("PartSealed", "*")))
    ):
        raise UsageError(
            f"the log has parts, but {hot.name} is empty: is EBBTIDE_HOT_URL right, and mounted? "
            "If it is lost, run `ebbtide init --new-hot` and then `ebbtide verify --repair`."
        )
    return identity


async def _compare(settings: Settings, bus: Bus, role: Role, store: Writer, new_archive: bool) -> None:
    await check_position(bus, store)
    if role == "archive" and new_archive:
        if settings.database_url is not None:
            with closing(Views(settings.database_url)) as views:
                await give_back_the_trail(bus, views, store)
        await note_position(bus, store)  # Last, since it ends the halt.
    elif role == "archive":
        await check_not_behind(bus, store)


async def _refuse_unmounted_archive(lifecycle: JetStream, settings: Settings, archive: Writer) -> None:
    with suppress(NoStream):
        # An erasure may have taken the last ExecutionArchived with it.
        names = Names(settings.log)
        if any(
            [await lifecycle.last_on(names.fact(f, "*")) for f in ("ExecutionArchived", "ExecutionErased")]
        ):
            raise Unmarked(
                f"executions were archived, but {archive.name} has no marker, so it will not be used. "
                "If the archive is lost for good, `ebbtide init --new-archive` starts another there."
            )


async def _is_fresh(connection: Connection, settings: Settings) -> bool:
    try:
        return (await JetStream(connection, Names(settings.log).lifecycle_stream).state()).last == 0
    except NoStream:
        return True


async def prepare_views(settings: Settings, identity: Identity, *, fresh: bool) -> None:
    """Empty views are true of a `fresh` log, so its tail can be read before any projector has run."""
    if settings.database_url is None:
        return
    with closing(Views(settings.database_url, writable=True)) as views:
        views.run_now(migrate)
        progress = views.run_now(stored_progress)
        if progress.log_id not in ("", identity.log_id):
            raise UsageError(f"EBBTIDE_DATABASE_URL, {views.name}, holds the views of another log")
        if progress.incarnation == identity.incarnation:
            await check_evicted(views, settings)
        elif fresh:
            views.run_now(reset, identity, 0)


def _payload_warnings(connection: Connection) -> list[str]:
    payload = connection.client.max_payload
    if payload < _LEAST_PAYLOAD:
        raise UsageError(f"NATS has max_payload {payload:,}; set `max_payload: 8MB` in its configuration")
    if payload < WANTED_MAX_PAYLOAD:
        return [
            f"NATS takes events of only {Limits(payload).message_bytes:,} bytes; set its `max_payload: 8MB`"
        ]
    return []
