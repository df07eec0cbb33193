"""What one page of `ebbtide repack` did."""

from dataclasses import dataclass, field

from ebbtide.domain.manifest import Manifest


@dataclass(slots=True)
class RepackPage:
    """`examined` of about `total` executions were gone through, and `executions` of them were moved."""

    examined: int = 0
    total: int = 0
    executions: int = 0
    objects: int = 0
    size_bytes: int = 0
    left: dict[str, int] = field(default_factory=dict)
    """Those that stay as they are, by what is said of them."""
    next: str | None = None
    wait_seconds: float = 0
    """Nothing was done, since a grace is not over. Ask for the same page again."""

    def count(self, manifest: Manifest, sign: int = 1) -> None:
        self.executions += sign
        self.objects += sign * (1 + len(manifest.segments) + len(manifest.date_references))
        self.size_bytes += sign * sum(segment.size_bytes for segment in manifest.segments)

    def leave(self, why: str, count: int = 1) -> None:
        self.left[why] = self.left.get(why, 0) + count

    def add(self, page: "RepackPage") -> None:
        self.examined, self.executions = self.examined + page.examined, self.executions + page.executions
        self.objects, self.size_bytes = self.objects + page.objects, self.size_bytes + page.size_bytes
        self.next = page.next
        for why, count in page.left.items():
            self.leave(why, count)
