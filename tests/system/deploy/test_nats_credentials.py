import asyncio

import pytest

import ebbtide
from ebbtide.admin.check_nats import Rule
from ebbtide.bus.bus import connected
from ebbtide.bus.credentials import inbox_prefix, security_of
from ebbtide.bus.stream import BusError
from ebbtide.config.settings import Settings, load_settings, variable
from ebbtide.domain.errors import UsageError
from tests.support.nats import NatsServer
from tests.system.deploy.shipped import output, program


def settings(**given):
    return load_settings({variable(name): str(value) for name, value in given.items()})


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"nats_password": "hush"}, "NATS_USER"),
        ({"nats_user": "a"}, "NATS_PASSWORD"),
        ({"nats_user": "a", "nats_password": "hush", "nats_token": "hush"}, "keep one"),
        ({"nats_url": "nats://a:hush@127.0.0.1:1", "nats_token": "hush"}, "keep one"),
        ({"nats_token": "hush", "nats_token_file": "hush"}, "not both"),
        ({"nats_token_file": "hush"}, "NATS_TOKEN_FILE can't be read"),
        ({"nats_creds_file": __file__}, "NATS_CREDS_FILE must hold"),
        ({"nats_ca_file": __file__}, "NATS_CA_FILE"),
        ({"nats_key_file": "hush"}, "NATS_CERT_FILE"),
    ],
)
def test_unusable_credentials_are_refused_by_name_and_not_repeated(given, named):
    with pytest.raises(UsageError, match=named) as refusal:
        security_of(settings(**given))
    assert "hush" not in str(refusal.value)


def test_a_token_in_the_url_never_names_an_inbox():
    assert inbox_prefix(Settings(nats_url="nats://hush@127.0.0.1:1")) == "_INBOX"
    assert inbox_prefix(Settings(nats_url="nats://a.b:hush@127.0.0.1:1")) == "_INBOX.a_b"


def test_a_rule_that_denies_part_of_a_subject_grants_some_of_it_but_not_all():
    rule = Rule(allow=["log.>"], deny=["log.events.1", "log.commands.*"])
    subjects = ("log.workers.*", "log.events.*", "log.commands.seal", "log")
    assert [rule.grants_all(each) for each in subjects] == [True, False, False, False]
    assert [rule.grants_some(each) for each in subjects] == [True, True, False, False]


@pytest.fixture
def tls(tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test -days 1"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    output(program("openssl"), *options.split(), *names)
    return {"nats_ca_file": certificate, "nats_cert_file": certificate, "nats_key_file": key}


async def test_services_and_the_client_sign_in_over_mutual_tls(tls, tmp_path, monkeypatch, caplog):
    caplog.set_level("DEBUG")
    token = tmp_path / "token"
    token.write_text("hush-right\n")
    config = (
        'authorization { token: "hush-right" }\n'
        f'tls {{ cert_file: "{tls["nats_cert_file"]}", key_file: "{tls["nats_key_file"]}", '
        f'ca_file: "{tls["nats_ca_file"]}", verify: true, timeout: 30 }}'
    )
    with NatsServer(tmp_path / "nats", config) as server:
        given = tls | {"nats_url": server.url, "nats_token_file": token}
        for name, value in given.items():
            monkeypatch.setenv(variable(name), str(value))
        async with ebbtide.AsyncClient(via="nats", retry_seconds=0) as client:
            with pytest.raises(Exception, match="NATS has no stream"):
                await client.subscribe()
        token.write_text("hush-wrong")
        with pytest.raises(BusError, match="Authorization Violation") as refusal:
            async with connected(settings(**given), "test", 2):
                pass
    assert "hush" not in caplog.text + str(refusal.value)


async def test_with_an_authority_set_a_server_without_tls_is_refused(tls, nats_url):
    with pytest.raises(BusError, match="secure"):
        async with connected(settings(nats_url=nats_url, **tls), "test", 1):
            pass


@pytest.mark.parametrize("greeting", [b"{}", b'{"tls_available":true}'])
async def test_on_a_tls_url_the_password_is_never_sent_in_the_clear(greeting):
    heard = asyncio.Queue()

    async def without_tls(reader, writer):
        writer.write(b"INFO " + greeting + b"\r\n")
        heard.put_nowait(await reader.read(65536))
        writer.close()

    async with await asyncio.start_server(without_tls, "127.0.0.1", 0) as server:
        url = f"tls://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with pytest.raises(BusError):
            async with connected(settings(nats_url=url, nats_user="me", nats_password="hush"), "test", 0.5):
                pass
        assert b"hush" not in await heard.get()
