"""Printing text that others wrote, so that it can't act on the terminal."""

import re
import sys

import click

# Controls, line separators, bidirectional overrides, and surrogates, which can't be encoded.
_ACTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ACTIVE_IN_JSON = re.compile(r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")

COMPLAINTS = "ebbtide.complaints"
"""The key in click's `meta` under which a command may put its own way to complain."""


def plain(text: object) -> str:
    """Return one line, with every character that a terminal would obey spelt out."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def complain(heading: str, message: str) -> None:
    context = click.get_current_context(silent=True)
    if context and COMPLAINTS in context.meta:
        context.meta[COMPLAINTS](heading, message)
        return
    lines = "\n  ".join(plain(line) for line in message.split("\n"))
    click.echo(f"{heading}: {lines}", err=True)


def print_json(line: bytes) -> None:
    """Print JSON text without decoding its values, which would round them."""
    if sys.stdout.isatty():
        # These can stand only inside a string, where the escape means the same value.
        text = _ACTIVE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", line.decode(errors="replace"))
        click.echo(text.encode())
    else:
        sys.stdout.buffer.write(line + b"\n")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
