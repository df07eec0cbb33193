"""Trimming a shard's tail behind its parts."""

from ebbtide.bus.bus import Bus
from ebbtide.deletion.releases import check_one_history
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.parts import PartInfo
from ebbtide.domain.trimming import must_waive, plan_trim
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.parts.format import PartDamaged
from ebbtide.parts.shelf import PartMissing, PartUnavailable, read_whole
from ebbtide.stores.base import Reader, StoreError
from ebbtide.stores.proven import VerifyFailed
from ebbtide.views.log import ShardInfo
from ebbtide.views.survey import Survey
from ebbtide_replicator.replica import Replica


class Unproved(EbbtideError):
    code = "trim_unproved"


async def trim_tail(bus: Bus, hot: Reader, replicas: list[Replica], survey: Survey, shard: ShardInfo) -> int:
    """Return how many messages went. At a part with no good copy, trim up to it and raise Unproved."""
    tail = bus.tails[shard.shard]
    if shard.trimmed_through >= shard.sealed_through:
        return 0
    state = await tail.state()
    waive = must_waive(state.size_bytes, state.max_bytes)
    steps = plan_trim(
        survey.parts_of(shard.shard), shard.trimmed_through, frozenset(r.name for r in replicas), waive
    )
    through, waived, problem = shard.trimmed_through, False, None
    for step in steps:
        if step.to_prove is not None:
            copies = [await _holds(replica, step.to_prove) for replica in replicas]
            if not all(copies) and not waive:
                break
            if not any(copies) and (problem := await _hot_problem(hot, step.to_prove)):
                break
            waived |= not all(copies)
        through = step.through
    if through > shard.trimmed_through:
        await check_one_history(bus, hot, shard.shard, survey.progress)
        await tail.purge(below=through + 1)
        await bus.lifecycle.publish(pb.TailTrimmed(through=through, copies_waived=waived), shard.shard)
    if problem:
        raise Unproved(f"the tail can't be trimmed past message {through}: {problem}")
    return through - shard.trimmed_through


async def _holds(replica: Replica, part: PartInfo) -> bool:
    if not replica.reachable or replica.name not in part.copies:
        return False
    try:
        await replica.prove(part)
    except PartUnavailable:
        return False
    except (StoreError, VerifyFailed) as error:
        replica.fail(error)
        return False
    return True


async def _hot_problem(hot: Reader, part: PartInfo) -> str | None:
    try:
        await read_whole(hot, part.ref)
    except (PartMissing, PartDamaged) as error:
        return f"part {part.name}: {error}. Run `ebbtide verify --repair`."
    return None
