"""The shipped deployment files, as their own programs read them."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.choice import fail_if_real_servers_are_required, find_program

TOP = Path(__file__).parents[3]
DEPLOY = TOP / "deploy"


def program(name):
    if (found := find_program(name)) is None:
        lack = f"{name} is not installed; .ci/run installs it"
        fail_if_real_servers_are_required(lack)
        pytest.skip(lack)
    return found


def output(*command, env=None):
    done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def compose_services(**variables):
    """The developer's own variables and .env are left out."""
    options = ["--file", TOP / "docker-compose.yml", "--env-file", os.devnull, "config", "--format", "json"]
    env = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ} | variables
    return json.loads(output(program("docker-compose"), *options, env=env))["services"]
