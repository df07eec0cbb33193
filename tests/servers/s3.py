"""An S3 server for tests: MinIO in a container, else a local MinIO, else moto."""

import functools
import os
import shutil
import subprocess
import sys
import urllib.request
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from tests.servers.choice import docker_answers, fail_if_real_servers_are_required, find_program
from tests.servers.ports import free_port, wait_until_serving

ACCESS_KEY = "test-access-key"
SECRET_KEY = "test-secret-key"
REGION = "us-east-1"

_IMAGE = "minio/minio:RELEASE.2025-01-20T14-49-07Z"
_MINIO_HEALTH = "/minio/health/cluster"
_MINIO_ENVIRON = {
    "MINIO_ROOT_USER": ACCESS_KEY,
    "MINIO_ROOT_PASSWORD": SECRET_KEY,
    "MINIO_UPDATE": "off",
    "MINIO_BROWSER": "off",
}


class S3Server:
    def __init__(self, endpoint: str, is_real: bool) -> None:
        self.endpoint = endpoint
        self.is_real = is_real

    @functools.cached_property
    def client(self) -> Any:
        """A plain boto3 client, to look at or damage a bucket behind the product's back."""
        import boto3

        session = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name=REGION)
        return session.client("s3", endpoint_url=self.endpoint)

    def new_url(self, prefix: str = "log") -> str:
        bucket = f"test-{uuid.uuid4().hex}"
        self.client.create_bucket(Bucket=bucket)
        return f"s3://{bucket}/{prefix}?endpoint={self.endpoint}"


@pytest.fixture(scope="session", autouse=True)
def dummy_aws_credentials() -> Iterator[None]:
    """No test, nor any process that it starts, may find the developer's own account."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
        patch.setenv("AWS_DEFAULT_REGION", REGION)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            patch.setenv(name, os.devnull)
        yield


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory: pytest.TempPathFactory, dummy_aws_credentials: None) -> Iterator[S3Server]:
    if docker_answers():
        with _container() as endpoint:
            yield S3Server(endpoint, is_real=True)
        return
    folder = tmp_path_factory.mktemp("s3")
    if minio := find_program("minio"):
        command = [minio, "server", str(folder / "data"), "--certs-dir", str(folder / "certs"), "--address"]
        with _program(lambda port: [*command, f"127.0.0.1:{port}"], _MINIO_HEALTH, folder) as endpoint:
            yield S3Server(endpoint, is_real=True)
        shutil.rmtree(folder / "data")
        return
    lack = "Neither Docker nor minio is available"
    fail_if_real_servers_are_required(lack)
    warnings.warn(f"{lack}, so S3 is tested against moto", stacklevel=1)
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port"]
    with _program(lambda port: [*command, str(port)], "/moto-api/", folder) as endpoint:
        yield S3Server(endpoint, is_real=False)


@pytest.fixture
def s3_url(s3_server: S3Server) -> str:
    """The store URL of a fresh bucket."""
    return s3_server.new_url()


@contextmanager
def _container() -> Iterator[str]:
    from testcontainers.core.container import DockerContainer

    container = DockerContainer(_IMAGE).with_command("server /data").with_exposed_ports(9000)
    for name, value in _MINIO_ENVIRON.items():
        container.with_env(name, value)
    with container:
        endpoint = f"http://{container.get_container_host_ip()}:{container.get_exposed_port(9000)}"
        assert wait_until_serving(lambda: _answers(endpoint + _MINIO_HEALTH), lambda: True), "MinIO is silent"
        yield endpoint


@contextmanager
def _program(command: Callable[[int], list[str]], health_path: str, folder: Path) -> Iterator[str]:
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    log = folder / "server.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command(port), stdout=output, stderr=output, env=os.environ | _MINIO_ENVIRON
        )
    try:
        serving = wait_until_serving(lambda: _answers(endpoint + health_path), lambda: process.poll() is None)
        assert serving, f"The S3 server did not start:\n{log.read_text()}"
        yield endpoint
    finally:
        process.kill()
        process.wait()


def _answers(url: str) -> bool:
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=2):
            return True
    except OSError:
        return False
