"""The event that one row makes, whether it comes from a table, a CSV file or flat JSON."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from ebbtide.domain.events import Event
from ebbtide.importers.files import cloudevents, noetl
from ebbtide.importers.files.columns import USUAL_NAMES, Columns
from ebbtide.importers.files.endings import Endings
from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.parsed_file import BadRow, ParsedFile, Row
from ebbtide.importers.files.paths import Fields, fields_of

_NAMES = {"noetl": noetl.NAMES, "cloudevents": cloudevents.NAMES}
_NO_TIMES = "there is no --time-column, so the time of receipt stands in for each event's"


class RowMapper:
    """Turns the rows of one source into events."""

    def __init__(
        self,
        source: str,
        keys: Sequence[str],
        options: ImportOptions,
        values_of: Callable[[str], Iterable[str]] | None = None,
    ) -> None:
        """`values_of` gives a whole column, so that one row may settle another's 03/04/2024."""
        usual = _NAMES.get(options.format or "", USUAL_NAMES)
        self._columns = Columns(source, keys, options, usual, values_of)
        self._is_noetl = options.format == "noetl"
        self._endings = Endings(options.endings)
        self._workflow = options.workflow
        self.columns: dict[str, str] = self._columns.chosen

    def __call__(self, raw_json: bytes) -> Event:
        """Raises InvalidEvent or ValueError. Without an id column, `event_id` is None."""
        return self.event(fields_of(raw_json), raw_json)

    def event(self, row: Fields, body: bytes) -> Event:
        """The same, for a caller that has decoded the row already."""
        if self._is_noetl:
            event = self._columns.event(row, body, lambda event_type: noetl.workflow_of(event_type, row))
            event.outcome = noetl.OUTCOMES.get(event.event_type)
        else:
            event = self._columns.event(row, body)
        event.outcome = event.outcome or self._endings.outcome_of(event.event_type)
        event.workflow = event.workflow or self._workflow
        return event

    def events(
        self, cells: Mapping[str, Sequence[str | int | None]], bodies: list[bytes]
    ) -> list[Event] | None:
        """The same for many plain rows, given by column; None if any needs a closer look."""
        events = None if self._is_noetl else self._columns.events(cells, bodies)
        outcomes = {kind: self._endings.outcome_of(kind) for kind in {e.event_type for e in events or ()}}
        for event in events or ():
            event.outcome = event.outcome or outcomes[event.event_type]
            event.workflow = event.workflow or self._workflow
        return events

    def parsed(self, title: str, rows: Iterator[Row | BadRow]) -> ParsedFile:
        """Describe the file whose rows these are."""
        warnings = [] if "time" in self.columns else [_NO_TIMES]
        return ParsedFile(title, rows, self.columns, warnings, knows_endings=self._is_noetl)


def row_mapper(keys: Sequence[str], options: ImportOptions) -> RowMapper:
    """Return a mapper that takes each row on its own. Raises UsageError if a column is missing."""
    return RowMapper("the table", with_paths(keys, options), options)


def with_paths(keys: Sequence[str], options: ImportOptions) -> list[str]:
    """A table's columns, and the dotted paths into them that the options name."""
    paths = (name for name in options.named_columns if any(name.startswith(f"{key}.") for key in keys))
    return list(dict.fromkeys([*keys, *paths]))
