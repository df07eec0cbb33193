"""Commands for a person to paste into a shell."""

import shlex


def command_for(command: str, argument: str) -> str:
    """Return one printable line that gives the command this very argument, whatever is in it."""
    return f"{command} {'-- ' * argument.startswith('-')}{_quoted(argument)}"


def _quoted(text: str) -> str:
    if text.isprintable():
        return shlex.quote(text)
    # A terminal would obey a control character, and copying may turn an odd space into a plain one.
    spelt = (
        each
        if each.isprintable() and each not in "'\\!"
        else "".join(f"\\{byte:03o}" for byte in each.encode())
        for each in text
    )
    return f"$'{''.join(spelt)}'"
