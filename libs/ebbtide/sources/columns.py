"""Which column holds which field of an event, and the event that a row then makes."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches

import msgspec

from ebbtide.domain.errors import UsageError
from ebbtide.domain.events import Event, InvalidEvent, parse_event
from ebbtide.sources.options import COLUMN_OPTIONS, ImportOptions
from ebbtide.sources.timestamps import TimeReader

USUAL_NAMES: dict[str, tuple[str, ...]] = {field: (field,) for field in COLUMN_OPTIONS}
"""The columns that are taken for a field when no option names one, best first."""


def folded(name: str) -> str:
    """`Case ID`, `case_id` and `CASEID` are one name."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return "".join(filter(str.isalnum, plain)) or plain.strip()


def sought_names(options: ImportOptions) -> set[str]:
    """The folded names by which a header can be told from the rows around it."""
    names = list(options.label_columns)
    for field, usual in USUAL_NAMES.items():
        names += [options.columns[field]] if field in options.columns else usual
    return set(map(folded, names))


class Columns:
    def __init__(
        self,
        source: str,
        names: Sequence[str],
        options: ImportOptions,
        values_of: Callable[[str], Iterable[str]],
    ) -> None:
        self._source = source
        self._names = names
        self._execution_id = options.execution_id
        self._fields: dict[str, str] = {}
        for field, option in COLUMN_OPTIONS.items():
            if field in options.columns:
                self._fields[field] = self._named(options.columns[field], option)
            elif usual := [name for wanted in USUAL_NAMES[field] for name in self._matching(wanted)]:
                self._fields[field] = usual[0]
        self._labels = {label: self._named(label, "--label-column") for label in options.label_columns}
        self._required = ["event_type"] if options.execution_id else ["execution_id", "event_type"]
        if missing := [COLUMN_OPTIONS[field] for field in self._required if field not in self._fields]:
            raise UsageError(f"{source} needs {' and '.join(missing)}; {self._choices()}")
        self._times = TimeReader(options, lambda: values_of(self._fields["time"]))

    @property
    def chosen(self) -> dict[str, str]:
        return self._fields | {f"labels.{label}": name for label, name in self._labels.items()}

    def event(self, cell: Callable[[str], str], body: bytes) -> Event:
        """Make the event of a row, whose text in a column `cell` gives. Raises InvalidEvent."""
        values = {field: value for field, name in self._fields.items() if (value := cell(name).strip())}
        for field in self._required:
            if field not in values:
                raise InvalidEvent(self._fields[field], f"is empty, and it is the row's {field}")
        if time := values.get("time"):
            try:
                values["time"] = self._times.read(time)
            except ValueError as error:
                raise InvalidEvent(self._fields["time"], f"holds {time!r:.60}, which {error}") from None
        labels = {label: value for label, name in self._labels.items() if (value := cell(name).strip())}
        sent = {"execution_id": self._execution_id, **values, "labels": labels or None}
        return parse_event(msgspec.json.encode({**sent, "body": msgspec.Raw(body)}))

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
