"""Compares the mutants that survived with those that are listed as equivalent."""

import re
from collections import Counter
from typing import NamedTuple

_LITERAL = re.compile(r"'[^']*'|\"[^\"]*\"")


class Mutation(NamedTuple):
    """Named by its text, since mutmut's numbers shift with every edit."""

    function: str
    original: str
    mutated: str

    @property
    def module(self):
        return ".".join(self.function.split(".")[:2])

    @property
    def is_wording(self):
        """It changes only a string that has a space in it: a sentence, and never a code or a key."""
        original, mutated = (
            _LITERAL.sub(lambda text: "''" if " " in text[0] else text[0], line)
            for line in (self.original, self.mutated)
        )
        return original == mutated

    def __str__(self):
        return f"{self.function}\n  - {self.original}\n  + {self.mutated}"


def differences(survivors, listed):
    """An entry excuses one survivor, so it does not cover a second line with the same text."""
    found, excused = Counter(survivors), Counter(listed)
    return [f"survived: {each}" for each in (found - excused).elements()] + [
        f"stale entry: {each}" for each in (excused - found).elements()
    ]
