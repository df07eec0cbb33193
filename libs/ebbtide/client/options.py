"""A client's settings: an argument, else its variable, else the default."""

import os
from dataclasses import fields
from typing import Any

from ebbtide.config.settings import Settings, variable
from ebbtide.domain.errors import UsageError

_PARSERS = {each.name: each.metadata["parse"] for each in fields(Settings)}
_NATS_ACCESS = (
    *("nats_user", "nats_password", "nats_password_file", "nats_token", "nats_token_file"),
    *("nats_creds_file", "nats_ca_file", "nats_cert_file", "nats_key_file"),
)


def client_settings(**arguments: str | None) -> Settings:
    """Beside NATS's credentials, reads no other variable: a service's mistake is not ours to refuse."""
    found: dict[str, Any] = {}
    for name, argument in (dict.fromkeys(_NATS_ACCESS) | arguments).items():
        text = (os.environ.get(variable(name), "") if argument is None else argument).strip()
        # A blank address that fell back to the default would send events to the wrong place.
        if text or (argument is not None and name != "token"):
            try:
                found[name] = _PARSERS[name](text)
            except ValueError as error:
                raise UsageError(f"{variable(name) if argument is None else name} {error}") from None
    return Settings(**found)
