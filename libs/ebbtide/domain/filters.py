"""The filters and orders that choose executions, read from text. Every route and command takes them here."""

import calendar
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from typing import Any

from ebbtide.domain.errors import UsageError
from ebbtide.domain.events import MAX_NAME_BYTES, OUTCOMES
from ebbtide.domain.summary import RUNNING
from ebbtide.domain.times import SECOND, normalise_time, parse_time

STATUSES = (RUNNING, *OUTCOMES)
SOURCES = ("hot", "archive")
SORTS = ("started", "ended", "duration")
GROUPINGS = ("workflow", "day")
PERIODS = ("hour", "day", "week", "month")
_MAX_REPEATS = 16
_MAX_NAMES = 100
_MAX_SECONDS = 10**12
_DATE = re.compile(r"(\d{4})(?:-(\d\d)(?:-(\d\d))?)?", re.ASCII)
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?", re.ASCII | re.IGNORECASE)


class InvalidDate(UsageError):
    """A parameter is not a date or a time."""

    code = "invalid_date"


@dataclass(frozen=True, slots=True, kw_only=True)
class Filters:
    """Which executions are wanted. All must hold. Instants and durations are microseconds, and included."""

    id_prefix: str | None = None
    workflow: str | None = None
    workflow_like: str | None = None
    kind: str | None = None
    statuses: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    parent_id: str | None = None
    source: str | None = None
    held: bool | None = None
    started_from: int | None = None
    started_to: int | None = None
    ended_from: int | None = None
    ended_to: int | None = None
    shortest: int | None = None
    longest: int | None = None
    versions: bool = True
    """Whether the versions of jobs and datasets, which are not runs, may match."""
    id_words: tuple[str, ...] = ()
    workflow_words: tuple[str, ...] = ()
    """The id, or the workflow's name, holds these in this order, in any letter case."""


@dataclass(frozen=True, slots=True)
class Order:
    """The order of a listing."""

    by: str = "started"
    ascending: bool = False


@dataclass(frozen=True, slots=True)
class Search:
    """What a caller asked for."""

    filters: Filters
    order: Order
    groupings: tuple[str, ...]
    warnings: list[str]
    """What was passed over. Whatever destroys should take any of these as a refusal."""
    text: str | None = None
    period: str | None = None


@dataclass(frozen=True, slots=True)
class Parameter:
    """One filter or order, by its name in a URL. With dashes, that is its flag."""

    name: str
    field: str
    read: Callable[[str], Any]
    metavar: str
    help: str
    repeats: bool = False
    lenient: bool = False
    """Release 0.1.0 took it empty, doubled or reversed, so that is a warning and not a refusal."""


