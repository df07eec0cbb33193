"""Sweeping the part files that no fact names."""

from dataclasses import dataclass

from ebbtide.deletion.nominees import nominate_unrecorded
from ebbtide.deletion.part_files import PartFiles
from ebbtide.domain.parts import PARTS_PREFIX, PartRef
from ebbtide.stores.base import Reader
from ebbtide.views.survey import Survey


@dataclass(slots=True)
class Swept:
    """What a sweep deleted, and what it had to leave."""

    files: int = 0
    undecided_bytes: int = 0


async def sweep(files: PartFiles, hot: Reader, survey: Survey) -> Swept:
    known = {part.name for part in survey.parts}
    swept = Swept()
    for entry in [entry async for entry in hot.list(PARTS_PREFIX)]:
        name = entry.key.removeprefix(PARTS_PREFIX)
        if name in known:
            continue
        outcome = await files.delete_if_it_lost(name, survey)
        # The message that would tell was trimmed, or a write came again after the part had been deleted.
        if (
            outcome
            and not outcome.deleted
            and (nominee := await nominate_unrecorded(hot, PartRef(name, entry.size, ""), survey))
        ):
            outcome = await files.delete([nominee], survey)
        if outcome and outcome.deleted:
            swept.files += 1
        else:
            swept.undecided_bytes += entry.size
    return swept
