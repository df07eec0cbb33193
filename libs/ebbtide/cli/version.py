import click

from ebbtide.domain.version import __version__


@click.command()
def version() -> None:
    """Print the version."""
    click.echo(f"ebbtide {__version__}")
