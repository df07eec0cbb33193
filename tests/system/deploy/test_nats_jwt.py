"""A NATS in operator mode, with users that carry the shipped permissions in their JWTs."""

import base64
import binascii
import json
import os

import nkeys
import pytest

import ebbtide
from ebbtide.admin.check import check_role
from ebbtide.admin.grants import subjects_of
from ebbtide.admin.initialise import initialise
from ebbtide.bus.bus import connected
from ebbtide.bus.credentials import security_of
from ebbtide.bus.stream import BusError
from ebbtide.config.settings import load_settings, variable
from ebbtide.domain.errors import UsageError
from tests.support.nats import NatsServer

UNLIMITED = {"subs": -1, "data": -1, "payload": -1}


class Key:
    def __init__(self, kind):
        raw = bytes([nkeys.PREFIX_BYTE_SEED | kind >> 5, (kind & 31) << 3]) + os.urandom(32)
        self.seed = (
            base64.b32encode(raw + binascii.crc_hqx(raw, 0).to_bytes(2, "little")).decode().rstrip("=")
        )
        self.pair = nkeys.from_seed(bytearray(self.seed.encode()))
        self.public = self.pair.public_key.decode()

    def issue(self, subject, name, **claims):
        def encoded(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        body = {
            "iat": 1,
            "iss": self.public,
            "sub": subject.public,
            "name": name,
            "nats": claims | {"version": 2},
        }
        signed = b".".join(
            encoded(json.dumps(x).encode()) for x in ({"typ": "JWT", "alg": "ed25519-nkey"}, body)
        )
        return (signed + b"." + encoded(self.pair.sign(signed))).decode()


def creds(folder, account, role, seed=None):
    user, needed = Key(nkeys.PREFIX_BYTE_USER), subjects_of(role, "ebbtide", 1)
    rules = {"pub": {"allow": needed.publish}, "sub": {"allow": needed.subscribe}}
    file = folder / f"{user.public}.creds"
    file.write_text(
        f"-----BEGIN NATS USER JWT-----\n{account.issue(user, role, type='user', **rules, **UNLIMITED)}\n"
        "------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{seed or user.seed}\n------END USER NKEY SEED------\n",
        newline="\r\n" if role == "producer" else "\n",
    )
    return file


def settings(**given):
    return load_settings({variable(name): str(value) for name, value in given.items()})


async def test_creds_files_sign_in_with_least_privilege_and_a_strangers_is_refused(tmp_path, monkeypatch):
    operator = Key(nkeys.PREFIX_BYTE_OPERATOR)
    system, account, stranger = (Key(nkeys.PREFIX_BYTE_ACCOUNT) for _ in range(3))
    limits = UNLIMITED | {"conn": -1, "imports": -1, "exports": -1, "wildcards": True}
    storage = {"disk_storage": -1, "mem_storage": -1, "streams": -1, "consumer": -1}
    accounts = {
        system.public: operator.issue(system, "system", type="account", limits=limits),
        account.public: operator.issue(account, "logs", type="account", limits=limits | storage),
    }
    config = (
        f'operator: "{operator.issue(operator, "test", type="operator")}"\nsystem_account: {system.public}\n'
        f"resolver: MEMORY\nresolver_preload: {json.dumps(accounts, indent=1)}\n"
    )
    with NatsServer(tmp_path / "nats", config) as server:

        def signed(role, issuer=account, **more):
            return settings(nats_url=server.url, nats_creds_file=creds(tmp_path, issuer, role), **more)

        owner, producer = signed("operator", hot_url=tmp_path / "hot"), signed("producer")
        await initialise(owner)
        monkeypatch.setenv(variable("nats_creds_file"), str(producer.nats_creds_file))
        async with ebbtide.AsyncClient(nats_url=server.url, via="nats") as client:
            await client.append(execution_id="a", event_type="step")
        assert {each.verdict async for each in check_role(producer, "producer")} == {"ok"}
        async with connected(owner, "test") as connection:
            assert (await connection.api("STREAM.INFO.ebbtide-events-0"))["state"]["messages"] == 1
        failed = [each.what async for each in check_role(producer, "subscriber") if each.verdict == "failed"]
        assert "NATS, tried: can't subscribe to ebbtide.commits.>, ebbtide.lifecycle.>" in failed
        with pytest.raises(BusError, match="Authorization Violation"):
            async with connected(signed("producer", stranger), "test", 2):
                pass


@pytest.mark.parametrize("seed", ["SUhush", "SU" + "A" * 56, Key(nkeys.PREFIX_BYTE_USER).seed], ids=range(3))
def test_a_seed_that_is_not_the_users_is_refused_and_not_repeated(tmp_path, seed):
    file = creds(tmp_path, Key(nkeys.PREFIX_BYTE_ACCOUNT), "api", seed)
    with pytest.raises(UsageError, match="NATS_CREDS_FILE must hold") as refusal:
        security_of(settings(nats_creds_file=file))
    assert seed not in str(refusal.value)
