from pathlib import Path

import pytest

from ebbtide.config.settings import Settings, load_settings, unknown_variables
from ebbtide.config.urls import parse_store_url
from ebbtide.domain.errors import UsageError


def load(**given: str) -> Settings:
    return load_settings({n if n.startswith("NOETL") else f"EBBTIDE_{n}": v for n, v in given.items()})


def refusal(**given: str) -> str:
    with pytest.raises(UsageError) as raised:
        load(**given)
    return str(raised.value)


def test_nothing_is_archived_or_deleted_by_default():
    settings = load()
    assert settings == Settings()
    assert not (settings.archive_enabled or settings.prune_enabled or settings.expire_enabled)
    assert settings.retention_hours == 48


def test_shards_share_the_default_size_of_a_part_but_not_a_given_one():
    sizes = [load(SHARD_COUNT=str(n)).seal_max_bytes / 2**20 for n in (1, 2, 4, 16)]
    assert sizes == [32, 16, 8, 8]
    assert load(SEAL_MAX_BYTES="32 MiB").with_changes(shard_count=16).seal_max_bytes == 32 * 2**20
    with pytest.raises(UsageError, match="SHARD_COUNT") as refusal:
        load(SHARD_COUNT="0")
    assert "SEAL" not in str(refusal.value)


def test_blank_means_unset():
    assert load(**{name.upper(): " " for name in Settings.model_fields}) == Settings()


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        *(("ARCHIVE_ENABLED", text, True) for text in ("1", "TRUE", "Yes", " on ")),
        *(("COMPACT_ENABLED", text, False) for text in ("0", "False", "NO", "off")),
        ("RETENTION_HOURS", "0.0001", 0.0001),
        ("RETENTION_HOURS", "1e-05", 0.00001),
        ("SEAL_MAX_AGE_SECS", "OFF", None),
        ("SEAL_MAX_BYTES", "4096", 4096),
        ("SEAL_MAX_BYTES", "1.5 MiB", 3 * 2**19),
        ("TAIL_MAX_BYTES", "2GB", 2 * 10**9),
        ("ARCHIVE_COMPRESSION", "Zstd", "zstd"),
        ("PORT", "0", 0),
        ("HOST", "::1", "::1"),
        ("LOG_LEVEL", "debug", "DEBUG"),
        ("POLICY_FILE", "policy.toml", Path("policy.toml")),
        ("API_URL", "http://127.0.0.1:9/", "http://127.0.0.1:9"),
        ("NATS_URL", "nats://a:1, nats://b:2", "nats://a:1,nats://b:2"),
        ("EXPIRE_SCHEDULE", "*/15 1-3,5 * jan MON-FRI", "*/15 1-3,5 * jan MON-FRI"),
    ],
)
def test_value_is_read(name, text, value):
    assert getattr(load(**{name: text}), name.lower()) == value


@pytest.mark.parametrize("text", ["0", "-1", "nan", "inf", "1e999", "1e30", "soon", "1_0", "0.0"])
@pytest.mark.parametrize(
    "name",
    [
        name.upper()
        for name in Settings.model_fields
        if name.endswith(("_hours", "_secs", "_bytes", "_percent", "_count", "_records", "_parts"))
        or name in ("archive_max_per_pass", "archive_concurrency", "nats_replicas")
    ],
)
def test_window_interval_or_bound_must_be_a_real_positive_number(name, text):
    assert f"EBBTIDE_{name}" in refusal(**{name: text})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ARCHIVE_ENABLED", "ture"),
        ("NOETL_EHDB_PRUNE_ENABLED", "2"),
        ("ARCHIVE_MAX_PER_PASS", "1.5"),
        ("SEAL_MAX_BYTES", "1.5"),
        ("SEAL_MAX_BYTES", "8 parsecs"),
        ("SEAL_TICK_SECS", "off"),
        ("ARCHIVE_COMPRESSION", "lz4"),
        ("HOT_MIN_FREE_PERCENT", "100"),
        ("PORT", "65536"),
        ("HOST", "localhost:80"),
        ("HOT_URL", "ftp://host/x"),
        ("EXPIRE_SCHEDULE", "daily"),
        ("EXPIRE_SCHEDULE", "0 24 * * *"),
        ("EXPIRE_SCHEDULE", "*/0 * * * *"),
        *(("LOG", text) for text in ("a.b", "*", ">", "a b", "$JS", "_INBOX", "a/b", "x" * 65)),
    ],
)
def test_bad_value_is_refused_by_name(name, text):
    assert name in refusal(**{name: text})


