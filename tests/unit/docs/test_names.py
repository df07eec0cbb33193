"""The commands, options, variables and make targets that the manual names all exist."""

import re
from pathlib import Path

import click

from ebbtide.cli import audit_verify
from ebbtide.cli.main import main
from ebbtide.config.settings import unknown_variables

ROOT = Path(__file__).parents[3]
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)


def code():
    """Each line of a shell block without its comment, and each quotation in the prose."""
    for language, text in _BLOCK.findall(MANUAL):
        if language in ("sh", "console"):
            yield from re.sub(r"\s#.*", "", text).replace("\\\n", "").splitlines()
    yield from re.findall(r"`([^`]+)`", _BLOCK.sub("", MANUAL))


def mistakes_in(words):
    command, context = main, click.Context(main)
    while isinstance(command, click.Group) and words and re.fullmatch(r"[a-z][a-z-]*", words[0]):
        name, *words = words
        if (command := command.get_command(context, name)) is None:
            return [name]
    if words[:1] == ["verify"]:  # `audit` takes any other word for an id.
        command = audit_verify.verify
    known = {name for each in command.get_params(context) for name in (*each.opts, *each.secondary_opts)}
    return [] if words[:1] == ["COMMAND"] else sorted(set(re.findall(r"--[a-z-]+", " ".join(words))) - known)


def test_every_command_and_option_exists():
    found = (re.search(r"(?:^|[A-Z_]=\S+ |\$ |-- )ebbtide\s+([^|]*)", line) for line in code())
    commands = {match[1]: match[1].split() for match in found if match}
    assert len(commands) > 100
    assert mistakes_in(["hold", "place", "--reasons"]) == ["--reasons"]
    assert {line: wrong for line, words in commands.items() if (wrong := mistakes_in(words))} == {}


def test_every_variable_is_a_setting():
    names = set(re.findall(r"\bEBBTIDE_[A-Z_]+", MANUAL))
    assert [each for each in unknown_variables(dict.fromkeys(names, "1")) if "not a setting" in each] == []


def test_every_make_target_exists():
    named = {match[1] for line in code() if (match := re.match(r"make ([a-z-]+)", line))}
    assert named - set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M)) == set()