def _text(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character")
    if re.search("[\ud800-\udfff]", text):
        raise ValueError("is not valid Unicode")
    return text


def _pattern(text: str) -> str:
    if len(text) > 2 * MAX_NAME_BYTES:
        raise ValueError(f"is longer than {2 * MAX_NAME_BYTES:,} characters")
    return _text(text)


def _label(text: str) -> list[str]:
    if ":" not in text:
        raise ValueError("must be written key:value")
    return [_text(text)]


def _one_of(*choices: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if (word := text.strip().lower()) not in choices:
            raise ValueError(f"must be {', '.join(choices[:-1])} or {choices[-1]}")
        return word

    return read


def _some_of(*choices: str) -> Callable[[str], list[str]]:
    return lambda text: list(map(_one_of(*choices), text.split(",")))


def _flag(text: str) -> bool:
    return _one_of("true", "false")({"1": "true", "0": "false"}.get(text, text)) == "true"


def _ascending(text: str) -> bool:
    return _one_of("desc", "asc")(text) == "asc"


def _seconds(text: str) -> int:
    if not _NUMBER.fullmatch(text.strip()) or (seconds := Decimal(text)) > _MAX_SECONDS:
        raise ValueError(f"must be a number of seconds from 0 to {_MAX_SECONDS:,}")
    return round(seconds * SECOND)


def _first_instant(text: str) -> int:
    return _span(text)[0]


def _last_instant(text: str) -> int:
    return _span(text)[1]


def _span(text: str) -> tuple[int, int]:
    """The first and the last instant of a year, a month, a day or a time."""
    text = text.strip()
    try:
        if not (date := _DATE.fullmatch(text)):
            # An offset's `+` that was not percent-encoded arrives as a space.
            instant = parse_time(normalise_time(re.sub(r" (\d\d:\d\d)$", r"+\1", text)))
            return instant, instant
        year, month, day = date.groups()
        last_day = day or calendar.monthrange(int(year), int(month or 12))[1]
        return (
            parse_time(f"{year}-{month or '01'}-{day or '01'}T00:00:00Z"),
            parse_time(f"{year}-{month or '12'}-{last_day}T23:59:59.999999Z"),
        )
    except ValueError:
        raise InvalidDate(
            "must be a year, month or day that exists, or a time with a zone, "
            "such as 2024, 2024-03, 2024-03-04 or 2024-03-04T12:00:00Z"
        ) from None


_DATES = "this year, month, day or RFC 3339 time"
FILTERS = (
    Parameter("id_prefix", "id_prefix", _text, "TEXT", "Only those whose id begins so."),
    Parameter("workflow", "workflow", _text, "NAME", "Only executions of this workflow.", lenient=True),
    Parameter(
        "workflow_like", "workflow_like", _pattern, "PATTERN", "Only workflows like this; * is any text."
    ),
    Parameter("kind", "kind", _text, "KIND", "Only those of this kind."),
    Parameter(
        "status",
        "statuses",
        _some_of(*STATUSES),
        "STATUS",
        f"Any of {', '.join(STATUSES)}. Repeat it, or use commas.",
        repeats=True,
        lenient=True,
    ),
    Parameter(
        "label",
        "labels",
        _label,
        "KEY:VALUE",
        "Only those with this label. If it is repeated, all must match.",
        repeats=True,
        lenient=True,
    ),
    Parameter("parent_id", "parent_id", _text, "ID", "Only those that this one started.", lenient=True),
    Parameter("source", "source", _one_of(*SOURCES), "hot|archive", "Only those read there.", lenient=True),
    Parameter("held", "held", _flag, "[true|false]", "Only those under a hold; if false, the others."),
    Parameter("from", "started_from", _first_instant, "TIME", f"Started in or after {_DATES}.", lenient=True),
    Parameter("to", "started_to", _last_instant, "TIME", f"Started in or before {_DATES}.", lenient=True),
    Parameter("ended_from", "ended_from", _first_instant, "TIME", f"Ended in or after {_DATES}."),
    Parameter("ended_to", "ended_to", _last_instant, "TIME", f"Ended in or before {_DATES}."),
    Parameter("min_seconds", "shortest", _seconds, "SECONDS", "Ended, and took at least this long."),
    Parameter("max_seconds", "longest", _seconds, "SECONDS", "Ended, and took at most this long."),
)
ORDERS = (
    Parameter("sort", "by", _one_of(*SORTS), "|".join(SORTS), "What to sort by; the start by default."),
    Parameter("order", "ascending", _ascending, "desc|asc", "The greatest comes first, unless this is asc."),
)
GROUPING = Parameter(
    "by",
    "groupings",
    _some_of(*GROUPINGS),
    "|".join(GROUPINGS),
    "Group only so; by default both ways.",
    repeats=True,
)
PERIOD = Parameter("period", "period", _one_of(*PERIODS), "|".join(PERIODS), "Also group by these periods.")
VERSIONS = Parameter(
    "versions", "versions", _flag, "[true|false]", "If false, no version of a job or dataset."
)
FREE_TEXT = Parameter(
    "q", "text", _pattern, "TEXT", "Part of an id or of a workflow's name, or key:value.", lenient=True
)
_RANGES = (("from", "to"), ("ended_from", "ended_to"), ("min_seconds", "max_seconds"))
_ALSO_CALLED = {
    "id_prefix": ("id", "execution_id"),
    "from": ("started_from", "started_after", "start_from", "start_time", "start", "since"),
    "to": ("started_to", "started_before", "start_to", "until"),
    "ended_from": ("ended_after", "completed_from", "completed_after", "closed_after"),
    "ended_to": ("ended_before", "completed_to", "completed_before", "closed_before"),
    "status": ("state",),
    "min_seconds": ("min_duration",),
    "max_seconds": ("max_duration",),
}
"""By spelling alone, `ended_before` would be taken for `ended_from`, which chooses the opposite."""
_OTHER_WORDS = {word: name for name, words in _ALSO_CALLED.items() for word in words}


def read_search(
    given: Iterable[tuple[str, str]],
    parameters: Collection[Parameter] = (*FILTERS, *ORDERS),
    *,
    others: Collection[str] = (),
    spell: Callable[[str], str] = "`{}`".format,
) -> Search:
    """Raises UsageError. `others` are names that the caller reads itself; `spell` words a name for a user."""
    texts: dict[str, list[str]] = defaultdict(list)
    for name, text in given:
        texts[name].append(text)
    if len(texts) > _MAX_NAMES:
        raise UsageError(f"a search takes at most {_MAX_NAMES} different parameters")
    known = {each.name: each for each in parameters}
    warnings = [_unknown(name, [*known, *others]) for name in texts if name not in (*known, *others)]

    def doubt(name: str, fault: str, remedy: str) -> None:
        if not known[name].lenient:
            raise UsageError(f"{spell(name)} {fault}")
        warnings.append(f"{spell(name)} {fault}, so {remedy}")

    values: dict[str, Any] = {}
    for name, parameter in known.items():
        if "" in texts[name]:
            doubt(name, "is empty", "it filters nothing")
        read = [_read(parameter, text, spell(name)) for text in texts[name] if text]
        if len(read) > _MAX_REPEATS:
            raise UsageError(f"{spell(name)} may be given at most {_MAX_REPEATS} times")
        if read and not parameter.repeats and len(set(read)) > 1:
            doubt(name, "is given more than once", "only the last counts")
        if read:
            several = parameter.repeats
            values[name] = tuple(dict.fromkeys(one for some in read for one in some)) if several else read[-1]
    for low, high in _RANGES:
        if low in values and high in values and values[low] > values[high]:
            doubt(low, f"is beyond {spell(high)}", "nothing can match")
    filters, order = (
        {each.field: values[each.name] for each in some if each.name in values}
        for some in ((*FILTERS, VERSIONS), ORDERS)
    )
    groupings, free_text, period = (values.get(each.name) for each in (GROUPING, FREE_TEXT, PERIOD))
    return Search(Filters(**filters), Order(**order), groupings or GROUPINGS, warnings, free_text, period)


def as_pairs(values: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return what `read_search` takes. A list or tuple repeats its name, and None is left out."""
    return [
        (name, str(each))
        for name, value in values.items()
        for each in (value if isinstance(value, list | tuple) else [value])
        if each is not None
    ]


def _read(parameter: Parameter, text: str, spelt: str) -> Any:
    try:
        return parameter.read(text)
    except (ValueError, InvalidDate) as error:
        kind = InvalidDate if isinstance(error, InvalidDate) else UsageError
        raise kind(f"{spelt} {error}: got {text[:40]!r}") from None


def _unknown(name: str, known: list[str]) -> str:
    """A mistyped filter would choose everything. Any other name may be an old caller's own, and harmless."""
    plain = name[:40].strip().lower().replace("-", "_")
    close = get_close_matches(plain, [*known, *_OTHER_WORDS], n=1, cutoff=0.72)
    # In a name as short as `to`, two swapped letters leave nothing alike.
    if close := close or [each for each in known if sorted(each) == sorted(plain)]:
        meant = _OTHER_WORDS.get(close[0], close[0])
        raise UsageError(f"there is no parameter {name[:40]!r}; did you mean `{meant}`?")
    return f"there is no parameter {name[:40]!r}, so it was ignored"
