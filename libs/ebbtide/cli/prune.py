"""`ebbtide prune --dry-run`."""

import asyncio
from collections import Counter
from typing import Any

import click
import msgspec
from rich.filesize import decimal as size

from ebbtide.bus.bus import connected
from ebbtide.bus.commands import request
from ebbtide.cli.context import settings
from ebbtide.cli.terminal import counted, plain, print_json
from ebbtide.domain.errors import UsageError
from ebbtide.domain.reasons import RELEASED_BY


@click.command()
@click.option("--dry-run", is_flag=True, help="Put parts through the gate, and delete nothing. Required.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def prune(dry_run: bool, as_json: bool) -> None:
    """Say which parts would go, and the bytes. It works with pruning off."""
    if not dry_run:
        raise UsageError(
            "only the pruner deletes, once EBBTIDE_PRUNE_ENABLED is on; add --dry-run to see what"
        )
    parts = asyncio.run(_ask())
    freed = sum(part["freed_bytes"] for part in parts)
    if as_json:
        print_json(msgspec.json.encode({"freed_bytes": freed, "parts": parts}))
        return
    kept: Counter[str] = Counter()
    for part in parts:
        if part["action"] == "keep":
            kept[part["reason"]] += part["bytes"]
            if part["detail"]:
                click.echo(plain(f"keep     {part['name']}  {part['reason']}: {part['detail']}"))
        else:
            click.echo(f"{part['action']:<9}{part['name']}  frees {part['freed_bytes']:,} bytes")
    going = sum(part["action"] in ("prune", "delete") for part in parts)
    rewritten = sum(part["action"] == "compact" for part in parts)
    estimate = f" and compact {rewritten:,} (an estimate)" if rewritten else ""
    rounded = f" ({size(freed)})" if freed >= 1000 else ""
    click.echo(f"Would remove {counted(going, 'part')}{estimate}, freeing {freed:,} bytes{rounded}.")
    for reason, held in (+kept).most_common():
        click.echo(f"Would keep {size(held)}: {reason}, released by {RELEASED_BY[reason]}.")


async def _ask() -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = []
    async with connected(settings(), "cli") as connection:
        after: str | None = ""
        while after is not None:
            page = await request(connection, settings().log, "prune-dry-run", {"after": after}, 600)
            parts, after = parts + page["parts"], page["next"]
    return parts
