"""Which parts are put before the gate, and in which batches. Nominating a part deletes nothing."""

from collections.abc import Iterator

from ebbtide.domain.parts import PartInfo, PartState

_BATCH_PARTS = 200
_BATCH_BYTES = 32 * 1024 * 1024
_BATCH_EXECUTIONS = 20_000


def prunable(live: list[PartInfo]) -> list[PartInfo]:
    return [part for part in live if part.needed_bytes == 0]


def in_batches(parts: list[PartInfo]) -> Iterator[list[PartInfo]]:
    """An execution is gated once for a batch, which is held in memory."""
    batch: list[PartInfo] = []
    size = executions = 0
    for part in parts:
        size, executions = size + part.size_bytes, executions + part.execution_count
        if batch and (len(batch) == _BATCH_PARTS or size > _BATCH_BYTES or executions > _BATCH_EXECUTIONS):
            yield batch
            batch, size, executions = [], part.size_bytes, part.execution_count
        batch.append(part)
    if batch:
        yield batch


def released(parts: list[PartInfo]) -> list[PartInfo]:
    """Return the parts whose hot file is only waiting out its grace."""
    return [
        part
        for part in parts
        if part.local and part.released_at is not None and part.state != PartState.SET_ASIDE
    ]