def test_noetl_spelling_is_read_where_it_exists():
    assert load(NOETL_EHDB_RETENTION_HOURS="2").retention_hours == 2
    assert load(NOETL_EHDB_SHARD_COUNT="2").shard_count == 1


def test_two_spellings_may_agree_in_different_words():
    assert load(ARCHIVE_ENABLED="1", NOETL_EHDB_ARCHIVE_ENABLED="yes").archive_enabled


@pytest.mark.parametrize(
    ("name", "ours", "theirs"), [("ARCHIVE_ENABLED", "1", "0"), ("SEAL_MAX_AGE_SECS", "off", "60")]
)
def test_two_spellings_that_disagree_are_both_named(name, ours, theirs):
    message = refusal(**{name: ours, f"NOETL_EHDB_{name}": theirs})
    assert f"EBBTIDE_{name}" in message
    assert f"NOETL_EHDB_{name}" in message


def test_pruning_needs_archiving_and_expiry_needs_pruning():
    assert "NOETL_EHDB_PRUNE_ENABLED" in refusal(NOETL_EHDB_PRUNE_ENABLED="1")
    assert "EBBTIDE_EXPIRE_ENABLED" in refusal(EXPIRE_ENABLED="1", ARCHIVE_ENABLED="1")
    assert load(EXPIRE_ENABLED="1", PRUNE_ENABLED="1", ARCHIVE_ENABLED="1").expire_enabled


def test_bucket_settings_are_other_spellings_of_urls():
    settings = load(
        NOETL_EHDB_ARCHIVE_BUCKET="cold",
        ARCHIVE_ENDPOINT="http://127.0.0.1:9",
        REPLICA_URLS="/mnt/copy,",
        REPLICA_GCS_BUCKET="copies",
        REPLICA_GCS_PREFIX="/node/1/",
    )
    assert settings.archive_url == parse_store_url("gs://cold?endpoint=http://127.0.0.1:9")
    assert settings.replica_urls == (parse_store_url("/mnt/copy"), parse_store_url("gs://copies/node/1"))


def test_the_endpoint_of_noetls_object_store_serves_an_archive_bucket_that_has_none():
    def archive(**given):
        return str(
            load_settings({"NOETL_OBJECT_STORE_GCS_ENDPOINT": "http://127.0.0.1:9/"} | given).archive_url
        )

    assert archive(NOETL_EHDB_ARCHIVE_BUCKET="cold") == "gs://cold?endpoint=http://127.0.0.1:9"
    own = archive(NOETL_EHDB_ARCHIVE_BUCKET="cold", NOETL_EHDB_ARCHIVE_ENDPOINT="http://127.0.0.1:7")
    assert own == "gs://cold?endpoint=http://127.0.0.1:7"
    assert archive(EBBTIDE_ARCHIVE_URL="gs://cold") == "gs://cold"
    with pytest.raises(UsageError, match="NOETL_OBJECT_STORE_GCS_ENDPOINT"):
        archive(EBBTIDE_ARCHIVE_BUCKET="cold", NOETL_OBJECT_STORE_GCS_ENDPOINT="nowhere")


def test_bucket_may_repeat_its_url_but_not_contradict_it():
    assert load(ARCHIVE_URL="gs://cold", ARCHIVE_BUCKET="cold") == load(ARCHIVE_URL="gs://cold")
    assert len(load(REPLICA_URLS="gs://copies", REPLICA_GCS_BUCKET="copies").replica_urls) == 1
    assert "EBBTIDE_ARCHIVE_BUCKET" in refusal(ARCHIVE_URL="gs://cold", ARCHIVE_BUCKET="other")
    assert "EBBTIDE_ARCHIVE_ENDPOINT" in refusal(ARCHIVE_URL="s3://cold", ARCHIVE_ENDPOINT="http://[::1]:9")


