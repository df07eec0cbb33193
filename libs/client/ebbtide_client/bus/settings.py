"""Where NATS is, which log on it, and how to sign in."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ebbtide_client.rules.variables import DEFAULT_LOG, DEFAULT_NATS_URL


@dataclass(frozen=True, slots=True)
class NatsSettings:
    """The settings that a connection needs. One that may hold a secret is left out of the repr."""

    log: str = DEFAULT_LOG
    nats_url: str = field(default=DEFAULT_NATS_URL, repr=False)
    nats_user: str | None = None
    nats_password: str | None = field(default=None, repr=False)
    nats_password_file: Path | None = None
    nats_token: str | None = field(default=None, repr=False)
    nats_token_file: Path | None = None
    nats_creds_file: Path | None = None
    nats_ca_file: Path | None = None
    nats_cert_file: Path | None = None
    nats_key_file: Path | None = None


def nats_settings(given: Mapping[str, Any]) -> NatsSettings:
    """Pick them out of a client's settings, or a service's."""
    return NatsSettings(
        **{each.name: given[each.name] for each in fields(NatsSettings) if each.name in given}
    )
