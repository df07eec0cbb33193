"""The names and defaults of the variables that a client and the services both read."""

PREFIX = "EBBTIDE_"
DEFAULT_API_URL = "http://127.0.0.1:8420"
DEFAULT_INGEST_URL = "http://127.0.0.1:8421"
DEFAULT_NATS_URL = "nats://127.0.0.1:8422"
DEFAULT_LOG = "ebbtide"


def variable(name: str) -> str:
    """The environment variable of a setting."""
    return PREFIX + name.upper()
