"""The token settings, and where a service may listen."""

import pytest

from ebbtide.config.access import load_tokens
from ebbtide.config.settings import load_settings
from ebbtide.config.tokens import recognise
from ebbtide.domain.errors import UsageError
from ebbtide.local.plan import plan_local
from ebbtide.runtime.process import check_needs
from ebbtide.runtime.service import find_service

BAD_LISTS = [
    "s3cret",
    "s3cret:",
    ":read",
    "read:s3cret",
    "s3cret:read+",
    "s3cret:read:",
    "s3cret:read:s3cret",
    "s3cret:read:a:b",
    "s3cret x:read",
    "s3creté:read",
    "s3cret:read,s3cret:list",
    ",",
]


def settings(**given):
    return load_settings({f"EBBTIDE_{name.upper()}": str(value) for name, value in given.items()})


def test_the_variable_and_the_file_add_up(tmp_path):
    file = tmp_path / "tokens"
    file.write_text("c:ingest:engine\r\n\nd:list\n")
    tokens = load_tokens(settings(api_tokens="a:read+list:ops, b:read", api_tokens_file=file))
    assert [recognise(tokens, secret).name for secret in (b"a", b"b", b"c", b"d")] == [
        "ops",
        "token-2",
        "engine",
        "file-token-2",
    ]
    assert recognise(tokens, b"a").scopes == {"read", "list"}
    assert [recognise(tokens, secret) for secret in (b"", b"A", b"aa", b"ops")] == [None] * 4


@pytest.mark.parametrize("text", BAD_LISTS)
def test_a_bad_list_stops_up_by_name_and_is_not_repeated(text, tmp_path):
    file = tmp_path / "tokens"
    file.write_text(text)
    for name, value in (("EBBTIDE_API_TOKENS", text), ("EBBTIDE_API_TOKENS_FILE", str(file))):
        with pytest.raises(UsageError, match=f"^{name} ") as raised:
            plan_local(tmp_path / "data", {name: value})
        assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize("content", [None, b"", b"\xff"])
def test_a_missing_empty_or_binary_file_never_means_open_access(content, tmp_path):
    file = tmp_path / "s3cret:read"
    if content is not None:
        file.write_bytes(content)
    with pytest.raises(UsageError, match="EBBTIDE_API_TOKENS_FILE") as raised:
        load_tokens(settings(api_tokens_file=file))
    assert "s3cret" not in str(raised.value)


def test_one_token_can_not_have_two_sets_of_scopes(tmp_path):
    (tmp_path / "tokens").write_text("a:list")
    with pytest.raises(UsageError, match="different scopes"):
        load_tokens(settings(api_tokens="a:read", api_tokens_file=tmp_path / "tokens"))


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "ebbtide.example"])
def test_only_workers_may_listen_beyond_loopback_without_tokens(host, tmp_path):
    given = {"hot_url": tmp_path, "database_url": "sqlite:///views.db"}
    check_needs(find_service("sealer"), settings(host=host, **given))
    for service in map(find_service, ("ingest", "api")):
        with pytest.raises(UsageError, match=r"EBBTIDE_HOST.*EBBTIDE_API_TOKENS"):
            check_needs(service, settings(host=host, **given))
        check_needs(service, settings(host=host, api_tokens="a:read", **given))
        for loopback in ("127.0.0.1", "::1", "localhost"):
            check_needs(service, settings(host=loopback, **given))
