"""How long to wait before trying again."""

import math


def backoff_seconds(
    retries: int, longest_seconds: float = math.inf, *, first_seconds: float = 0.1, draw: float = 1.0
) -> float:
    """It doubles with each retry. A random `draw` from 0 to 1 takes up to half off, to spread callers."""
    return min(first_seconds * (1 << min(retries, 30)), longest_seconds) * (1 + draw) / 2
