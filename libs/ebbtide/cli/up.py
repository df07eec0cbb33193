"""`ebbtide up`: the whole system on this machine."""

import contextlib
import os
import signal
from pathlib import Path

import click

from ebbtide.cli.terminal import complain
from ebbtide.config.settings import unknown_variables, variable
from ebbtide.local.plan import DEFAULT_PORT, plan_local
from ebbtide.local.supervisor import Supervisor


class _StopRequested(BaseException):
    """A signal asked the system to stop."""


def _stop_on_signals() -> None:
    requested = False

    def request_stop(*_: object) -> None:
        nonlocal requested
        # A wrapper may pass on a signal that we got too; the repeat must not cut the stop short.
        if not requested:
            requested = True
            raise _StopRequested

    signal.signal(signal.SIGTERM, request_stop)
    signal.signal(signal.SIGINT, request_stop)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, request_stop)


@click.command()
@click.option(
    "--data-dir",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="Where everything is kept, unless settings name other places.",
)
@click.option(
    "--port",
    type=int,
    default=DEFAULT_PORT,
    show_default=True,
    help="The api's port; the others follow it. 0 picks free ports.",
)
@click.option("--archive", is_flag=True, help="Copy finished executions to the archive.")
@click.option("--prune", is_flag=True, help="Delete hot parts once they are archived. Needs --archive.")
def up(data_dir: Path, port: int, archive: bool, prune: bool) -> None:
    """Run NATS and every service on loopback, restarting any that dies, until Ctrl-C."""
    for warning in unknown_variables(os.environ):
        complain("Warning", warning)
    plan = plan_local(data_dir, os.environ, port=port, archive=archive, prune=prune)
    with contextlib.suppress(_StopRequested):
        _stop_on_signals()
        with Supervisor(plan) as supervisor:
            found = supervisor.endpoints
            click.echo(f"Ebbtide is ready: api {found.api}, ingest {found.ingest}, NATS {found.nats}")
            if port != DEFAULT_PORT:
                click.echo(
                    f"For other commands: export {variable('api_url')}={found.api} "
                    f"{variable('ingest_url')}={found.ingest} {variable('nats_url')}={found.nats}"
                )
            supervisor.wait()
