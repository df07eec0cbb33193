"""Instants are whole microseconds since 1970 in UTC; as text they are RFC 3339."""

import re
from datetime import UTC, datetime, timedelta

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_RFC_3339 = re.compile(
    r"(\d{4}-\d\d-\d\d)[Tt ](\d\d:\d\d):([0-5]\d|60)(\.\d{1,18})?([Zz]|[+-]\d\d:[0-5]\d)", re.ASCII
)


def normalise_time(text: str) -> str:
    """Return an RFC 3339 time in UTC, with every digit of its fraction. Raises ValueError."""
    match = _RFC_3339.fullmatch(text)
    if match is None:
        raise ValueError("is not an RFC 3339 time with a zone, such as 2024-03-04T12:00:00Z")
    date, minute, second, fraction, zone = match.groups("")
    try:
        # Zones are whole minutes, so the seconds (a leap second too) pass through untouched.
        if zone in ("Z", "+00:00", "z"):
            datetime.fromisoformat(f"{date}T{minute}")
        else:
            moment = datetime.fromisoformat(f"{date}T{minute}{zone}").astimezone(UTC)
            date, minute = moment.isoformat()[:16].split("T")
    except (ValueError, OverflowError) as error:
        raise ValueError(f"is not a possible time ({error})") from None
    return f"{date}T{minute}:{second}{fraction}Z"


def parse_time(text: str) -> int:
    """Return the instant of a normalised time."""
    if text[17:19] == "60":
        text = f"{text[:17]}59.999999Z"
    return from_datetime(datetime.fromisoformat(text))


def is_instant(value: int) -> bool:
    """Whether it falls in the years 1 to 9999."""
    return -62_135_596_800 * SECOND <= value < 253_402_300_800 * SECOND


def format_time(instant: int) -> str:
    return to_datetime(instant).isoformat().removesuffix("+00:00") + "Z"


def format_date(instant: int) -> str:
    return to_datetime(instant).date().isoformat()


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def to_datetime(instant: int) -> datetime:
    return _EPOCH + timedelta(microseconds=instant)
