import gc
import inspect
import subprocess
import sys
import threading

import pytest

import ebbtide

HEAVY = (
    "sqlalchemy sqlmodel alembic psycopg fastapi starlette uvicorn pydantic faststream nats aioboto3 botocore"
)


def test_the_public_names_load_none_of_the_services_dependencies():
    program = "import sys; from ebbtide import *; Client().close(); AsyncClient(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    packages = {name.partition(".")[0] for name in loaded.stdout.split()}
    assert "httpx" in packages
    assert not packages & {*HEAVY.split(), "obstore", "prometheus_client", "opentelemetry"}


def test_both_clients_take_the_same_arguments():
    def surface(client):
        names = ["__init__", *(name for name in vars(client) if not name.startswith("_"))]
        return {name: inspect.signature(getattr(client, name)).parameters for name in names}

    assert surface(ebbtide.Client) == surface(ebbtide.AsyncClient)


def test_a_bad_setting_is_named_and_an_argument_wins(monkeypatch):
    monkeypatch.setenv("EBBTIDE_API_URL", "nowhere")
    monkeypatch.setenv("EBBTIDE_RETENTION_HOURS", "not the client's")
    with pytest.raises(ebbtide.UsageError, match="EBBTIDE_API_URL"):
        ebbtide.Client()
    with pytest.raises(ebbtide.UsageError, match="api_url"):
        ebbtide.Client(api_url="")
    ebbtide.Client(api_url="http://127.0.0.1").close()


def test_an_unreachable_service_is_named():
    with ebbtide.Client(retry_seconds=0.1) as client, pytest.raises(ebbtide.Unavailable, match="INGEST_URL"):
        client.append(execution_id="a", event_type="step")


def test_a_forgotten_client_takes_its_thread_with_it():
    before = set(threading.enumerate())
    client = ebbtide.Client()
    (thread,) = set(threading.enumerate()) - before
    del client
    gc.collect()
    thread.join(30)
    assert not thread.is_alive()
