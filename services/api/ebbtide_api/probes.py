"""Asking the stores themselves, for a status. A service with nothing to do would notice no loss."""

import asyncio
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from ebbtide.domain.errors import EbbtideError, Halted, HaltReason
from ebbtide.history.agreement import Agreement
from ebbtide.markers.marker import Unmarked
from ebbtide.stores.base import Reader, StoreError
from ebbtide.views.log import ProgressInfo

Json = dict[str, Any]
_ANSWER_SECONDS = 2


async def volume_of(store: Reader | None) -> Json | None:
    """None for a bucket, and for a volume that gives no answer."""
    with suppress(StoreError, TimeoutError):
        async with asyncio.timeout(_ANSWER_SECONDS):
            if store and (space := await store.space()):
                return asdict(space)
    return None


async def archive_error(agreement: Agreement, progress: ProgressInfo, *, archiving: bool) -> str | None:
    """Return why the archive can't be used, if it holds anything or is about to."""
    used, archive = bool(progress.archived or progress.last_decision), agreement.archive
    if archive is None:
        return "the api has no EBBTIDE_ARCHIVE_URL, and so can't read it" if progress.archived else None
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            if used or archiving:
                await agreement.check_archive()
    except TimeoutError:
        return f"{archive.name} gave no answer in {_ANSWER_SECONDS} s"
    except Halted as halt:
        # The other halts are the log's, and its services tell of them.
        return str(halt) if halt.code == HaltReason.ARCHIVE_BEHIND else None
    except EbbtideError as error:
        # An archive gets its marker with the first thing that is put there.
        return str(error) if used or not isinstance(error, Unmarked) else None
    return None
