"""Whether a legal hold covers a line that is not an event, going by what can be made out in it."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import msgspec

from ebbtide.domain.holds import Cover
from ebbtide.domain.policy import Holds, matches_pattern
from ebbtide.domain.tail import ids_in_bad_line

_WORD = re.compile(rb'"(?:[^"\\]|\\.)*+"?|[\w./\x80-\xff-]+')


@dataclass(frozen=True, slots=True)
class Claims:
    """What a line seems to say of itself."""

    ids: set[str]
    parents: set[str]
    workflows: set[str]
    pairs: set[str]
    """Each word with the next, as a label is written."""


def claims_of(line: bytes) -> Claims:
    pairs = set(pairwise(map(_text, _WORD.findall(line))))
    return Claims(
        ids_in_bad_line(line),
        {value for name, value in pairs if name == "parent_id" and "\0" not in value},
        {value for name, value in pairs if name == "workflow"},
        {f"{name}:{value}" for name, value in pairs},
    )


def named_in(lines: Iterable[Claims]) -> set[str]:
    return {key for claims in lines for key in claims.ids | claims.parents}


def why_line_stays(claims: Claims, holds: Holds, covers: Mapping[str, Cover]) -> str | None:
    """A hold's further limits are not tried on the line's own words, so it may be kept needlessly."""
    chosen = [
        hold
        for hold in holds.all
        if (hold.on == "label" and hold.target in claims.pairs)
        or (hold.on == "workflow" and any(matches_pattern(hold.target, each) for each in claims.workflows))
    ]
    found = [Cover(chosen), *(covers[key] for key in sorted(claims.ids))]
    for cover in (covers[key] for key in sorted(claims.parents) if holds.reach_down):
        found.append(Cover([hold for hold in cover.holds if hold.descendants], cover.unknown))
    return next((cover.refusal for cover in found if cover.refusal), None)


def _text(word: bytes) -> str:
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode(word, type=str)
    return word.strip(b'"').decode(errors="replace")
