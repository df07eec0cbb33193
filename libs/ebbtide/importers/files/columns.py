"""Which column holds which field of an event, and the event that a row then makes."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from itertools import repeat
from typing import Any

import msgspec

from ebbtide.domain.errors import UsageError
from ebbtide.domain.events import Event, InvalidEvent, parse_event, parse_events
from ebbtide.importers.files.options import COLUMN_OPTIONS, ImportOptions, readings
from ebbtide.importers.files.paths import Fields, text_at
from ebbtide.importers.files.timestamps import TimeReader, is_clock, means_no_time

Names = Mapping[str, Sequence[str]]

USUAL_NAMES: Names = {
    "execution_id": (
        *("execution_id", "case:concept:name", "case id", "case", "case key", "run id", "workflow run id"),
        *("dag run id", "flow run id", "process instance id", "proc inst id", "instance id", "execution"),
        *("execution arn", "exec id", "run", "trace id", "correlation id", "job id", "ticket id"),
    ),
    "event_type": (
        *("event_type", "concept:name", "activity", "activity name", "activity id", "act name"),
        *("event name", "event", "type", "action", "step", "step name", "task", "task name"),
    ),
    "time": (
        *("time", "time:timestamp", "timestamp", "event time", "event timestamp", "occurred at"),
        *("complete timestamp", "created at", "datetime", "ts", "event date", "end timestamp", "end time"),
        *("start timestamp", "start time", "date"),
    ),
    "event_id": ("event_id",),
    "workflow": ("workflow", "workflow name", "workflow type", "dag id", "process name", "pipeline"),
    "parent_id": ("parent_id", "parent execution id", "parent run id"),
}
"""The columns that are taken for a field when no option names one, best first."""

_ONE_EXECUTION = " (or --execution-id, if it is all one execution)"
_IF_EMPTY = {
    "execution_id": "see --execution-column and --execution-id",
    "event_type": "name a type for such rows with --default-type",
}


def folded(name: str) -> str:
    """`Case ID`, `case_id` and `CASEID` are one name."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return "".join(filter(str.isalnum, plain)) or plain.strip()


def names_for(field: str, options: ImportOptions) -> set[str]:
    names = readings(options.columns[field]) if field in options.columns else USUAL_NAMES[field]
    return set(map(folded, names))


def sought_names(options: ImportOptions) -> set[str]:
    """The folded names by which a header can be told from the rows around it."""
    return set(map(folded, options.label_columns)).union(
        *(names_for(field, options) for field in USUAL_NAMES)
    )


