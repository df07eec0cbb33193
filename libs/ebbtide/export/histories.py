"""Writing whole histories, a record at a time."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from ebbtide.client.api import Api
from ebbtide.domain.errors import EbbtideError
from ebbtide.export.selection import Selection, Warn


class Encoding(Protocol):
    """A format in which records are exported."""

    heading: bytes

    def encode(self, record: bytes) -> bytes: ...

    def warnings(self) -> list[str]: ...


class Written(NamedTuple):
    """How much an export wrote."""

    executions: int
    events: int


def write_histories(
    api: Api, selection: Selection, encoding: Encoding, write: Callable[[bytes], object], warn: Warn
) -> Written:
    executions = events = 0
    write(encoding.heading)
    for execution_id in selection.ids:
        try:
            with api.history(execution_id) as history:
                for record in history.records:
                    write(encoding.encode(record))
                    events += 1
            executions += 1
        except EbbtideError as error:
            selection.pass_over(execution_id, error, warn)
    for warning in encoding.warnings():
        warn(warning)
    return Written(executions, events)
