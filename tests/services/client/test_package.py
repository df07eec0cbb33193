import ast
import gc
import importlib
import inspect
import re
import subprocess
import sys
import threading
import tomllib
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

import ebbtide
import ebbtide_client

ROOT = Path(__file__).parents[3]
CLIENT = ROOT / "libs/client"
HEAVY = (
    "sqlalchemy sqlmodel alembic psycopg fastapi starlette uvicorn pydantic faststream nats aioboto3 botocore"
)


def test_the_public_names_load_none_of_the_services_dependencies():
    program = "import sys; from ebbtide import *; Client().close(); AsyncClient(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    packages = {name.partition(".")[0] for name in loaded.stdout.split()}
    assert "httpx" in packages
    assert not packages & {*HEAVY.split(), "obstore", "prometheus_client", "opentelemetry"}


def test_the_earlier_names_are_the_same_objects():
    for name in ebbtide.__all__:
        assert getattr(ebbtide, name) is getattr(ebbtide_client, name)
    for module, name in (
        ("client", "Client"),
        ("client.blocking", "Client"),
        ("client.asynchronous", "AsyncClient"),
        ("client.errors", "Unavailable"),
        ("client.shapes", "Fact"),
        ("domain.errors", "EbbtideError"),
        ("domain.events", "InvalidEvent"),
    ):
        assert getattr(importlib.import_module(f"ebbtide.{module}"), name) is getattr(ebbtide_client, name)
    assert importlib.import_module("ebbtide.lifecycle.v1.facts_pb2").PartSealed is ebbtide.facts.PartSealed
    assert importlib.import_module("ebbtide.client.link") is importlib.import_module(
        "ebbtide_client.bus.link"
    )
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("ebbtide.client.nothing")


def test_the_client_imports_only_what_it_declares_and_is_python_3_10():
    """`make test-client` runs it so; this notices a slip at once."""
    project = tomllib.loads((CLIENT / "pyproject.toml").read_text())["project"]
    declared = {re.match(r"[\w-]+", each)[0].replace("-", "_") for each in project["dependencies"]}
    assert len(declared) <= 3
    always = {*declared, *sys.stdlib_module_names, "ebbtide_client"}
    for path in (CLIENT / "ebbtide_client").rglob("*.py"):
        extra = {"nats", "nkeys", "google"} if path.parent.name == "bus" or path.stem == "facts" else set()
        for node in ast.parse(path.read_text(), feature_version=(3, 10)).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = getattr(node, "module", node.names[0].name)
                assert module.partition(".")[0] in always | extra, path


def test_each_wheel_works_alone_and_the_two_share_no_file(tmp_path):
    files = {}
    for name, source in (("ebbtide", ROOT), ("ebbtide_client", CLIENT)):
        (wheel,) = WheelBuilder(str(source)).build(directory=str(tmp_path), versions=["standard"])
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(tmp_path / name)
            files[name] = set(archive.namelist())
    assert not files["ebbtide"] & files["ebbtide_client"]

    def run(*sites):
        """Without `site`, which would add this checkout."""
        program = (
            "import site, sys; [site.addsitedir(each) for each in sys.argv[1:]]\n"
            "import ebbtide_client; print(ebbtide_client.UsageError.code, ebbtide_client.__file__)\n"
            "import ebbtide; assert ebbtide.UsageError is ebbtide_client.UsageError"
        )
        command = [sys.executable, "-I", "-S", "-B", "-c", program, *(tmp_path / each for each in sites)]
        return subprocess.run(command, capture_output=True, text=True)

    alone = run("ebbtide")
    assert (alone.stderr, "_bundled" in alone.stdout) == ("", True)
    assert run("ebbtide_client").stdout.startswith("usage")
    opening = tmp_path / "ebbtide_client/ebbtide_client/__init__.py"
    assert run("ebbtide_client", "ebbtide").returncode == 0
    opening.write_text(opening.read_text().replace(ebbtide.__version__, "99"))
    assert "can't work with ebbtide-client 99" in run("ebbtide_client", "ebbtide").stderr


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
