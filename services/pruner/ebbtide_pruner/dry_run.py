"""A dry run: the real gate, with nothing published and nothing deleted."""

from typing import Any

from ebbtide.archive.interface import Archive
from ebbtide.deletion.gate import by_execution, gate, refusal_of
from ebbtide.domain.compaction import Bounds, carried_bytes, plan_compaction
from ebbtide.domain.gate import Refusal, RefusalReason
from ebbtide.domain.parts import PartInfo
from ebbtide.domain.prune_plan import in_batches, prunable, released
from ebbtide.domain.reasons import KeptReason, Rules, why_kept
from ebbtide.parts.format import PartDamaged
from ebbtide.parts.shelf import LoadedPart, PartUnavailable, Shelf

_PAGE = 1000


async def rehearse(
    parts: list[PartInfo],
    after: str,
    rules: Rules,
    bounds: Bounds | None,
    shelf: Shelf,
    archive: Archive | None,
) -> dict[str, Any]:
    """Return a page, by name, that ends where one batch of the gate does."""
    rest = sorted((p for p in parts if p.name > after and (p.live or p.local)), key=lambda part: part.name)
    page = rest[:_PAGE]
    batches = list(in_batches(prunable([part for part in page if part.live])))
    if len(batches) > 1:
        page = page[: page.index(batches[1][0])]
    refusals = await _refusals(batches[0], shelf, archive) if batches else {}
    listed = []
    for part in page:
        refusal = refusals.get(part.name)
        reason, action, freed = refusal.reason if refusal else why_kept(part, rules), "keep", 0
        if released([part]) and reason != KeptReason.UNREADABLE:
            action, freed = "delete", part.size_bytes
        elif part.live and part.needed_bytes == 0 and refusal is None:
            action, freed = "prune", part.size_bytes
        elif part.live and refusal is None and bounds and plan_compaction([part], bounds):
            action, freed = "compact", part.size_bytes - carried_bytes(part)
        listed.append(
            {
                "name": part.name,
                "bytes": part.size_bytes if part.local else 0,
                "action": action,
                "freed_bytes": freed if part.local else 0,
                "reason": reason,
                "detail": refusal.detail if refusal else part.refusal_detail,
            }
        )
    return {"parts": listed, "next": page[-1].name if len(page) < len(rest) else None}


async def _refusals(
    batch: list[PartInfo], shelf: Shelf, archive: Archive | None
) -> dict[str, Refusal | None]:
    if archive is None:
        return {
            part.name: Refusal(RefusalReason.UNREADABLE, "EBBTIDE_ARCHIVE_URL is not set") for part in batch
        }
    loaded: dict[str, LoadedPart] = {}
    found: dict[str, Refusal | None] = {}
    for part in batch:
        try:
            loaded[part.name] = await shelf.load(part.ref)
        except (PartUnavailable, PartDamaged) as error:
            found[part.name] = Refusal(RefusalReason.UNREADABLE, str(error))
    refusals = await gate(archive, by_execution(loaded.values()))
    return found | {name: refusal_of(part, refusals) for name, part in loaded.items()}
