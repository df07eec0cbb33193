"""How large a seed is: its executions, and its steps."""

from random import Random
from string import ascii_lowercase

ENGINE_RUN = "run"


class Size:
    def __init__(self, seed):
        random = Random(f"size {seed}")
        count = random.choice((2, 4, 4, 4, 7, 12))
        self.steps = random.choice((15, 15, 30, 45, 45, 100))
        self.keys = ascii_lowercase[:count]
        self.workflows = {key: "long" if n % 4 > 1 else "short" for n, key in enumerate(self.keys)}
        self.short_lived = [key for key in self.keys if self.workflows[key] == "short"]
        self.governed = [key for n, key in enumerate(self.keys) if n % 4 < 3]
        """Those that may be held or erased. Every fourth is left alone."""
        self.has_an_engine = random.random() < 0.35
        self.all_keys = [*self.keys, *[ENGINE_RUN] * self.has_an_engine]
        self.governed += [ENGINE_RUN] * self.has_an_engine
        self.workflows[ENGINE_RUN] = "long"
        self.mistake_steps = min(16, self.steps // 2)
