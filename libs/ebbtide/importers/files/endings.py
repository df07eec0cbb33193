"""The event types that the user says end an execution."""

import re
import unicodedata
from collections.abc import Iterable

from ebbtide.domain.errors import UsageError
from ebbtide.domain.events import Outcome

NOTHING_FINISHES = (
    "no execution finishes, so none will be archived; "
    "name the event types that end one with --completed-on, --failed-on and --cancelled-on"
)
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0{1,2}")


class Endings:
    """The event types that end an execution, each with its outcome."""

    def __init__(self, endings: Iterable[tuple[str, Outcome]]) -> None:
        self._outcomes: dict[str, Outcome] = {}
        self._unmet: dict[str, str] = {}
        for event_type, outcome in endings:
            if (other := self._outcomes.setdefault(_folded(event_type), outcome)) != outcome:
                raise UsageError(f"{event_type!r} is given to both --{other}-on and --{outcome}-on")
            self._unmet[_folded(event_type)] = f"--{outcome}-on {event_type!r}"
        self._by_number = {_as_number(key): key for key in self._outcomes}

    def outcome_of(self, event_type: str) -> Outcome | None:
        if not self._outcomes:
            return None
        key = _folded(event_type)
        if key not in self._outcomes:
            key = self._by_number.get(_as_number(key), key)
        self._unmet.pop(key, None)
        return self._outcomes.get(key)

    def unmet(self) -> list[str]:
        """The options that no event has matched, perhaps because they are misspelt."""
        return list(self._unmet.values())


def _folded(event_type: str) -> str:
    return unicodedata.normalize("NFKC", event_type).casefold().strip()


def _as_number(key: str) -> str:
    """A spreadsheet or a data frame writes the type 6 as 6.0."""
    whole = _WHOLE_NUMBER.fullmatch(key)
    return whole[1] if whole else key
