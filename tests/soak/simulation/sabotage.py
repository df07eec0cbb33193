"""Safety steps, each broken on purpose, to show that the simulation would notice."""

from copy import copy
from types import SimpleNamespace

from ebbtide.archive import object_copy
from ebbtide.archive.interface import Archive
from ebbtide.archive.removals import TrailRemovals
from ebbtide.archive.trail import ArchivedHolds
from ebbtide.deletion import overwrites, packs, part_files
from ebbtide.domain.policy import Holds
from ebbtide.markers import position
from ebbtide.stores import proven
from ebbtide.stores.destructive import unlock
from ebbtide.views import governance
from ebbtide_expirer import decisions
from ebbtide_pruner import ledger, verdicts
from ebbtide_replicator import trim
from ebbtide_sealer import shard
from tests.soak.simulation import engine
from tests.soak.simulation.processes import OWNER


async def _nothing(*args):
    return {}


def skip_the_read_back():
    proven.read_back = overwrites.read_back = object_copy.read_back = _nothing


def delete_before_the_fact():
    commit = ledger.Ledger.commit

    async def delete_then_commit(self, decisions, gone, new_start=None):
        process = OWNER.get()
        hot = unlock(await process.context.writer(process.context.hot_url))
        await hot.delete([part.ref.key for part in gone])
        await commit(self, decisions, gone, new_start)

    ledger.Ledger.commit = delete_then_commit


def trim_before_replication():
    trim.must_waive = lambda tail_bytes, max_bytes: True


def ignore_a_hold():
    Holds.choosing = lambda self, execution_id, traits: []


def ignore_references():
    governance.all_references = lambda connection: iter(())
    governance.references_to = lambda connection, ids: iter(())


def skip_quarantine():
    """The bad lines are announced, and not written."""
    shard.put_quarantine_file = _nothing


def clean_up_without_comparing():
    engine.judge_run = lambda evidence: None


def trust_the_view():
    verdicts.gate = part_files.gate = _nothing


def skip_the_position_check():
    """In the services alone, since a restore must still see why it is needed."""
    judge = position.judge_store
    position.judge_store = lambda *args, **options: None if OWNER.get() else judge(*args, **options)


def skip_the_archived_holds():
    ArchivedHolds.refresh = _nothing


def skip_the_clock_check():
    decisions.judge_clock = lambda now, witnesses: None


def skip_the_second_gate():
    part_files.gate = _nothing


def trust_the_successor():
    """Its index is read, and its events are not."""
    delete = packs.PackDeletion.delete_replaced

    async def delete_unread(self, names, successor):
        async def read_row(row):
            return [] if row.pack == successor else await Archive.read_row(archive, row)

        archive, unproved = self._histories.afresh(), copy(self)
        archive.read_row, unproved._histories = read_row, SimpleNamespace(afresh=lambda: archive)
        await delete(unproved, names, successor)

    packs.PackDeletion.delete_replaced = delete_unread


def repack_without_proof():
    async def holds_all(*args):
        return True

    packs._holds_all = holds_all


def ignore_the_trail():
    TrailRemovals.of = _nothing


SABOTAGES = {
    each.__name__.replace("_", "-"): each
    for each in (
        skip_the_read_back,
        delete_before_the_fact,
        trim_before_replication,
        ignore_a_hold,
        ignore_references,
        skip_quarantine,
        clean_up_without_comparing,
        trust_the_view,
        skip_the_position_check,
        skip_the_archived_holds,
        skip_the_clock_check,
        skip_the_second_gate,
        trust_the_successor,
        repack_without_proof,
        ignore_the_trail,
    )
}
