"""`ebbtide run`."""

import asyncio
import os
import signal
from functools import partial

import click
import uvloop

from ebbtide.cli.context import service_settings
from ebbtide.cli.terminal import COMPLAINTS
from ebbtide.config.settings import variable
from ebbtide.domain.errors import EbbtideError
from ebbtide.runtime.logs import json_complaint, start_logging
from ebbtide.runtime.memory import keep_heap_compact, loading
from ebbtide.runtime.process import Process, check_needs, run_once
from ebbtide.runtime.service import find_service
from ebbtide.telemetry import tracing


@click.command()
@click.argument("name", metavar="SERVICE")
@click.option("--once", is_flag=True, help="Do the work now due, and exit 1 if any of it failed or is left.")
def run(name: str, once: bool) -> None:
    """Run one service."""
    # Not from the settings, since a mistake in those is among the things to report.
    if os.environ.get(variable("log_format"), "").strip().lower() != "json":
        _run(name, once)
        return
    click.get_current_context().meta[COMPLAINTS] = partial(json_complaint, name)
    try:
        _run(name, once)
    except (EbbtideError, OSError):
        raise
    except Exception as error:
        json_complaint(name, "Error", f"the {name} failed: {type(error).__name__}", error)
        raise SystemExit(1) from None


def _run(name: str, once: bool) -> None:
    given = service_settings()
    with loading():
        service = find_service(name)
    check_needs(service, given)
    start_logging(given, name)
    keep_heap_compact(reuses_buffers=service.carries_events)

    received: list[int] = []

    async def until_signalled() -> None:
        stopping = asyncio.Event()

        def stop(number: int) -> None:
            received.append(number)
            stopping.set()

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
        if not once:
            await Process(service, given, stopping).run()
        elif failed := await run_once(service, given, stopping):
            raise EbbtideError(f"{failed} of the {name}'s tasks failed; the log above names them")

    with tracing.exporting(name, given.log):
        uvloop.run(until_signalled())
    if once and received:
        unfinished = f"the {name} was stopped before its work was done; run it again to go on"
        raise KeyboardInterrupt(unfinished) if signal.SIGINT in received else EbbtideError(unfinished)
