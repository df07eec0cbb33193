"""Azurite, Microsoft's emulator of Azure Blob Storage."""

import base64
import hmac
import os
import socket
import subprocess
import uuid
from collections.abc import Iterator
from email.utils import formatdate

import httpx
import pytest

from tests.support.choice import fail_if_real_servers_are_required, find_program
from tests.support.ports import free_port, wait_until_serving

ACCOUNT = "testaccount"
_SECRET = b"test-secret-key"
KEY = base64.b64encode(_SECRET).decode()


@pytest.fixture(scope="session")
def azurite(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The account's endpoint."""
    program = find_program("azurite-blob")
    if program is None:
        lack = "azurite-blob is not installed (npm's package azurite)"
        fail_if_real_servers_are_required(lack)
        pytest.skip(lack)
    folder, port = tmp_path_factory.mktemp("azurite"), free_port()
    command = [program, "--blobHost", "127.0.0.1", "--blobPort", str(port), "--inMemoryPersistence"]
    command += ["--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    log = folder / "server.log"
    with log.open("wb") as output:
        environ = os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=folder, env=environ)
    try:
        serving = wait_until_serving(lambda: _listens(port), lambda: process.poll() is None)
        assert serving, f"Azurite did not start:\n{log.read_text()}"
        yield f"http://127.0.0.1:{port}/{ACCOUNT}"
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def azure_url(azurite: str, monkeypatch: pytest.MonkeyPatch) -> str:
    """The store URL of a fresh container."""
    for name in [name for name in os.environ if name.startswith("AZURE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", ACCOUNT)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", KEY)
    container = f"test-{uuid.uuid4().hex}"
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    # A shared key signs the method, eleven standard headers (all empty here), ours, and the resource.
    lines = ["PUT", *[""] * 11, *(f"{name}:{value}" for name, value in headers.items())]
    lines += [f"/{ACCOUNT}/{ACCOUNT}/{container}", "restype:container"]
    signature = base64.b64encode(hmac.digest(_SECRET, "\n".join(lines).encode(), "sha256")).decode()
    headers["authorization"] = f"SharedKey {ACCOUNT}:{signature}"
    httpx.put(f"{azurite}/{container}?restype=container", headers=headers, trust_env=False).raise_for_status()
    return f"az://{container}/log?endpoint={azurite}"


def _listens(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
