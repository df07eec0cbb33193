"""`ebbtide check`."""

import asyncio
from collections import Counter

import click

from ebbtide.admin.check import check_role
from ebbtide.admin.grants import ROLES
from ebbtide.cli.context import settings
from ebbtide.cli.terminal import plain
from ebbtide.domain.errors import EbbtideError


@click.command()
@click.argument("role", metavar="[SERVICE]", type=click.Choice(ROLES), default="operator")
@click.option("--strict", is_flag=True, help="Exit 1 also for a permission in excess.")
def check(role: str, strict: bool) -> None:
    """Try each connection and permission with the present settings. It changes nothing.

    SERVICE may also be producer, subscriber or, by default, operator.
    """

    async def show() -> Counter[str]:
        tally: Counter[str] = Counter()
        async for result in check_role(settings(), role):
            tally[result.verdict] += 1
            click.echo(plain(f"{result.verdict:8} {result.what}"))
            if result.remedy:
                click.echo(plain(f"{'':8} Remedy: {result.remedy}."))
        return tally

    tally = asyncio.run(show())
    summary = f"{tally['failed']} failed, {tally['excess']} in excess, {tally['untried']} not tried"
    if tally["failed"] or (strict and tally["excess"]):
        raise EbbtideError(f"the {role}'s access is wrong: {summary}")
    click.echo(f"The {role} has what was tried: {summary}.")
