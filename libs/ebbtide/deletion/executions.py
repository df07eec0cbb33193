"""Removing executions from the per-execution layout: a tombstone first, and then what it covers."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ebbtide.archive.codec import ArchiveCorrupt, decode_manifest, encode_manifest
from ebbtide.archive.interface import Archive
from ebbtide.archive.keys import manifest_key
from ebbtide.archive.lookup import has_objects
from ebbtide.archive.manifests import remembered_manifest
from ebbtide.archive.tombstones import covered_keys, trial_key, with_tombstone
from ebbtide.archive.trail import ArchivedHolds, removals_in
from ebbtide.archive.traits import stretch_of
from ebbtide.deletion.holds import Decided, decided_in_spite_of_holds
from ebbtide.domain.destruction import is_only_a_tombstone
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.manifest import Manifest
from ebbtide.domain.policy import Hold
from ebbtide.domain.removals import Removal
from ebbtide.history.agreement import Agreement
from ebbtide.stores.base import StoreError, Writer
from ebbtide.stores.destructive import unlock
from ebbtide.stores.proven import VerifyFailed
from ebbtide.views.log import ProgressInfo

_ATTEMPTS = 5


class Undecided(EbbtideError):
    """No decision in the log allows this removal."""

    code = "undecided"


@dataclass(slots=True)
class _Verdicts:
    """What the holds say of the removals that are expected."""

    expected: dict[str, Decided] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)
    holds: tuple[Hold, ...] | None = None
    """Those that stood when they were judged."""


class ArchiveRemoval:
    """One batch of removals. Make it with `begin`, and use it at once."""

    def __init__(
        self, archive: Writer, holds: ArchivedHolds, has_packs: bool, has_objects: bool, agreement: Agreement
    ) -> None:
        self._archive = archive
        self._has_packs = has_packs
        self._has_objects = has_objects
        self._holds = holds
        self._standing: tuple[Hold, ...] | None = None
        self._histories = agreement.histories or Archive(archive)
        self._hot = agreement.hot_traits
        self._verdicts = _Verdicts()
        self._judging = asyncio.Lock()
        self._entries: dict[str, dict[str, int]] = {}

    @classmethod
    async def begin(
        cls, agreement: Agreement, archive: Writer, holds: ArchivedHolds, progress: ProgressInfo
    ) -> "ArchiveRemoval":
        await agreement.before_destroying(progress)
        await agreement.note_archive(archive)
        has_packs = await Archive(archive).has_packs()
        return cls(archive, holds, has_packs, not has_packs or await has_objects(archive), agreement)

    def expect(self, removals: Sequence[Removal]) -> None:
        """Name the batch beforehand, and the stores are asked about its holds once, not once for each."""
        self._verdicts = _Verdicts({r.execution_id: Decided(r.audit_key, r.through) for r in removals})

    def follow(self, earlier: "ArchiveRemoval") -> None:
        """Go on with a long batch. Whom the holds cover is judged again only if they have changed."""
        self._verdicts = earlier._verdicts

    async def put_tombstone(self, removal: Removal, info: ExecutionInfo | None) -> Manifest | None:
        """Return the manifest as the archive holds it, with the tombstone in it.

        Beside packs, an execution that has no objects gets none: its audit entry is its tombstone.
        """
        if self._has_packs and not (
            self._has_objects and await has_objects(self._archive, removal.execution_id)
        ):
            await self._check_decided(removal, None)
            return None
        archive, key = self._archive, manifest_key(removal.execution_id)
        for _ in range(_ATTEMPTS):
            stored, old = await archive.get(key), None
            with suppress(ArchiveCorrupt):
                old = decode_manifest(stored.data, key) if stored else None
            if old and (old.removed_through > removal.through or old.tombstone == removal.tombstone):
                return old
            remembered = remembered_manifest(info) if info and not old else None
            await self._check_decided(removal, remembered)
            data = encode_manifest(await with_tombstone(archive, old or remembered, removal))
            await (
                unlock(archive).replace(key, data, stored.version) if stored else archive.create(key, data)
            )
        raise VerifyFailed(f"{archive.name} does not keep the tombstone in {key}")

    async def remove(self, removal: Removal, info: ExecutionInfo | None) -> None:
        """Delete what the tombstone, as read back, covers; and see by listing that it has gone."""
        archive, manifest = self._archive, await self.put_tombstone(removal, info)
        if manifest and (doomed := await covered_keys(archive, manifest, removal)):
            await unlock(archive).delete(doomed)
            if left := await covered_keys(archive, manifest, removal):
                raise StoreError(f"{archive.name} acknowledged deleting {left[0]}, but still holds it")

    async def drop_tombstones(self, removals: list[Removal]) -> list[Removal]:
        """Return those whose manifest is gone. Its key can be used again, so the delete is conditional."""
        if not removals or not self._has_objects:
            return removals
        archive, dropped, conditional = self._archive, [], await self._deletes_on_condition()
        for removal in removals:
            key = manifest_key(removal.execution_id)
            stored = await archive.get(key)
            if (
                stored
                and conditional
                and is_only_a_tombstone(decode_manifest(stored.data, key), removal.through)
            ):
                await unlock(archive).delete_if(key, stored.version)
            if stored is None or await archive.size(key) is None:
                dropped.append(removal)
        return dropped

    async def _check_decided(self, removal: Removal, remembered: Manifest | None) -> None:
        """The audit trail must have this very removal, and no hold on it that stood at the time.

        A manifest that was lost, and that the views remember, can only add to what the holds cover.
        """
        key, execution_id = removal.audit_key, removal.execution_id
        decided, verdicts = Decided(key, removal.through), self._verdicts
        async with self._judging:
            if key and key not in self._entries:
                self._entries[key] = await removals_in(self._archive, key)
            if self._entries.get(key, {}).get(execution_id) != removal.through:
                raise Undecided(f"the audit trail holds no such removal of {execution_id!r}")
            if self._standing is None:
                await self._holds.refresh()
                self._standing = tuple(self._holds.standing().all)
            if verdicts.expected.get(execution_id) == decided and not remembered:
                if verdicts.holds != self._standing:
                    verdicts.refusals = await self._judge(verdicts.expected, None)
                    verdicts.holds = self._standing
                refusals = verdicts.refusals
            else:
                refusals = await self._judge({execution_id: decided}, remembered)
        if execution_id in refusals:
            raise Undecided(refusals[execution_id])

    async def _judge(self, removals: dict[str, Decided], remembered: Manifest | None) -> dict[str, str]:
        in_hand = {remembered.execution_id: [stretch_of(remembered)]} if remembered else {}
        return await decided_in_spite_of_holds(self._holds, self._histories, self._hot, removals, in_hand)

    async def _deletes_on_condition(self) -> bool:
        """Some servers ignore the condition, and some clients can't send it."""
        archive, key = unlock(self._archive), trial_key()
        try:
            await archive.create(key, b"1")
            first = await archive.get(key)
            if first is None or not await archive.replace(key, b"2", first.version):
                raise VerifyFailed(f"{archive.name} does not keep {key}")
            await archive.delete_if(key, first.version)
            if (second := await archive.get(key)) is None:
                return False
            await archive.delete_if(key, second.version)
            return await archive.size(key) is None
        finally:
            await archive.delete([key])
