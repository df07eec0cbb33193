"""The second half of `ebbtide repack`: deleting the objects that packs stand in for."""

from ebbtide.domain.manifest import Manifest
from ebbtide.domain.repack import RepackPage
from ebbtide.views.database import Views
from ebbtide.views.executions import find_executions
from ebbtide_expirer.decisions import Decisions
from ebbtide_expirer.pack_keeper import PackKeeper

_PAGE = 5000


async def finish_repack(keeper: PackKeeper, views: Views, decisions: Decisions, after: str) -> RepackPage:
    """Delete a page of them, unless a grace is still running."""
    archive = keeper.archive.afresh()
    listed = await archive.manifest_objects(after, _PAGE)
    manifests = [manifest for manifest in listed.sound if manifest.segments]
    await decisions.current()
    infos = await views.run(find_executions, [manifest.execution_id for manifest in manifests])
    moved = {
        m.execution_id: m
        for m in manifests
        if (i := infos.get(m.execution_id)) and i.packed_records is not None
    }
    answers = await archive.look_up(
        {key: each.covered_through for key, each in moved.items()}, packs_only=True
    )
    packs = {each.pack for each in answers.values() if isinstance(each, Manifest)}
    if wait := max((keeper.grace_left(archive.catalogue.listed[name]) for name in packs), default=0):
        return RepackPage(next=after, wait_seconds=wait)
    page = RepackPage(examined=len(manifests), next=listed.next)
    for key in await (await keeper.deletion()).delete_repacked(list(moved.values())) if moved else ():
        page.count(moved.pop(key))
    if moved:
        page.leave("that changed meanwhile, or that no pack holds whole: run it again", len(moved))
    return page
