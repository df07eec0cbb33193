"""A client's settings: an argument, else its variable."""

import os
from collections.abc import Callable
from typing import Any

from ebbtide_client.errors import UsageError
from ebbtide_client.rules import values
from ebbtide_client.rules.variables import variable

_PARSERS: dict[str, Callable[[str], object]] = {
    "log": values.log_name,
    "nats_url": values.nats_url,
    **dict.fromkeys(("api_url", "ingest_url"), values.http_url),
    **dict.fromkeys(("token", "nats_user", "nats_password", "nats_token"), values.token),
    **{f"nats_{name}_file": values.path for name in ("password", "token", "creds", "ca", "cert", "key")},
}


def client_settings(**arguments: str | None) -> dict[str, Any]:
    """Those that are set. Reads no other variable: a service's mistake is not ours to refuse."""
    found = {}
    for name, parse in _PARSERS.items():
        argument = arguments.get(name)
        text = (os.environ.get(variable(name), "") if argument is None else argument).strip()
        # A blank address that fell back to the default would send events to the wrong place.
        if text or (argument is not None and name != "token"):
            try:
                found[name] = parse(text)
            except ValueError as error:
                raise UsageError(f"{variable(name) if argument is None else name} {error}") from None
    return found
