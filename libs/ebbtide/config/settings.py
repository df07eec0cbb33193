"""Every setting, and how it is read from the environment."""

import difflib
from collections.abc import Callable, Iterator, Mapping
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar
from urllib.parse import quote, urlencode

from pydantic import Field, PlainValidator, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from ebbtide.config import values
from ebbtide.config.tokens import Token, parse_tokens
from ebbtide.config.urls import StoreUrl, overlap
from ebbtide.domain.errors import UsageError
from ebbtide_client.rules.variables import DEFAULT_API_URL, DEFAULT_INGEST_URL, DEFAULT_LOG, DEFAULT_NATS_URL
from ebbtide_client.rules.variables import PREFIX as PREFIX
from ebbtide_client.rules.variables import variable as variable

NOETL_PREFIX = "NOETL_EHDB_"
MIB = 1024 * 1024

T = TypeVar("T")


def _parsed(parse: Callable[[str], object]) -> PlainValidator:
    """Pydantic's own conversions are looser: they take `1_0` for ten, and `y` for a yes."""
    return PlainValidator(lambda value: parse(value) if isinstance(value, str) else value)


Bytes = Annotated[int, _parsed(values.byte_size)]
Count = Annotated[int, _parsed(values.count)]
File = Annotated[Path, _parsed(values.path)]
Flag = Annotated[bool, _parsed(values.flag)]
Hours = Annotated[float, _parsed(values.hours)]
HttpUrl = Annotated[str, _parsed(values.http_url)]
Seconds = Annotated[float, _parsed(values.seconds)]
Store = Annotated[StoreUrl, _parsed(values.store_url)]
Word = Annotated[str, _parsed(values.token)]


