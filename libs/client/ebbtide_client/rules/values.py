"""Parsers for the settings of a client. Each raises ValueError with the words that follow its name."""

import re
from pathlib import Path
from urllib.parse import urlsplit


def log_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", text):
        raise ValueError(f"must be 1 to 64 letters, digits, - or _, starting with no - or _, not {text!r}")
    return text


def path(text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise ValueError(f"names an unknown user's home: {text!r}") from None


# The values below can hold a password, so no message repeats them.


def token(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise ValueError("must be printable ASCII with no spaces")
    return text


def _is_address(text: str, schemes: tuple[str, ...]) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def http_url(text: str) -> str:
    if not _is_address(text, ("http", "https")):
        raise ValueError("must be an http:// or https:// URL")
    return text.rstrip("/")


def nats_url(text: str) -> str:
    servers = [server.strip() for server in text.split(",")]
    if not all(_is_address(server, ("nats", "tls", "ws", "wss")) for server in servers):
        raise ValueError("must be a URL such as nats://127.0.0.1:4222, or several with commas between")
    return ",".join(servers)
