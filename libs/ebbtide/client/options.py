"""A client's settings: an argument, else its variable, else the default."""

import os
from dataclasses import fields
from typing import Any

from ebbtide.domain.errors import UsageError
from ebbtide.runtime.settings import Settings, variable

_PARSERS = {each.name: each.metadata["parse"] for each in fields(Settings)}


def client_settings(**arguments: str | None) -> Settings:
    """Reads no other variable: a mistake in a service's settings is not the client's to refuse."""
    found: dict[str, Any] = {}
    for name, argument in arguments.items():
        text = (os.environ.get(variable(name), "") if argument is None else argument).strip()
        # A blank address that fell back to the default would send events to the wrong place.
        if text or (argument is not None and name != "token"):
            try:
                found[name] = _PARSERS[name](text)
            except ValueError as error:
                raise UsageError(f"{variable(name) if argument is None else name} {error}") from None
    return Settings(**found)
