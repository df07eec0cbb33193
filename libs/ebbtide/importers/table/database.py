"""Short, read-only transactions on the user's database. No message from here holds a password."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ebbtide.domain.errors import EbbtideError, UsageError

Connection = psycopg.Connection[tuple[Any, ...]]
T = TypeVar("T")

# A row's JSON must never depend on who reads it, or a second reading would not be a repeat.
# SET takes no snapshot, so that a query may lock its table first.
_SESSION = (
    "SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; SET LOCAL IntervalStyle = 'postgres'; "
    "SET LOCAL extra_float_digits = 1; SET LOCAL bytea_output = 'hex'"
)
_LONGEST_WAIT_SECONDS = 5.0


class SourceError(EbbtideError):
    code = "source_unavailable"


class Database:
    def __init__(self, url: str, patience_seconds: float, on_wait: Callable[[str | None], None]) -> None:
        """`on_wait` hears why the database is being waited for, and None once it answers again."""
        try:
            self._parts = {name: str(value) for name, value in conninfo_to_dict(url).items()}
        except psycopg.Error:
            raise UsageError(
                "the PostgreSQL URL is malformed; percent-encode any special character"
            ) from None
        if "@" in self._parts.get("host", "") + self._parts.get("dbname", "") + self._parts.get("port", ""):
            raise UsageError(
                "the PostgreSQL URL has a stray @ or /; put the password in PGPASSWORD or ~/.pgpass"
            )
        port = f":{self._parts['port']}" if "port" in self._parts else ""
        self.name = f"postgresql://{self._parts.get('host', '')}{port}/{self._parts.get('dbname', '')}"
        self._patience_seconds = patience_seconds
        self._on_wait = on_wait
        self._connection: Connection | None = None
        self._has_answered = False

    def read(self, query: Callable[[Connection], T]) -> T:
        """Run a query in one snapshot, again and again while the server is away."""
        started, attempts = time.monotonic(), 0
        while True:
            try:
                connection = self._connected()
                with connection.transaction():
                    connection.execute(_SESSION)
                    result = query(connection)
            except psycopg.Error as error:
                cause = f"{self.name}: {self._scrubbed(error)}"
                passing = isinstance(error, psycopg.OperationalError)
                # A server that never answered is more likely a wrong address or password than a restart.
                if (
                    not (passing and self._has_answered)
                    or time.monotonic() - started > self._patience_seconds
                ):
                    raise SourceError(cause) from None
                self.close()
                self._on_wait(cause)
                time.sleep(min(0.1 * 2 ** min(attempts, 10), _LONGEST_WAIT_SECONDS))
                attempts += 1
            else:
                self._has_answered = True
                if attempts:
                    self._on_wait(None)
                return result

    def close(self) -> None:
        if self._connection is not None:
            with suppress(psycopg.Error):
                self._connection.close()
        self._connection = None

    def _connected(self) -> Connection:
        if self._connection is None:
            defaults = {
                "connect_timeout": "10",
                "application_name": "ebbtide import",
                "keepalives_idle": "30",
            }
            given: dict[str, Any] = defaults | self._parts | {"client_encoding": "UTF8"}
            self._connection = psycopg.connect(**given, prepare_threshold=None)
            self._connection.read_only = True
            self._connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        return self._connection

    def _scrubbed(self, error: psycopg.Error) -> str:
        text = " ".join(str(error).split())
        password = self._parts.get("password")
        return text.replace(password, "***") if password else text
