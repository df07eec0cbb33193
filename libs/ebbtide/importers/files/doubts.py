"""Signs that a file's ids or times are not what its user takes them for.

Policy deletes by workflow and by age, so either mistake would be a wrong deletion later.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

from ebbtide.domain.times import parse_time
from ebbtide.importers.files.parsed_file import ParsedFile
from ebbtide.importers.files.tally import Outline, Tally

_EXPONENT = re.compile(r"(?<![\w.])\d(?:[.,]\d+E\+?|E\+)\d+(?!\w)", re.IGNORECASE)
# A spreadsheet keeps 15 digits of a number, and shows zeros for the rest.
_LONG_NUMBER = re.compile(r"(?<![\w.])[1-9]\d{14}(\d+)(?!\w)")
_WITH_POINT = re.compile(r"\d+[.,]0")
_KEEP_APART = "if they are different executions, keep them apart with --execution-prefix"


def doubts_within(parsed: ParsedFile, tally: Tally, prefix: str) -> Iterator[str]:
    mixed = tally.with_two_workflows()
    if first := next(mixed, None):
        count, (name, one, other) = 1 + sum(1 for _ in mixed), first
        column = parsed.columns.get("workflow")
        joined = f"{column}+{parsed.columns.get('execution_id')}" if "execution_id" in parsed.columns else ""
        advice = f"; to keep them apart, give --execution-column {joined!r}" if column and joined else ""
        yield (
            f"ids with two workflows: {count:,}, such as {name!r} with {one!r} and {other!r}. "
            f"Each id is one execution, of its first workflow{advice}"
        )
    if rounded := _rounded(name.removeprefix(prefix) for name in tally.ids()):
        yield (
            f"ids such as {rounded!r} look rounded by a spreadsheet, so different executions may share one; "
            "export the column again as text"
        )
    if pointed := next(filter(_WITH_POINT.fullmatch, (n.removeprefix(prefix) for n in tally.ids())), None):
        yield (
            f"ids such as {pointed!r} look like whole numbers written with a point. They stay as written, "
            f"so {pointed[:-2]!r} is another execution; export the column again as text"
        )
    if tally.blank_times and ("time" in parsed.columns or tally.blank_times < tally.events):
        yield f"events with a blank time: {tally.blank_times:,}; the time of receipt stands in for it"
    if tally.unset_times:
        yield (
            f"events dated before 2 January 1970, which is how programs write an unset time: "
            f"{tally.unset_times:,}; an execution that ends with one ages from its import"
        )


def doubts_against(ours: Iterable[Outline], known: Mapping[str, Outline], where: str) -> Iterator[str]:
    """Compare a file's executions with those of the same ids that are `where`."""
    pairs = [(one, known[one.execution_id]) for one in ours if one.execution_id in known]
    mixed = [(a, b) for a, b in pairs if a.workflow and b.workflow and a.workflow != b.workflow]
    if mixed:
        one, other = mixed[0]
        yield (
            f"ids {where} with another workflow: {len(mixed):,} or more, such as {one.execution_id!r} with "
            f"{other.workflow!r} there and {one.workflow!r} here; {_KEEP_APART}"
        )
    elif apart := [(a, b) for a, b in pairs if _at_other_times(a, b)]:
        one, other = apart[0]
        yield (
            f"ids {where} with another start and end: {len(apart):,} or more, such as {one.execution_id!r}, "
            f"which starts at {other.started_at} there and {one.started_at} here; {_KEEP_APART}"
        )


def _rounded(ids: Iterable[str]) -> str | None:
    example, zeros, all_zeros = None, 0, True
    for name in ids:
        if _EXPONENT.search(name):
            return name
        if all_zeros and (long := _LONG_NUMBER.search(name)):
            example, zeros, all_zeros = name, zeros + len(long[1]), not long[1].strip("0")
    # One zero is chance.
    return example if all_zeros and zeros > 1 else None


def _at_other_times(one: Outline, other: Outline) -> bool:
    """Pieces of one execution share its start or its end, and none begins after that end."""
    if not (one.started_at and other.started_at):
        return False
    starts = {parse_time(one.started_at), parse_time(other.started_at)}
    ends = {parse_time(each.completed_at) for each in (one, other) if each.completed_at}
    return len(starts) == 2 and (len(ends) == 2 or any(end < max(starts) for end in ends))
