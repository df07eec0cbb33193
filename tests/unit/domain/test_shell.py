import subprocess

import pytest

from ebbtide.domain.shell import command_for

ODD = [
    "a b",
    " a  ",
    "it's",
    '"q"',
    "$(x) `y` !z *",
    "a\\nb",
    "~",
    "#",
    "é",
    "a\nb\n",
    "\x1b[2J'\\!7",
    "\xa0\u202e",
]


@pytest.mark.parametrize("text", ["plain", *ODD, "-x", "--force", "-\t"])
def test_a_shell_gives_the_command_the_very_text(text):
    command = command_for(r"printf '%s\0'", text)
    words = subprocess.run(["bash", "-c", command], capture_output=True, check=True).stdout.decode()
    assert command.isprintable()
    assert words.split("\0")[:-1] == ["--"] * text.startswith("-") + [text]
