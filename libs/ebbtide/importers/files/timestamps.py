"""The ways in which people and spreadsheets spell a time."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dateutil import parser, tz

from ebbtide.domain.events import InvalidEvent
from ebbtide.domain.times import normalise_time
from ebbtide.importers.files.options import DateOrder, ImportOptions

EPOCH_UNITS = {"epoch-seconds": 0, "epoch-millis": 3, "epoch-micros": 6, "epoch-nanos": 9}
SPREADSHEET = "spreadsheet"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_EPOCH = datetime.fromisoformat("1899-12-30")
_PLAIN = re.compile(
    r"(\d{4}-\d\d-\d\d[ T](?:[01]\d|2[0-3]):\d\d:\d\d)(?:\.(\d{1,18}))?(Z|\+00:00)?", re.ASCII
)
_NUMBER = re.compile(r"-?\d+(\.\d+)?", re.ASCII)
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{6})?", re.ASCII)
_YEAR_LAST = re.compile(r"(?<![\d:])(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)", re.ASCII)
_YEAR_FIRST = re.compile(r"(?<!\d)(\d{4})([./-]) ?(\d\d?)\2 ?(\d\d?)(?!\d)", re.ASCII)
_FRACTION = re.compile(r"(?<=\d:\d\d:\d\d)[.,](\d+)", re.ASCII)
_NAMED_OFFSET = re.compile(r"(?:GMT|UTC) ?(?=[+-]\d)")
_CLOCK = re.compile(
    r"\d\d?(:\d\d(:\d\d([.,]\d+)?)?|(?= ?[ap]))( ?[ap]\.?m\.?)? ?(Z|UTC|[+-][\d:]{2,5})?", re.I
)
_MIDNIGHT = re.compile(r"[T ]00:00(:00(\.0+)?)?$")
_NO_TIME = re.compile(r"|null|nat|\\N|0000-00-00([T ]00:00:00(\.0+)?)?", re.I)
_ZONE_SUFFIX = re.compile(r"(.*\d:\d\d[^\[]*)\[!?([\w/+:-]+)\](?:\[[a-z_][\w-]*=[\w-]+\])*", re.ASCII)
_LEAP_YEAR_DEFAULTS = [datetime.fromisoformat(day) for day in ("2000-01-01", "2004-03-03")]


class _AbbreviatedZone(Exception):
    """A time whose zone is an abbreviation. CST and IST each name several zones."""


def means_no_time(text: str) -> bool:
    """Whether it is blank, or what databases and data frames write for a missing time."""
    return _NO_TIME.fullmatch(text) is not None


def is_clock(text: str, time_format: str | None) -> bool:
    """Whether it is a time of day alone."""
    return _is_clock_pattern(time_format) or _CLOCK.fullmatch(text) is not None


def _is_clock_pattern(time_format: str | None) -> bool:
    directives = _directives(time_format or "")
    return bool(directives) and directives <= set("HIMSfpzZXTR%")


def _directives(pattern: str) -> set[str]:
    return set(re.findall("%(.)", pattern))


class TimeReader:
    """Reads one column's times. `column` gives all its values afresh, to settle 03/04/2024.

    Without it, no value has any bearing on how another is read. `advice` takes the place of any that
    names an option, for a caller who can give none.
    """

    def __init__(
        self, options: ImportOptions, column: Callable[[], Iterable[str]] | None = None, advice: str = ""
    ) -> None:
        self._advice = advice
        self._zone = options.timezone
        self._zone_is_utc = options.timezone.utcoffset(None) == timedelta(0)
        self._clock_format = options.time_format if _is_clock_pattern(options.time_format) else None
        self._format = None if self._clock_format else options.time_format
        self._stated_order = options.date_order
        self._order = options.date_order
        self._column = column
        self._searched = False

    def read_field(self, name: str, text: str, clock: str | None = None) -> str:
        """With `clock`, `text` is the date. Raises InvalidEvent."""
        try:
            return self.read(text) if clock is None else self._read(self._joined(text, clock))
        except ValueError as error:
            problem = f"{str(error).partition('; ')[0]}; {self._advice}" if self._advice else error
            shown = text if clock is None else f"{text} {clock}"
            raise InvalidEvent(name, f"holds {shown!r:.80}, which {problem}") from None

    def read(self, text: str) -> str:
        """Return RFC 3339 in UTC. Raises ValueError, whose text follows the value in a sentence."""
        if self._clock_format:
            raise ValueError(
                f"has no date in --time-format {self._clock_format!r}; "
                "add one to the pattern, or name two columns with --time-column DATE+CLOCK"
            )
        return self._read(text)

    def _joined(self, date: str, clock: str) -> str:
        if not clock:
            return date
        if self._format == SPREADSHEET:
            days = [number.replace(",", ".") for number in (date, clock)]
            return str(sum(map(Decimal, days))) if all(map(_NUMBER.fullmatch, days)) else f"{date} {clock}"
        if self._format:
            return f"{date} {clock}"
        if self._clock_format:
            clock = self._parsed(clock, self._clock_format).timetz().isoformat()
        elif not _CLOCK.fullmatch(clock):
            raise ValueError("has no clock time such as 17:05; describe it with --time-format")
        return f"{_MIDNIGHT.sub('', date)} {clock}"

    def _read(self, text: str) -> str:
        try:
            if not self._format and (plain := _PLAIN.fullmatch(text)):
                try:
                    moment = datetime.fromisoformat(plain[1])
                    if plain[3] or self._zone_is_utc:
                        return f"{text[:10]}T{text[11 : plain.end(2) if plain[2] else 19]}Z"
                    return self._in_utc(moment, plain[2] or "")
                except ValueError:
                    pass
            if self._format in EPOCH_UNITS or self._format == SPREADSHEET:
                return self._number(text.replace(",", "."))
            if self._format:
                return self._patterned(text, self._format)
            if _COMPACT.fullmatch(text):
                return self._spelt(f"{text[:8]}T{text[8:] or '00'}")
            if _NUMBER.fullmatch(number := text.replace(",", ".")):
                return self._number(number)
            with suppress(ValueError):
                return normalise_time(text)
            if text.endswith("]") and len(text) < 200 and (suffixed := _ZONE_SUFFIX.fullmatch(text)):
                return self._in_named_zone(suffixed[1].strip(), suffixed[2])
            return self._spelt(text)
        except ArithmeticError:
            raise ValueError("is outside the years 1 to 9999") from None

    def _in_named_zone(self, text: str, name: str) -> str:
        """RFC 9557's `[Europe/Paris]`. It settles the instant only where the time has no offset."""
        try:
            zone = ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"names the unknown zone {name!r}") from None
        return TimeReader(ImportOptions(timezone=zone, date_order=self._stated_order)).read(text)

    def _patterned(self, text: str, pattern: str) -> str:
        if not _directives(pattern) & set("YyGcxFD"):
            raise ValueError(f"has no year in --time-format {pattern!r}; add one to the file and the pattern")
        return self._in_utc(self._parsed(text, pattern))

    def _parsed(self, text: str, pattern: str) -> datetime:
        try:
            return datetime.strptime(text, pattern)  # noqa: DTZ007
        except (ValueError, re.error):
            raise ValueError(f"does not match --time-format {pattern!r}") from None

    def _number(self, text: str) -> str:
        if not _NUMBER.fullmatch(text):
            raise ValueError(f"is not a number, which --time-format {self._format} needs")
        value = Decimal(text)
        if self._format == SPREADSHEET:
            # A serial number is a rounded fraction of a day; finer digits would be noise.
            return self._in_utc(_SPREADSHEET_EPOCH + timedelta(seconds=round(value * 86_400)))
        power = EPOCH_UNITS[self._format] if self._format else _epoch_power(value)
        seconds, nanoseconds = divmod(int(value.scaleb(9 - power)), 10**9)
        return self._in_utc(_EPOCH + timedelta(seconds=seconds), f"{nanoseconds:09}".rstrip("0"))

    def _spelt(self, text: str) -> str:
        # Set aside, since a datetime keeps only six of its digits.
        fraction = ""
        if match := _FRACTION.search(text):
            fraction, text = match[1][:18], text[: match.start()] + text[match.end() :]
        with suppress(ValueError):
            return self._in_utc(datetime.fromisoformat(text), fraction)
        if match := _YEAR_FIRST.search(text):
            date = (int(match[1]), int(match[3]), int(match[4]))
        elif match := _YEAR_LAST.search(text):
            date = self._ordered(match)
        else:
            return self._in_utc(self._worded(text), fraction)
        try:
            day = datetime(*date).date()  # noqa: DTZ001
        except ValueError:
            reading = f" when read {self._order}" if match.re is _YEAR_LAST else ""
            raise ValueError(f"is not a possible date{reading}") from None
        text = f"{text[: match.start()]}{day}{text[match.end() :]}"
        with suppress(ValueError):
            return self._in_utc(datetime.fromisoformat(text), fraction)
        return self._in_utc(self._worded(text), fraction)

    def _ordered(self, match: re.Match[str]) -> tuple[int, int, int]:
        first, second, last = int(match[1]), int(match[3]), int(match[4])
        if len(match[4]) == 2 and not self._stated_order:
            raise ValueError("has a two-digit year; give --date-order day-first, month-first or year-first")
        if not self._stated_order and not self._searched:
            self._searched = self._column is not None
            values = self._column() if self._column else [match[0]]
            self._order = _proven_order(values) or ("day-first" if match[2] == "." else None)
        if not self._order and first != second:
            raise ValueError("could be either of two dates; give --date-order day-first or month-first")
        if self._order == "year-first":
            return _full_year(first), second, last
        year = last if len(match[4]) == 4 else _full_year(last)
        return (year, first, second) if self._order == "month-first" else (year, second, first)

    def _worded(self, text: str) -> datetime:
        # dateutil reads GMT+3 as POSIX does, three hours behind.
        text = _NAMED_OFFSET.sub("", text)
        year_first = self._stated_order == "year-first"
        try:
            # It also fills in what is missing, which two different defaults bring to light.
            one, other = (
                parser.parse(text, default=default, tzinfos=_zone, yearfirst=year_first)
                for default in _LEAP_YEAR_DEFAULTS
            )
        except _AbbreviatedZone as zone:
            raise ValueError(
                f"has the ambiguous zone {zone}; give --timezone, and a --time-format that spells it out"
            ) from None
        except ValueError:
            raise ValueError("is not a time that is recognised; describe it with --time-format") from None
        if one != other:
            raise ValueError("lacks a year, a month or a day")
        return one

    def _in_utc(self, moment: datetime, fraction: str = "") -> str:
        moment = moment.replace(tzinfo=moment.tzinfo or self._zone).astimezone(UTC)
        fraction = fraction or f"{moment.microsecond:06}".rstrip("0")
        return f"{moment.isoformat()[:19]}{'.' if fraction else ''}{fraction}Z"


def _epoch_power(value: Decimal) -> int:
    """The one unit, if any, in which a number falls between 1973 and 2286."""
    for power in EPOCH_UNITS.values():
        if 10**8 <= value.scaleb(-power) < 10**10:
            return power
    raise ValueError(
        f"is a number of no evident unit; give --time-format {SPREADSHEET}, {', '.join(EPOCH_UNITS)}"
    )


def _proven_order(values: Iterable[str]) -> DateOrder | None:
    for match in filter(None, map(_YEAR_LAST.search, values)):
        if (int(match[1]) > 12) != (int(match[3]) > 12):
            return "day-first" if int(match[1]) > 12 else "month-first"
    return None


def _full_year(year: int) -> int:
    return year + (1900 if year >= 69 else 2000)


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is not None:
        return tz.tzoffset(None, offset)
    if name:
        raise _AbbreviatedZone(name)
    return None