def _part_bytes(given: dict[str, Any]) -> int:
    """Large parts cost less for each event, but a sealer holds one open for each shard."""
    shards: int = given.get("shard_count", 1)
    return max(32 * MIB // shards, 8 * MIB)


class Settings(BaseSettings):
    """All that an operator can set. A field that may hold a secret is left out of the repr."""

    model_config = SettingsConfigDict(frozen=True, enable_decoding=False, hide_input_in_errors=True)

    log: Annotated[str, _parsed(values.log_name)] = DEFAULT_LOG
    nats_url: Annotated[str, _parsed(values.nats_url)] = Field(DEFAULT_NATS_URL, repr=False)
    nats_user: Word | None = None
    nats_password: Word | None = Field(None, repr=False)
    nats_password_file: File | None = None
    nats_token: Word | None = Field(None, repr=False)
    nats_token_file: File | None = None
    nats_creds_file: File | None = None
    nats_ca_file: File | None = None
    nats_cert_file: File | None = None
    nats_key_file: File | None = None
    nats_replicas: Annotated[int, _parsed(values.integer(1, 5))] = 1
    nats_monitor_urls: Annotated[tuple[str, ...], _parsed(values.http_urls)] = Field((), repr=False)
    nats_server: File | None = None
    database_url: Annotated[str | None, _parsed(values.database_url)] = Field(None, repr=False)
    shard_count: Count = 1

    host: Annotated[str, _parsed(values.host)] = "127.0.0.1"
    port: Annotated[int | None, _parsed(values.integer(0, 65535))] = None
    scratch_dir: File | None = None
    log_level: Annotated[str, _parsed(values.one_of("DEBUG", "INFO", "WARNING", "ERROR"))] = "INFO"
    log_format: Annotated[str, _parsed(values.one_of("text", "json"))] = "text"

    api_url: HttpUrl = Field(DEFAULT_API_URL, repr=False)
    ingest_url: HttpUrl = Field(DEFAULT_INGEST_URL, repr=False)
    token: Word | None = Field(None, repr=False)
    api_tokens: Annotated[tuple[Token, ...], _parsed(parse_tokens)] = Field((), repr=False)
    api_tokens_file: File | None = Field(None, repr=False)

    hot_url: Store | None = None
    archive_url: Store | None = None
    snapshot_url: Store | None = None
    replica_urls: Annotated[tuple[StoreUrl, ...], _parsed(values.store_urls)] = ()

    seal_max_age_secs: Annotated[float | None, _parsed(values.seconds_or_off)] = 60.0
    seal_tick_secs: Seconds = 1.0
    seal_max_bytes: Bytes = Field(default_factory=_part_bytes)
    seal_max_records: Count = 65_536
    tail_max_bytes: Bytes = 1024 * MIB

    retention_hours: Hours = 48.0
    archive_enabled: Flag = False
    archive_interval_secs: Seconds = 900.0
    archive_max_per_pass: Count = 200
    archive_concurrency: Count = 64
    archive_layout: Annotated[str, _parsed(values.one_of("per-execution", "packed"))] = "per-execution"
    archive_compression: Annotated[str, _parsed(values.one_of("none", "gzip", "zstd"))] = "none"
    abandon_after_hours: Hours | None = None

    prune_enabled: Flag = False
    prune_interval_secs: Seconds = 60.0
    prune_grace_secs: Seconds = 60.0
    compact_enabled: Flag = True
    compact_max_parts: Count = 20
    compact_max_bytes: Bytes = 256 * MIB
    hot_target_bytes: Bytes | None = None
    hot_min_free_percent: Annotated[float | None, _parsed(values.percent)] = None

    expire_enabled: Flag = False
    policy_file: File | None = None
    audit_signing_key_file: File | None = None
    audit_label_key_file: File | None = None
    expire_schedule: Annotated[str, _parsed(values.cron)] = "0 3 * * *"

    sources_file: File | None = None

    lifecycle_keep_hours: Hours = 720.0
    snapshot_interval_secs: Seconds = 3600.0

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
        """A constructor takes only its arguments, never the process's environment."""
        return (sources["init_settings"],)

    def with_changes(self, **changes: Any) -> Self:
        derived = {"seal_max_bytes"} - self.model_fields_set
        return type(self)(**{name: value for name, value in self if name not in derived} | changes)


# NoETL's way to spell a gs:// URL: each bucket setting, with the settings that qualify it.
_BUCKETS = {
    "archive_bucket": ("archive_endpoint",),
    "replica_gcs_bucket": ("replica_gcs_endpoint", "replica_gcs_prefix"),
}
_BUCKET_PARTS = [*_BUCKETS, *(part for parts in _BUCKETS.values() for part in parts)]
# NoETL's archive goes to the server of its object store, unless it is given one of its own.
_NOETL_GCS_ENDPOINT = "NOETL_OBJECT_STORE_GCS_ENDPOINT"
_NOETL_NAMES = {
    *_BUCKET_PARTS,
    *("seal_max_age_secs", "seal_tick_secs", "retention_hours", "prune_enabled"),
    *("archive_enabled", "archive_interval_secs", "archive_max_per_pass"),
}


def spellings(name: str) -> list[str]:
    """Every environment variable that a setting is read from."""
    return [variable(name), NOETL_PREFIX + name.upper()] if name in _NOETL_NAMES else [variable(name)]


def given_as(environ: Mapping[str, str], name: str) -> list[str]:
    """The variables that set this setting. Blank means unset."""
    return [spelling for spelling in spellings(name) if environ.get(spelling, "").strip()]


def load_settings(environ: Mapping[str, str], *, for_a_service: bool = True) -> Settings:
    """Raises UsageError, naming the variable, for anything that can't be taken exactly as written."""
    given = _settings_behind(PREFIX, environ)
    noetl = {spelling: environ[spelling] for name in _NOETL_NAMES for spelling in given_as(environ, name)}
    for name, value in _settings_behind(NOETL_PREFIX, noetl).items():
        if given.setdefault(name, value) != value:
            raise _disagreement(environ, name)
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
    known = [name.upper() for name in (*Settings.model_fields, *_BUCKET_PARTS)]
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


def _disagreement(environ: Mapping[str, str], name: str) -> UsageError:
    return UsageError(f"{_named(environ, name)} disagree: set one of them, or both alike")


def _settings_behind(prefix: str, environ: Mapping[str, str]) -> dict[str, Any]:
    source = EnvSettingsSource(Settings, env_prefix=prefix)
    # The source would read the process's environment, and take names in any case.
    source.env_vars = {name.lower(): text.strip() or None for name, text in environ.items() if name.isupper()}
    try:
        settings = Settings(**source())
    except ValidationError as errors:
        error = errors.errors()[0]
        raise UsageError(f"{prefix}{str(error['loc'][0]).upper()} {error['ctx']['error']}") from None
    return {name: value for name, value in settings if name in settings.model_fields_set}


def _read(environ: Mapping[str, str], name: str, parse: Callable[[str], T]) -> T | None:
    found = []
    for spelling in given_as(environ, name):
        try:
            found.append(parse(environ[spelling].strip()))
        except ValueError as error:
            raise UsageError(f"{spelling} {error}") from None
    if any(value != found[0] for value in found):
        raise _disagreement(environ, name)
    return found[0] if found else None


def _bucket_url(environ: Mapping[str, str], bucket: str, endpoint: str, prefix: str = "") -> StoreUrl | None:
    address = _read(environ, endpoint, values.http_url) if given_as(environ, bucket) else None
    fallback = environ.get(_NOETL_GCS_ENDPOINT, "").strip()
    if fallback and not address and bucket == "archive_bucket" and given_as(environ, bucket):
        try:
            address = values.http_url(fallback)
        except ValueError as error:
            raise UsageError(f"{_NOETL_GCS_ENDPOINT} {error}") from None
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
