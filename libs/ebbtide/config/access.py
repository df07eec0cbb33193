"""What the settings say about who may reach ingest and the api."""

import ipaddress
from functools import lru_cache

from ebbtide.config.settings import Settings, variable
from ebbtide.config.tokens import Token, parse_tokens
from ebbtide.domain.errors import UsageError

_LISTED, _FILE = variable("api_tokens"), variable("api_tokens_file")


def load_tokens(settings: Settings) -> tuple[Token, ...]:
    """The file is read only here, so that a worker needs no sight of it."""
    if settings.api_tokens_file is None:
        return settings.api_tokens
    # The path is left out of these messages: a list of tokens is easily given to the wrong variable.
    try:
        filed = parse_tokens(settings.api_tokens_file.read_text("utf-8-sig"), "file-token")
    except OSError as error:
        raise UsageError(f"{_FILE} names a file that can't be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{_FILE} names a file that is not UTF-8 text") from None
    except ValueError as error:
        raise UsageError(f"{_FILE} {error}") from None
    for token in filed:
        if any(
            token.digest == other.digest and token.scopes != other.scopes for other in settings.api_tokens
        ):
            raise UsageError(f"{_LISTED} and {_FILE} give one token different scopes")
    return (*settings.api_tokens, *filed)


def check_exposure(settings: Settings, service: str) -> None:
    if not load_tokens(settings) and not is_loopback(settings.host):
        raise UsageError(
            f"{variable('host')} is {settings.host}, but without tokens the {service} listens only on "
            f"loopback: set {_LISTED} or {_FILE}"
        )


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    """No other name counts, whatever it resolves to now: its owner can point it anywhere."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
