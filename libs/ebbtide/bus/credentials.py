"""A service's credentials for NATS, as FastStream takes them."""

from faststream.nats.security import NatsCredentials, NatsSecurity, NatsToken, NatsUserPassword

from ebbtide.config.settings import Settings
from ebbtide_client.bus import credentials
from ebbtide_client.bus.settings import nats_settings


def security_of(settings: Settings) -> NatsSecurity:
    """Raises UsageError, which names a variable and never repeats a value."""
    way = credentials.sign_in(nats_settings(dict(settings)))
    if way.user and way.password:
        return NatsUserPassword(way.user, way.password, ssl_context=way.tls)
    if way.token:
        return NatsToken(way.token, ssl_context=way.tls)
    if way.creds:
        return NatsCredentials(way.creds, ssl_context=way.tls)
    return NatsSecurity(ssl_context=way.tls)


def inbox_prefix(settings: Settings) -> str:
    return credentials.inbox_prefix(nats_settings(dict(settings)))
