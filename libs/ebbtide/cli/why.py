"""`ebbtide why`."""

from typing import Any

import click
import msgspec
from rich.filesize import decimal as size

from ebbtide.cli.context import api_get
from ebbtide.cli.terminal import counted, plain, print_json
from ebbtide.client.api import execution_path
from ebbtide.domain.shell import command_for

_PARTS_SHOWN = 10


@click.command()
@click.argument("target", metavar="ID|PART")
@click.option("--json", "as_json", is_flag=True, help="Print the api's answer.")
def why(target: str, as_json: bool) -> None:
    """Say what keeps an execution or a part hot, and when an execution expires."""
    answer = api_get(execution_path(target).replace("/executions/", "/why/", 1))
    if as_json:
        print_json(msgspec.json.encode(answer))
        return
    for line in _execution(answer) if "execution_id" in answer else _part(answer):
        click.echo(plain(line))


def _execution(answer: dict[str, Any]) -> list[str]:
    execution_id, status, reason = answer["execution_id"], answer["status"], answer["reason"]
    heading = f"Execution {execution_id}" + (f" ({status})" if status != reason else "")
    lines = [f"{heading}: {reason}", answer["detail"]]
    if answer["released_by"]:
        command = command_for("abandon", execution_id)
        lines.append(f"Released by {answer['released_by'].replace('abandon ID', command)}.")
    if parts := answer["parts"]:
        lines.append(f"{counted(answer['hot_records'], 'record')} in {counted(len(parts), 'part')}:")
        lines += [
            f"  {part['name']}  {size(part['bytes'])}  {part['reason']}" for part in parts[:_PARTS_SHOWN]
        ]
    lines += [f"  and {len(parts) - _PARTS_SHOWN:,} more"] * (len(parts) > _PARTS_SHOWN)
    return [*lines, *answer.get("retention", {}).get("details", ())]


def _part(answer: dict[str, Any]) -> list[str]:
    contents = f"{size(answer['bytes'])}, {counted(answer['records'], 'record')}"
    lines = [f"Part {answer['name']} ({contents}): {answer['reason']}"]
    lines += [answer["detail"]] if answer["detail"] else []
    lines += [f"It is evicted, and read from {answer['evicted_to']}."] if answer["evicted_to"] else []
    lines.append(f"Released by {answer['released_by']}.")
    return lines + [f"  held by {each['execution_id']}: {each['reason']}" for each in answer["held_by"]]
