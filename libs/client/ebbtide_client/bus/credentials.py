"""Who we are to NATS, and whom we trust there."""

import base64
import re
import ssl
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import nkeys  # type: ignore[import-untyped]
from nats.aio.client import RawCredentials

from ebbtide_client.bus.settings import NatsSettings
from ebbtide_client.errors import UsageError
from ebbtide_client.rules import values
from ebbtide_client.rules.variables import variable

_CREDS = re.compile(
    r"BEGIN NATS USER JWT-+\s+([\w-]+\.[\w-]+\.[\w-]+)\s.*BEGIN USER NKEY SEED-+\s+(SU[A-Z2-7]{56})\b",
    re.DOTALL,
)


class _Claims(msgspec.Struct):
    """Who a NATS user's token says that the user is."""

    sub: str
    name: str = ""


@dataclass(frozen=True, slots=True, repr=False)
class SignIn:
    """Whom to trust, and at most one way to sign in."""

    tls: ssl.SSLContext | None
    user: str | None
    password: str | None
    token: str | None
    creds: RawCredentials | None


def sign_in(settings: NatsSettings) -> SignIn:
    """Raises UsageError, which names a variable and never repeats a value."""
    tls = _tls(settings)
    password = _secret("nats_password", settings.nats_password, settings.nats_password_file)
    token = _secret("nats_token", settings.nats_token, settings.nats_token_file)
    if bool(settings.nats_user) != bool(password):
        raise UsageError(
            f"{variable('nats_user')} and {variable('nats_password')} (or its _FILE) go together"
        )
    ways = {
        f"the credentials in {variable('nats_url')}": "@" in settings.nats_url,
        variable("nats_user"): settings.nats_user,
        variable("nats_token"): token,
        variable("nats_creds_file"): settings.nats_creds_file,
    }
    if len(given := [name for name, value in ways.items() if value]) > 1:
        raise UsageError(f"{' and '.join(given)} each sign in to NATS: keep one")
    creds = RawCredentials(_creds(settings.nats_creds_file)[1]) if settings.nats_creds_file else None
    return SignIn(tls, settings.nats_user, password, token, creds)


def inbox_prefix(settings: NatsSettings) -> str:
    """Replies carry events, so each user has inboxes that the server can keep from the others."""
    address = urlsplit(settings.nats_url.split(",")[0])
    # Without a password, what stands before the `@` is a token, and must not appear in a subject.
    user = settings.nats_user or (address.username if address.password else None)
    if settings.nats_creds_file:
        user = _creds(settings.nats_creds_file)[0]
    return "_INBOX." + re.sub(r"[^A-Za-z0-9_-]", "_", user) if user else "_INBOX"


def _secret(name: str, value: str | None, file: Path | None) -> str | None:
    if file is None:
        return value
    if value is not None:
        raise UsageError(f"set {variable(name)} or {variable(name)}_FILE, not both")
    try:
        return values.token(_read(f"{name}_file", file).strip())
    except ValueError as error:
        raise UsageError(f"what {variable(name)}_FILE holds {error}") from None


def _read(name: str, file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError as error:
        raise UsageError(f"{variable(name)} can't be read: {error.strerror}") from None


def _creds(file: Path) -> tuple[str, str]:
    """Return the user's name, and the file in the one layout that nats-py reads without fail."""
    found = _CREDS.search(_read("nats_creds_file", file))
    try:
        if found is None:
            raise ValueError
        jwt, seed = found.groups()
        claims = msgspec.json.decode(base64.urlsafe_b64decode(jwt.split(".")[1] + "=="), type=_Claims)
        if nkeys.from_seed(bytearray(seed.encode())).public_key.decode() != claims.sub:
            raise ValueError
    except (ValueError, msgspec.DecodeError, nkeys.NkeysError):
        raise UsageError(f"{variable('nats_creds_file')} must hold a user's JWT and its seed") from None
    return claims.name, f"-----BEGIN NATS USER JWT-----\n{jwt}\n-----BEGIN USER NKEY SEED-----\n{seed}\n"


def _tls(settings: NatsSettings) -> ssl.SSLContext | None:
    authority, certificate, key = settings.nats_ca_file, settings.nats_cert_file, settings.nats_key_file
    if key and not certificate:
        raise UsageError(f"{variable('nats_key_file')} needs {variable('nats_cert_file')}")
    if not authority and not certificate:
        return None
    try:
        context = ssl.create_default_context(cafile=authority)
    except OSError:
        raise UsageError(f"{variable('nats_ca_file')} must be a readable PEM certificate") from None
    if certificate:
        try:
            # With no password at all, OpenSSL would prompt for one on the terminal.
            context.load_cert_chain(certificate, key, password="")
        except OSError:
            raise UsageError(
                f"{variable('nats_cert_file')} and {variable('nats_key_file')} must be a readable "
                "PEM certificate and its unencrypted key"
            ) from None
    return context
