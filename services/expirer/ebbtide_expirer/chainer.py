"""Adding the audit trail's new entries to the chain."""

import logging

from ebbtide.archive.audit import entry_keys, is_sound
from ebbtide.archive.chain import digest_of, put_link, read_each, read_links, read_private_key
from ebbtide.domain.chain import Checkpoint, Link
from ebbtide.domain.times import format_time
from ebbtide.history.agreement import Agreement
from ebbtide.runtime.context import Context
from ebbtide.runtime.service import Pass
from ebbtide.stores.base import Writer
from ebbtide.stores.proven import VerifyFailed
from ebbtide.views import trail

log = logging.getLogger(__name__)

_PAGE = 1000


class Chainer:
    """Once the chain has begun it takes only what the log has recorded, so a planted entry stays outside."""

    def __init__(self, context: Context, agreement: Agreement, archive: Writer) -> None:
        self._context = context
        self._views = context.views()
        self._agreement = agreement
        self._archive = archive
        file = context.settings.audit_signing_key_file
        self._key = read_private_key(file) if file else None
        self._chained: set[str] = set()
        self._after = ""
        self._head: Checkpoint | None = None
        """None until the chain has been read."""

    async def run_pass(self) -> Pass:
        # In this order: a listed entry that is not unstored afterwards is in the archive.
        logged = sorted(await self._views.run(trail.logged_entries, self._after, _PAGE))
        first_unstored = min(await self._views.run(trail.unstored_keys), default=None)
        keys = [key for key in logged if first_unstored is None or key < first_unstored]
        if keys or self._head is None:
            await self._agreement.check_archive()
            if not await self._extend(keys):
                return Pass(again=True)
            self._after = keys[-1] if keys else self._after
        return Pass(again=len(keys) == _PAGE)

    async def _extend(self, keys: list[str]) -> bool:
        """Return False if another expirer's link came first."""
        # Whatever fails here, the chain is read again: another expirer may have added to it.
        head, self._head = self._head or await self._read_chain(), None
        if not head.number:
            keys = [key async for key in entry_keys(self._archive)]
        new = [key for key in keys if key not in self._chained]
        found = await read_each(self._archive, new, bytes)
        entries = {key: digest_of(data) for key, data in found.items() if is_sound(key, data)}
        for key in (key for key in new if key not in entries):
            log.warning("%s is missing or damaged, so it is not chained; run `ebbtide verify --repair`", key)
        if entries:
            log_id, now = self._context.bus.identity.log_id, format_time(self._context.clock.now())
            link = Link(log_id, head.number + 1, head.digest, now, entries)
            try:
                head = Checkpoint(link.number, await put_link(self._archive, link, self._key))
            except VerifyFailed:
                if (winner := (await read_links(self._archive)).get(link.number)) and winner.link:
                    return False
                raise
            self._chained.update(entries)
            log.info("the audit chain's checkpoint is %s", head)
        self._head = head
        return True

    async def _read_chain(self) -> Checkpoint:
        links = await read_links(self._archive)
        self._chained = {key for each in links.values() if each.link for key in each.link.entries}
        last = max(links, default=0)
        return Checkpoint(last, links[last].digest if last else "")