class Columns:
    """The columns of one source, matched to the fields of an event."""

    def __init__(
        self,
        source: str,
        names: Sequence[str],
        options: ImportOptions,
        usual_names: Names,
        values_of: Callable[[str], Iterable[str]] | None,
    ) -> None:
        self._source = source
        self._names = names
        self._execution_id = options.execution_id
        self._default_type = options.default_type
        self._fields: dict[str, str] = {}
        self._joined: dict[str, list[str]] = {}
        """The fields that are made of several columns."""
        for field, option in COLUMN_OPTIONS.items():
            if parts := self._parts(options.columns.get(field, ""), option):
                self._joined[field] = parts
            elif field in options.columns:
                self._fields[field] = self._named(options.columns[field], option)
            elif usual := self._usual(usual_names.get(field, ()), options):
                self._fields[field] = usual
        self._labels = {label: self._named(label, "--label-column") for label in options.label_columns}
        self._required = ["event_type"] if options.execution_id else ["execution_id", "event_type"]
        if missing := [COLUMN_OPTIONS[field] for field in self._required if field not in self.chosen]:
            whole = "" if options.execution_id or "execution_id" in self.chosen else _ONE_EXECUTION
            raise UsageError(f"{source} needs {' and '.join(missing)}{whole}; {self._choices()}")
        if len(self._joined.get("time", ())) > 2:
            raise UsageError("--time-column takes one column, or two as DATE+CLOCK")
        if values_of and "time" in self._fields:
            self._join_date_to_clock(values_of, options)
        dates = self._joined["time"][0] if "time" in self._joined else self._fields.get("time", "")
        self._times = TimeReader(options, (lambda: values_of(dates)) if values_of else None)

    @property
    def chosen(self) -> dict[str, str]:
        fields = self._fields | {field: "+".join(names) for field, names in self._joined.items()}
        in_order = {field: fields[field] for field in COLUMN_OPTIONS if field in fields}
        return in_order | {f"labels.{label}": name for label, name in self._labels.items()}

    def event(
        self, row: Fields, body: bytes, workflow_of: Callable[[str], str | None] = lambda event_type: None
    ) -> Event:
        """Raises InvalidEvent. `workflow_of` serves where no column holds the workflow."""
        values = _filled(row, self._fields)
        for field, names in self._joined.items():
            cells = [text_at(row, name).strip() for name in names]
            if field == "time":
                if not all(map(means_no_time, cells)):
                    values[field] = self._times.read_field("+".join(names), *cells)
            elif all(cells):
                values[field] = "/".join(cell.replace("%", "%25").replace("/", "%2F") for cell in cells)
        if self._default_type:
            values.setdefault("event_type", self._default_type)
        for field in self._required:
            if field not in values:
                names = self._joined.get(field) or [self._fields[field]]
                empty = next(name for name in names if not text_at(row, name).strip())
                raise InvalidEvent(empty, f"is empty, and it is the row's {field}; {_IF_EMPTY[field]}")
        if "time" in self._fields and not means_no_time(time := values.pop("time", "")):
            values["time"] = self._times.read_field(self._fields["time"], time)
        sent = {
            "execution_id": self._execution_id,
            "workflow": workflow_of(values["event_type"]),
            **values,
            "labels": (self._labels and _filled(row, self._labels)) or None,
            "body": msgspec.Raw(body),
        }
        return parse_event(msgspec.json.encode(sent))

    def events(
        self, cells: Mapping[str, Sequence[str | int | None]], bodies: list[bytes]
    ) -> list[Event] | None:
        """Return what `event` would for each row, given by column; or None, and then only it can say why."""
        if self._joined:
            return None
        values = {field: _texts(cells[name]) for field, name in self._fields.items()}
        if any(None in values[field] for field in self._required):
            return None
        try:
            values["time"] = [
                time and self._times.read(time) for time in values.get("time", [None] * len(bodies))
            ]
        except ValueError:
            return None
        pairs = (
            zip(self._labels, row, strict=True)
            for row in zip(*map(_texts, map(cells.__getitem__, self._labels.values())), strict=True)
        )
        by_field: dict[str, Iterable[Any]] = {
            "execution_id": repeat(self._execution_id),
            **values,
            "labels": ({k: v for k, v in row if v} or None for row in pairs)
            if self._labels
            else repeat(None),
            "body": map(msgspec.Raw, bodies),
        }
        drafts = map(Event, *(by_field.get(field, repeat(None)) for field in Event.__struct_fields__))
        return parse_events(list(map(msgspec.json.encode, drafts)))

    def _parts(self, wanted: str, option: str) -> list[str]:
        """Return the columns that `a+b` joins, or none if it names one column."""
        parts = readings(wanted)[1:]
        is_one = wanted in self._names and "." not in wanted
        if not parts or is_one or (self._matching(wanted) and not all(map(self._matching, parts))):
            return []
        return [self._named(part, option) for part in parts]

    def _join_date_to_clock(self, values_of: Callable[[str], Iterable[str]], options: ImportOptions) -> None:
        """A time column that holds only clock times takes its dates from the column named like it."""
        clock = self._fields["time"]
        wanted = (folded(clock).replace("time", "date"), "date", "event date")
        date = next((name for each in wanted for name in self._matching(each) if name != clock), None)
        if date and is_clock(next(filter(None, map(str.strip, values_of(clock))), ""), options.time_format):
            self._joined["time"] = [date, self._fields.pop("time")]

    def _usual(self, names: Sequence[str], options: ImportOptions) -> str | None:
        """A column that an option names as the execution or the type is not taken for more."""
        taken = {folded(options.columns.get(field, "")) for field in ("execution_id", "event_type")}
        found = (name for wanted in names if folded(wanted) not in taken for name in self._matching(wanted))
        return next(found, None)

    def _matching(self, wanted: str) -> list[str]:
        if wanted in self._names:
            return [wanted]
        return [name for name in self._names if folded(name) == folded(wanted)]

    def _named(self, wanted: str, option: str) -> str:
        matches = self._matching(wanted)
        if len(matches) > 1:
            raise UsageError(
                f"{self._source}: {option} {wanted!r} could be any of {matches}; spell it exactly"
            )
        if not matches:
            near = get_close_matches(wanted, self._names, n=1)
            advice = f"did you mean {near[0]!r}?" if near else self._choices()
            raise UsageError(f"{self._source} has no column {wanted!r} for {option}; {advice}")
        return matches[0]

    def _choices(self) -> str:
        return f"its columns are {', '.join(map(repr, self._names)):.600}"


def _filled(row: Fields, columns: Mapping[str, str]) -> dict[str, str]:
    filled = {}
    for key, name in columns.items():
        found = row.get(name)
        # Most cells are text already, and this runs for every row.
        if value := (found if type(found) is str else text_at(row, name)).strip():
            filled[key] = value
    return filled


def _texts(cells: Sequence[str | int | None]) -> list[str | None]:
    return [None if cell is None else str(cell).strip() or None for cell in cells]
