"""Compares the mutants that survived with those that are listed as equivalent."""

from collections import Counter
from typing import NamedTuple


class Mutation(NamedTuple):
    """Named by its text, since mutmut's numbers shift with every edit."""

    function: str
    original: str
    mutated: str

    def __str__(self):
        return f"{self.function}\n  - {self.original}\n  + {self.mutated}"


def differences(survivors, listed):
    """An entry excuses one survivor, so it does not cover a second line with the same text."""
    found, excused = Counter(survivors), Counter(listed)
    return [f"survived: {each}" for each in (found - excused).elements()] + [
        f"stale entry: {each}" for each in (excused - found).elements()
    ]
