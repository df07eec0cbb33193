"""The first step of deletion: parts that pass the gate are committed as pruned."""

from ebbtide.domain.parts import PartInfo
from ebbtide.history.chunks import Chunk
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide_pruner.ledger import Ledger
from ebbtide_pruner.verdicts import Verdicts


async def prune_batch(batch: list[PartInfo], verdicts: Verdicts, ledger: Ledger) -> list[PartInfo]:
    """Return the parts that were pruned. Who is in a part is read from its own index, never from a view."""
    loaded = await verdicts.load(batch)
    hot: dict[str, list[Chunk]] = {}
    for part in loaded.values():
        for execution_id in part.index.executions:
            hot.setdefault(execution_id, []).extend(part.chunks(execution_id))
    refusals = await verdicts.gate(ledger.shard, hot)
    passed = []
    for info in (info for info in batch if info.name in loaded):
        refusal = next((refusals[key] for key in loaded[info.name].index.executions if key in refusals), None)
        if refusal is None:
            passed.append(info)
        else:
            await verdicts.record(info, refusal)
    if passed:
        await ledger.commit(
            [
                pb.PartPruned(part=p.name, size_bytes=p.size_bytes, record_count=p.record_count)
                for p in passed
            ],
            passed,
        )
    return passed
