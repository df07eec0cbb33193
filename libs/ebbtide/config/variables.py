"""What the client shares with the settings. Kept apart, so that the client need not load pydantic."""

PREFIX = "EBBTIDE_"
DEFAULT_API_URL = "http://127.0.0.1:8420"
DEFAULT_INGEST_URL = "http://127.0.0.1:8421"


def variable(name: str) -> str:
    """The environment variable of a setting."""
    return PREFIX + name.upper()
