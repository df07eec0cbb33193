"""The first step of deletion: parts that pass the gate are committed as pruned."""

import logging

from ebbtide.deletion.gate import by_execution, refusal_of
from ebbtide.domain.parts import PartInfo
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.telemetry import tracing
from ebbtide_pruner.ledger import Ledger
from ebbtide_pruner.verdicts import Verdicts

log = logging.getLogger(__name__)


async def prune_batch(batch: list[PartInfo], verdicts: Verdicts, ledger: Ledger) -> list[PartInfo]:
    """Return the parts that were pruned."""
    loaded = await verdicts.load(batch)
    refusals = await verdicts.gate(ledger.shard, by_execution(loaded.values()))
    passed = []
    for info in (info for info in batch if info.name in loaded):
        refusal = refusal_of(loaded[info.name], refusals)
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
    for info in passed:
        with tracing.part_span("prune", info.name, followers=await ledger.followers.of([info.name])):
            log.info("part %s: pruned", info.name)
    return passed
