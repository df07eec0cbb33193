"""How a command finds the running system."""

import getpass
import os
import socket
from functools import cache
from typing import TYPE_CHECKING, Any

from ebbtide.cli.terminal import complain
from ebbtide.config.settings import Settings, check_flags, load_settings, unknown_variables

if TYPE_CHECKING:
    from ebbtide.client.api import Api


@cache
def settings() -> Settings:
    for warning in unknown_variables(os.environ):
        complain("Warning", warning)
    return load_settings(os.environ, for_a_service=False)


def service_settings() -> Settings:
    check_flags(settings(), os.environ)
    return settings()


def api() -> "Api":
    from ebbtide.client.api import Api  # The services need no HTTP client.

    return Api(settings().api_url, settings().token)


def api_get(path: str, **params: Any) -> dict[str, Any]:
    with api() as client:
        return client.get(path, **params)


def operator() -> str:
    """Who runs the command, as this machine knows them."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"
