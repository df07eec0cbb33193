"""Instants are whole microseconds since 1970 in UTC; as text they are RFC 3339."""

import re
import sys
from datetime import datetime, timedelta, timezone

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_EPOCH_WITHOUT_ZONE = _EPOCH.replace(tzinfo=None)
_MICROSECOND = timedelta(microseconds=1)
_RFC_3339 = re.compile(
    r"(\d{4}-\d\d-\d\d)[Tt ](\d\d:\d\d):([0-5]\d|60)(\.\d{1,18})?([Zz]|[+-]\d\d:[0-5]\d)"
    # RFC 9557's zone and tags, as Java and JavaScript write them. The offset alone gives the instant.
    r"(?:\[!?[\w/+:.-]+\])?(?:\[[a-z_][\w-]*=[\w-]+\])*",
    re.ASCII,
)
_SHAPE = bytes.maketrans(b"123456789", b"0" * 9)
_NORMAL_SHAPES = frozenset(
    b"0000-00-00T00:00:00%bZ" % (b"." + b"0" * digits if digits else b"") for digits in range(19)
)

if sys.version_info >= (3, 11):
    _from_iso = datetime.fromisoformat
else:

    def _from_iso(text: str) -> datetime:
        """Python 3.10 takes no `Z`, and a fraction only of three or six digits."""
        text = re.sub(r"\.\d+", lambda fraction: fraction[0].ljust(7, "0")[:7], text)
        return datetime.fromisoformat(text.replace("Z", "+00:00"))


def are_normal(texts: list[str]) -> bool:
    """True only if `normalise_time` would return each as it is. For many, this is far quicker."""
    shapes = "\n".join(texts).encode().translate(_SHAPE).split(b"\n")
    try:
        return len(shapes) == len(texts) and _NORMAL_SHAPES.issuperset(shapes) and all(map(_from_iso, texts))
    except ValueError:
        return False


def normalise_time(text: str) -> str:
    """Return an RFC 3339 time in UTC, with every digit of its fraction. Raises ValueError."""
    try:
        if text.encode().translate(_SHAPE) in _NORMAL_SHAPES and _from_iso(text):
            return text
    except ValueError:
        pass  # The long way says why.
    match = _RFC_3339.fullmatch(text)
    if match is None:
        raise ValueError("is not an RFC 3339 time with a zone, such as 2024-03-04T12:00:00Z")
    date, minute, second, fraction, zone = match.groups("")
    try:
        # Zones are whole minutes, so the seconds (a leap second too) pass through untouched.
        if zone in ("Z", "+00:00", "z"):
            _from_iso(f"{date}T{minute}")
        else:
            moment = _from_iso(f"{date}T{minute}{zone}").astimezone(timezone.utc)
            date, minute = moment.isoformat()[:16].split("T")
    except (ValueError, OverflowError) as error:
        raise ValueError(f"is not a possible time ({error})") from None
    return f"{date}T{minute}:{second}{fraction}Z"


def parse_time(text: str) -> int:
    """Return the instant of a normalised time."""
    if text[17:19] == "60":
        text = f"{text[:17]}59.999999Z"
    return from_datetime(_from_iso(text))


def is_instant(value: int) -> bool:
    """Whether it falls in the years 1 to 9999."""
    return -62_135_596_800 * SECOND <= value < 253_402_300_800 * SECOND


def is_unset(instant: int) -> bool:
    """Whether it is what programs send for no time: 1 January 1970 in any zone, or an earlier epoch."""
    return instant < DAY


def format_time(instant: int) -> str:
    return (_EPOCH_WITHOUT_ZONE + _MICROSECOND * instant).isoformat() + "Z"


def format_date(instant: int) -> str:
    return to_datetime(instant).date().isoformat()


def from_datetime(moment: datetime) -> int:
    since = moment - _EPOCH
    return (since.days * 86_400 + since.seconds) * SECOND + since.microseconds


def to_datetime(instant: int) -> datetime:
    return _EPOCH + timedelta(microseconds=instant)
