"""What a verification finds."""

import zlib
from dataclasses import dataclass, field

import msgspec


class Check(msgspec.Struct, frozen=True):
    """One page of a verification, as an operator asks for it."""

    after: str = ""
    share: float = 1.0
    seed: int = 0
    repair: bool = False

    def picks(self, name: str) -> bool:
        return zlib.crc32(f"{self.seed}:{name}".encode()) < self.share * 2**32


@dataclass(slots=True)
class Finding:
    """One fault that a verification found."""

    kind: str
    store: str
    key: str
    problem: str
    repaired: bool = False


@dataclass(slots=True)
class Page:
    """The result of one page of a verification.

    `examined` of `total` things were gone through, and `objects` were read for them.
    """

    examined: int = 0
    total: int = 0
    objects: int = 0
    findings: list[Finding] = field(default_factory=list)
    unreferenced: list[str] = field(default_factory=list)
    cold: list[str] = field(default_factory=list)
    """Objects that are there, but can't be read until they are restored."""
    next: str | None = None
