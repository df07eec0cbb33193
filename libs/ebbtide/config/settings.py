"""Every setting, and how it is read from the environment."""

import difflib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from itertools import combinations
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from ebbtide.config import values
from ebbtide.config.tokens import Token, parse_tokens
from ebbtide.config.urls import StoreUrl, overlap
from ebbtide.domain.errors import UsageError

PREFIX = "EBBTIDE_"
NOETL_PREFIX = "NOETL_EHDB_"
MIB = 1024 * 1024

T = TypeVar("T")


def setting(default: T, parse: Callable[[str], T | None], *, noetl: bool = False, secret: bool = False) -> T:
    return field(default=default, repr=not secret, metadata={"parse": parse, "noetl": noetl})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each field is read from the variable of its name, in upper case, behind the prefix."""

    log: str = setting("ebbtide", values.log_name)
    nats_url: str = setting("nats://127.0.0.1:8422", values.nats_url, secret=True)
    nats_user: str | None = setting(None, values.token)
    nats_password: str | None = setting(None, values.token, secret=True)
    nats_password_file: Path | None = setting(None, values.path)
    nats_token: str | None = setting(None, values.token, secret=True)
    nats_token_file: Path | None = setting(None, values.path)
    nats_creds_file: Path | None = setting(None, values.path)
    nats_ca_file: Path | None = setting(None, values.path)
    nats_cert_file: Path | None = setting(None, values.path)
    nats_key_file: Path | None = setting(None, values.path)
    nats_replicas: int = setting(1, values.integer(1, 5))
    nats_monitor_urls: tuple[str, ...] = setting((), values.http_urls, secret=True)
    nats_server: Path | None = setting(None, values.path)
    database_url: str | None = setting(None, values.database_url, secret=True)
    shard_count: int = setting(1, values.count)

    host: str = setting("127.0.0.1", values.host)
    port: int | None = setting(None, values.integer(0, 65535))
    scratch_dir: Path | None = setting(None, values.path)
    log_level: str = setting("INFO", values.one_of("DEBUG", "INFO", "WARNING", "ERROR"))
    log_format: str = setting("text", values.one_of("text", "json"))

    api_url: str = setting("http://127.0.0.1:8420", values.http_url, secret=True)
    ingest_url: str = setting("http://127.0.0.1:8421", values.http_url, secret=True)
    token: str | None = setting(None, values.token, secret=True)
    api_tokens: tuple[Token, ...] = setting((), parse_tokens, secret=True)
    api_tokens_file: Path | None = setting(None, values.path, secret=True)

    hot_url: StoreUrl | None = setting(None, values.store_url)
    archive_url: StoreUrl | None = setting(None, values.store_url)
    snapshot_url: StoreUrl | None = setting(None, values.store_url)
    replica_urls: tuple[StoreUrl, ...] = setting((), values.store_urls)

    seal_max_age_secs: float | None = setting(60.0, values.seconds_or_off, noetl=True)
    seal_tick_secs: float = setting(1.0, values.seconds, noetl=True)
    seal_max_bytes: int = setting(8 * MIB, values.byte_size)
    seal_max_records: int = setting(65_536, values.count)
    tail_max_bytes: int = setting(1024 * MIB, values.byte_size)

    retention_hours: float = setting(48.0, values.hours, noetl=True)
    archive_enabled: bool = setting(False, values.flag, noetl=True)
    archive_interval_secs: float = setting(900.0, values.seconds, noetl=True)
    archive_max_per_pass: int = setting(200, values.count, noetl=True)
    archive_concurrency: int = setting(64, values.count)
    archive_compression: str = setting("none", values.one_of("none", "gzip", "zstd"))
    abandon_after_hours: float | None = setting(None, values.hours)

    prune_enabled: bool = setting(False, values.flag, noetl=True)
    prune_interval_secs: float = setting(60.0, values.seconds)
    prune_grace_secs: float = setting(60.0, values.seconds)
    compact_enabled: bool = setting(True, values.flag)
    compact_max_parts: int = setting(20, values.count)
    compact_max_bytes: int = setting(256 * MIB, values.byte_size)
    hot_target_bytes: int | None = setting(None, values.byte_size)
    hot_min_free_percent: float | None = setting(None, values.percent)

    expire_enabled: bool = setting(False, values.flag)
    policy_file: Path | None = setting(None, values.path)
    expire_schedule: str = setting("0 3 * * *", values.cron)

    lifecycle_keep_hours: float = setting(720.0, values.hours)
    snapshot_interval_secs: float = setting(3600.0, values.seconds)


# NoETL's way to spell a gs:// URL: each bucket setting, with the settings that qualify it.
_BUCKETS = {
    "archive_bucket": ("archive_endpoint",),
    "replica_gcs_bucket": ("replica_gcs_endpoint", "replica_gcs_prefix"),
}
_BUCKET_PARTS = [*_BUCKETS, *(part for parts in _BUCKETS.values() for part in parts)]
_NOETL_NAMES = {*_BUCKET_PARTS, *(each.name for each in fields(Settings) if each.metadata["noetl"])}


def variable(name: str) -> str:
    """The environment variable of a setting."""
    return PREFIX + name.upper()


def spellings(name: str) -> list[str]:
    """Every environment variable that a setting is read from."""
    return [variable(name), NOETL_PREFIX + name.upper()] if name in _NOETL_NAMES else [variable(name)]


def given_as(environ: Mapping[str, str], name: str) -> list[str]:
    """The variables that set this setting. Blank means unset."""
    return [spelling for spelling in spellings(name) if environ.get(spelling, "").strip()]


def load_settings(environ: Mapping[str, str], *, for_a_service: bool = True) -> Settings:
    """Raises UsageError, naming the variable, for anything that can't be taken exactly as written."""
    given: dict[str, Any] = {
        each.name: _read(environ, each.name, each.metadata["parse"])
        for each in fields(Settings)
        if given_as(environ, each.name)
    }
    stores = dict(_stores(environ, given))
    _refuse_overlaps(stores)
    given["archive_url"] = next((url for (_, role), url in stores.items() if role == "archive"), None)
    given["replica_urls"] = tuple(url for (_, role), url in stores.items() if role.startswith("replica"))
    settings = Settings(**given)
    # The shell of an `up --prune` may export a flag that makes sense only with that option.
    if for_a_service:
        check_flags(settings, environ)
    return settings


