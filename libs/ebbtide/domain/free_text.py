"""What a person may mean by the text of a search box. It guesses, so nothing that destroys takes it."""

from collections.abc import Iterator
from dataclasses import replace

from ebbtide.domain.filters import STATUSES, Filters

_FIELDS = ("workflow", "kind", "parent_id")


def meanings(filters: Filters, text: str | None) -> list[Filters]:
    """Return the filters as each reading of the text narrows them. A match of any is a match."""
    words = (text or "").split()
    return list(dict.fromkeys(_readings(filters, (text or "").strip(), words))) if words else [filters]


def _readings(filters: Filters, text: str, words: list[str]) -> Iterator[Filters]:
    yield replace(filters, id_words=tuple(words))
    yield replace(filters, workflow_words=tuple(words))
    # Temporal's users know a run by this, and not by its own id.
    yield replace(filters, labels=(*filters.labels, f"workflow_id:{text}"))
    key, colon, value = (each.strip() for each in text.partition(":"))
    if not colon:
        return
    for pair in (text, f"{key}:{value}"):
        yield replace(filters, labels=(*filters.labels, pair))
    if key == "status" and value.lower() in (filters.statuses or STATUSES):
        yield replace(filters, statuses=(value.lower(),))
    if key in _FIELDS and value and getattr(filters, key) in (None, value):
        yield replace(filters, **{key: value})  # type: ignore[arg-type]