@pytest.mark.parametrize(
    "given",
    [
        {"HOT_URL": "/data/hot", "REPLICA_URLS": "file:///data/hot/"},
        {"HOT_URL": "/data/hot", "ARCHIVE_URL": "/data/hot/archive"},
        {"HOT_URL": "/data/hot", "SNAPSHOT_URL": "/data"},
        {"ARCHIVE_URL": "s3://bucket", "REPLICA_URLS": "/mnt/copy,s3://bucket/parts"},
        {"ARCHIVE_BUCKET": "bucket", "REPLICA_GCS_BUCKET": "bucket"},
        {"REPLICA_URLS": "/mnt/copy,/mnt/copy"},
    ],
)
def test_equal_or_nested_stores_are_refused(given):
    message = refusal(**given)
    assert all(f"EBBTIDE_{name}" in message for name in given)


def test_stores_that_only_share_the_start_of_a_name_are_apart():
    assert load(HOT_URL="/data/hot", ARCHIVE_URL="/data/hot-archive").archive_url


@pytest.mark.parametrize("name", ["NATS_URL", "DATABASE_URL", "API_URL", "HOT_URL", "REPLICA_URLS", "HOST"])
def test_refusal_never_repeats_a_password(name):
    assert "hunter2" not in refusal(**{name: "bogus://me:hunter2@host/x"})


def test_printed_settings_hold_no_password():
    settings = load(DATABASE_URL="postgresql://me:hunter2@db/x", NATS_URL="nats://hunter2@n", TOKEN="hunter2")
    assert "hunter2" not in repr(settings)


def test_unknown_variable_suggests_the_nearest_name():
    [warning] = unknown_variables({"EBBTIDE_RETENSION_HOURS": "1", "EBBTIDE_LOG": "a", "HOME": "/"})
    assert "EBBTIDE_RETENSION_HOURS" in warning
    assert "EBBTIDE_RETENTION_HOURS" in warning


def test_prefix_without_its_bucket_is_reported():
    [warning] = unknown_variables({"NOETL_EHDB_REPLICA_GCS_PREFIX": "parts"})
    assert "EBBTIDE_REPLICA_GCS_BUCKET" in warning


def test_only_the_given_mapping_is_read_and_only_in_upper_case(monkeypatch):
    for name in ("EBBTIDE_RETENTION_HOURS", "NOETL_EHDB_RETENTION_HOURS", "RETENTION_HOURS"):
        monkeypatch.setenv(name, "1")
    assert load().retention_hours == Settings().retention_hours == 48
    assert load_settings({"ebbtide_retention_hours": "1"}).retention_hours == 48


def test_copy_has_its_changes_and_refuses_a_mistyped_name():
    settings = load(HOT_URL="/data/hot", SEAL_MAX_AGE_SECS="off")
    assert settings.with_changes(shard_count=2) == load(
        HOT_URL="/data/hot", SEAL_MAX_AGE_SECS="off", SHARD_COUNT="2"
    )
    with pytest.raises(ValueError, match="shards"):
        settings.with_changes(shards=2)


@pytest.mark.parametrize("name", ["TOKEN", "NATS_PASSWORD", "API_TOKENS"])
def test_refused_secret_is_not_in_the_error_behind_the_refusal(name):
    with pytest.raises(UsageError) as raised:
        load(**{name: "hunter2 x:y"})
    assert "hunter2" not in f"{raised.value!r} {raised.value.__context__!r}"


def test_folder_whose_name_is_not_utf_8_is_taken():
    settings = load(DATABASE_URL="sqlite:////data/\udcff.db", SCRATCH_DIR="/data/\udcff")
    assert (settings.database_url, settings.scratch_dir) == (
        "sqlite:////data/\udcff.db",
        Path("/data/\udcff"),
    )
