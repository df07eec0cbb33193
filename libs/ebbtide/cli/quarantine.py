"""`ebbtide quarantine`."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import click
import msgspec

from ebbtide.admin.commands import Commander, commanding
from ebbtide.bus.commands import CommandFailed
from ebbtide.cli.context import settings
from ebbtide.cli.terminal import counted, plain, print_json
from ebbtide.client.ingest import Ingest
from ebbtide.domain.errors import EbbtideError, UsageError
from ebbtide.domain.events import InvalidEvent, encode_event, parse_event

Entry = dict[str, Any]
_KEYS = click.argument("keys", metavar="[KEY]...", nargs=-1)


@click.group()
def quarantine() -> None:
    """Lines that were published to the tail, and were not events there."""


@quarantine.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object a line.")
def list_lines(as_json: bool) -> None:
    """Print each line, with its file's key and its reason."""

    async def show() -> None:
        async with commanding(settings()) as commander:
            async for entry in _entries(commander, ()):
                if as_json:
                    print_json(msgspec.json.encode(entry))
                else:
                    line = entry.get("line", "(not text)")
                    click.echo(
                        plain(f"{entry['key']}  {entry['global_sequence']}  {entry['reason']}  {line:.200}")
                    )

    asyncio.run(show())


@quarantine.command()
@_KEYS
def replay(keys: tuple[str, ...]) -> None:
    """Send again the lines that are valid events, such as those published to the wrong shard."""
    sent, stay, held = asyncio.run(_replay(keys))
    click.echo(f"Replayed {counted(sent, 'event')}.")
    for why in held.values():
        click.echo(plain(f"They are in the log now, but {why}"))
    if stay:
        raise EbbtideError(
            f"{counted(stay, 'line')} still can't be events. Mend and import what "
            "`quarantine list --json` prints, then run `quarantine drop`."
        )


@quarantine.command()
@_KEYS
@click.option("--force", is_flag=True, help="Required: these lines are kept nowhere else.")
def drop(keys: tuple[str, ...], force: bool) -> None:
    """Delete the lines of the named files, or of all. Those under a legal hold stay."""
    if not force:
        raise UsageError("these lines are kept nowhere else: add --force")

    async def remove() -> tuple[int, dict[str, str]]:
        async with commanding(settings()) as commander:
            found = [(entry["key"], entry["id"]) async for entry in _entries(commander, keys)]
            held = await _remove(commander, found)
            left = {(e["key"], e["id"]) async for e in _entries(commander, tuple(held))} if held else set()
            return sum(each not in left for each in found), held

    dropped, held = asyncio.run(remove())
    click.echo(f"Dropped {counted(dropped, 'line')}.")
    for why in held.values():
        more = f" So must lines in {counted(len(held) - 1, 'other file')}." if len(held) > 1 else ""
        raise EbbtideError(f"{why}.{more}")


async def _replay(keys: tuple[str, ...]) -> tuple[int, int, dict[str, str]]:
    done: list[tuple[str, str]] = []
    sent = stay = 0
    async with commanding(settings()) as commander:
        with Ingest(settings().ingest_url, settings().token) as ingest:
            async for entry in _entries(commander, keys):
                if lines := _events(entry):
                    sent += await asyncio.to_thread(ingest.append, b"\n".join(lines) + b"\n")
                    done.append((entry["key"], entry["id"]))
                else:
                    stay += 1
        return sent, stay, await _remove(commander, done)


def _events(entry: Entry) -> list[bytes]:
    """Each gets an id if it has none, so that a replay that is cut short can be run again."""
    try:
        events = [parse_event(line) for line in entry.get("line", "").encode().split(b"\n") if line.strip()]
    except InvalidEvent:
        return []
    for number, event in enumerate(events):
        event.event_id = f"quarantine:{entry['id']}:{number}" if event.event_id is None else event.event_id
    return [] if entry.get("truncated") else [encode_event(event) for event in events]


async def _entries(commander: Commander, keys: tuple[str, ...]) -> AsyncIterator[Entry]:
    cursor: Any = {}
    unseen = set(keys)
    while cursor is not None:
        page = await commander.call("pruner", "quarantine-list", cursor)
        for entry in page["entries"]:
            if not keys or entry["key"] in keys:
                unseen.discard(entry["key"])
                yield entry
        cursor = page["next"]
    if unseen:
        raise EbbtideError(f"there is no quarantine file {min(unseen)}")


async def _remove(commander: Commander, entries: list[tuple[str, str]]) -> dict[str, str]:
    """Return why lines stay in each file that has held ones."""
    held = {}
    by_key: dict[str, list[str]] = {}
    for key, entry_id in entries:
        by_key.setdefault(key, []).append(entry_id)
    for key, ids in by_key.items():
        try:
            await commander.call("pruner", "quarantine-remove", {"key": key, "ids": ids})
        except CommandFailed as error:
            if error.code != "held":
                raise
            held[key] = str(error)
    return held