def check_flags(settings: Settings, environ: Mapping[str, str]) -> None:
    for name, needed, reason in (
        ("prune_enabled", "archive_enabled", "only what is archived may be pruned"),
        ("expire_enabled", "prune_enabled", "hot parts would go on holding what has expired"),
    ):
        if getattr(settings, name) and not getattr(settings, needed):
            raise UsageError(f"{_named(environ, name)} needs {_named(environ, needed)} to be on: {reason}")


def unknown_variables(environ: Mapping[str, str]) -> list[str]:
    """A warning for each variable that looks like a setting and has no effect."""
    known = [name.upper() for name in (*(each.name for each in fields(Settings)), *_BUCKET_PARTS)]
    warnings = [
        f"{name} is not a setting; did you mean "
        f"{PREFIX}{difflib.get_close_matches(name.removeprefix(PREFIX).upper(), known, 1, 0)[0]}?"
        for name in sorted(environ)
        if name.startswith(PREFIX) and name.removeprefix(PREFIX) not in known
    ]
    return warnings + [
        f"{name} has no effect without {variable(bucket)}"
        for bucket, parts in _BUCKETS.items()
        if not given_as(environ, bucket)
        for part in parts
        for name in given_as(environ, part)
    ]


def _named(environ: Mapping[str, str], name: str) -> str:
    return " and ".join(given_as(environ, name)) or variable(name)


def _read(environ: Mapping[str, str], name: str, parse: Callable[[str], T]) -> T | None:
    found = []
    for spelling in given_as(environ, name):
        try:
            found.append(parse(environ[spelling].strip()))
        except ValueError as error:
            raise UsageError(f"{spelling} {error}") from None
    if any(value != found[0] for value in found):
        raise UsageError(f"{_named(environ, name)} disagree: set one of them, or both alike")
    return found[0] if found else None


def _bucket_url(environ: Mapping[str, str], bucket: str, endpoint: str, prefix: str = "") -> StoreUrl | None:
    address = _read(environ, endpoint, values.http_url) if given_as(environ, bucket) else None
    options = "?" + urlencode({"endpoint": address}) if address else ""
    return _read(
        environ,
        bucket,
        lambda name: values.store_url(
            f"gs://{name.removeprefix('gs://').strip('/')}/{quote(prefix)}".rstrip("/") + options
        ),
    )


def _stores(environ: Mapping[str, str], given: dict[str, Any]) -> Iterator[tuple[tuple[str, str], StoreUrl]]:
    """Each store, under the variable that names it and its role, with the bucket spellings folded in."""
    for role in ("hot", "archive", "snapshot"):
        if url := given.get(f"{role}_url"):
            yield (variable(f"{role}_url"), role), url

    archive = given.get("archive_url")
    bucket = _bucket_url(environ, "archive_bucket", "archive_endpoint")
    if archive and bucket != archive:
        for name in ("archive_bucket", "archive_endpoint"):
            if given_as(environ, name):
                raise UsageError(
                    f"{variable('archive_url')} and {_named(environ, name)} disagree: "
                    "put everything in the URL, or unset it"
                )
    if bucket and not archive:
        yield (_named(environ, "archive_bucket"), "archive"), bucket

    replicas = given.get("replica_urls", ())
    for number, url in enumerate(replicas, start=1):
        yield (variable("replica_urls"), f"replica {number}"), url
    prefix = _read(environ, "replica_gcs_prefix", lambda text: text.strip("/")) or ""
    bucket = _bucket_url(environ, "replica_gcs_bucket", "replica_gcs_endpoint", prefix)
    if bucket and bucket not in replicas:
        yield (_named(environ, "replica_gcs_bucket"), "replica"), bucket


def _refuse_overlaps(stores: Mapping[tuple[str, str], StoreUrl]) -> None:
    for ((first, _), first_url), ((second, _), second_url) in combinations(stores.items(), 2):
        if overlap(first_url, second_url):
            raise UsageError(
                f"{first} ({first_url.name}) and {second} ({second_url.name}) are the same place, "
                "or one lies inside the other: give each store a place of its own"
            )
