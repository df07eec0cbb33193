"""Only `deletion` destroys. An import contract guards the door; this reads the source for ways round it.

It finds mistakes, not disguises: a name that is put together at run time gets past it.
"""

import ast
import re
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
THE_DOOR = ("ebbtide/deletion/*", "ebbtide/stores/destructive.py", "ebbtide/bus/destructive.py")

# Each is matched against the end of a dotted name, with imports resolved.
NAMES = {
    "unlocking": r"_reopened_as|_may_replace|destructive(\..+)?|unlock",
    "back end": r"_backend|_open_backend|_backend_for|\w+Backend|stores\.(s3|cloud|directory|tree)(\..+)?",
    "stream request": r"purge_stream|delete_stream|update_stream|delete_msg|purge|purge_deletes",
    "SDK call": r"(delete|put|copy)_(objects?|bucket\w*)|upload_file(obj)?|(delete|put|copy|rename)_async"
    r"|obstore\.(delete|put|copy)",
    "file removal": r"unlink|rmtree|rmdir|removedirs|renames?|f?truncate|os\.(remove|replace)|shutil\.move",
}
REQUEST = re.compile(r"STREAM\.(PURGE|DELETE|MSG\.DELETE|UPDATE|RESTORE|$)|Nats-Rollup")
_TELLING = (ast.Import, ast.ImportFrom, ast.Attribute, ast.Call, ast.Constant, ast.FunctionDef)

ALLOWED = {
    ("ebbtide/stores/handles.py", "unlocking"): "defines the lock",
    ("ebbtide_client/bus/jetstream.py", "unlocking"): "defines the lock",
    ("ebbtide/stores/handles.py", "back end"): "a handle passes reads and permitted writes to its back end",
    ("ebbtide/stores/factory.py", "back end"): "builds each back end, and gives out only a handle",
    ("ebbtide/stores/directory.py", "back end"): "is a back end",
    ("ebbtide/stores/s3.py", "SDK call"): "is a back end",
    ("ebbtide/stores/cloud.py", "SDK call"): "is a back end",
    ("ebbtide/stores/directory.py", "file removal"): "is a back end",
    ("ebbtide/stores/tree.py", "file removal"): "the directory back end's system calls",
    ("ebbtide/stores/staged_files.py", "file removal"): "unfinished writes, which never had a key",
    ("ebbtide/admin/grants.py", "stream request"): "names requests in permissions, and sends none",
    ("ebbtide/bus/provision.py", "stream request"): "updates streams, but to no limit below what one holds",
    ("ebbtide/views/database.py", "file removal"): "the views' SQLite file, which is built again from facts",
    ("ebbtide/export/destination.py", "file removal"): "an export's draft, and the output that was asked for",
    ("ebbtide/importers/table/checkpoint.py", "file removal"): "an import's own checkpoint",
    ("ebbtide/cli/import_check.py", "file removal"): "the files that `--check` writes, and their drafts",
    ("ebbtide/local/data_dir.py", "file removal"): "the file of a running node's ports",
    ("ebbtide/local/nats_binary.py", "file removal"): "moves a fetched program into its cache",
}


def ways_round(source):
    """Return the kind and the line of each."""
    nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, _TELLING)]
    imported = dict(pair for node in nodes for pair in imports_in(node))
    found = set()
    for node in nodes:
        for name in names_in(node, imported):
            found |= {(kind, node.lineno) for kind in kinds_of(name)}
        match node:
            case ast.Constant(str(text)) if REQUEST.search(text):
                found.add(("stream request", node.lineno))
            # Only a path's `replace` takes one argument.
            case ast.Call(ast.Attribute(attr="replace"), [_], []):
                found.add(("file removal", node.lineno))
    return found


@cache
def kinds_of(name):
    return [kind for kind, end in NAMES.items() if re.search(rf"(^|\.)({end})$", name)]


def imports_in(node):
    match node:
        case ast.Import(aliases):
            return [(each.asname or each.name, each.name) for each in aliases]
        case ast.ImportFrom(module, aliases):
            return [(each.asname or each.name, f"{module}.{each.name}") for each in aliases]
    return []


def names_in(node, imported):
    match node:
        case ast.Attribute(ast.Name(owner), name):
            return [f"{imported.get(owner, '')}.{name}"]
        case ast.Attribute(attr=name) | ast.Call(ast.Name("getattr"), [_, ast.Constant(str(name)), *_]):
            return [name]
        case ast.FunctionDef("_may_replace" | "_reopened_as" as name):
            return [name]
    return [name for _, name in imports_in(node)]


def test_nothing_outside_deletion_can_destroy():
    found = {}
    for package in (
        ROOT / "libs/ebbtide",
        ROOT / "libs/client/ebbtide_client",
        *ROOT.glob("services/*/ebbtide_*"),
    ):
        for path in package.rglob("*.py"):
            name = path.relative_to(package.parent).as_posix()
            if not any(fnmatchcase(name, door) for door in THE_DOOR):
                for kind, line in ways_round(path.read_text()):
                    found.setdefault((name, kind), []).append(line)
    assert {place: lines for place, lines in found.items() if place not in ALLOWED} == {}
    assert ALLOWED.keys() - found.keys() == set(), "these exceptions are no longer needed"


SAMPLES = {
    "unlocking": [
        "store._reopened_as(Mine)",
        "getattr(stream, '_reopened_as')(Mine)",
        "class Mine(WriteHandle):\n def _may_replace(self, key): return True",
        "from ebbtide.stores import destructive",
        "from ebbtide.deletion.tail import unlock as key",
    ],
    "back end": [
        "context.hot._backend.delete(keys)",
        "getattr(store, '_backend', None)",
        "from ebbtide.stores.s3 import S3Backend as Client",
        "from ebbtide.stores import factory\nfactory.DirectoryBackend(url)",
        "from ebbtide.stores.factory import _backend_for",
        "from ebbtide.stores import tree",
    ],
    "stream request": [
        "stream._api('STREAM.PURGE', {})",
        "connection.api(f'STREAM.DELETE.{name}')",
        "client.request('$JS.API.STREAM.MSG.DELETE.' + name)",
        "connection.api(f'STREAM.UPDATE.{name}', {'max_msgs': 1})",
        "connection.api(f'STREAM.{operation}.{name}')",
        "stream.append(subject, b'', {'Nats-Rollup': 'all'})",
        "client.jetstream().purge_stream(name)",
        "manager.delete_stream(name)",
        "manager.delete_msg(name, 1)",
    ],
    "SDK call": [
        "client.delete_object(Key=key)",
        "partial(client.delete_objects, Delete=batch)",
        "client.put_object(Key=key)",
        "client.put_bucket_lifecycle_configuration(**rules)",
        "import obstore as sdk\nsdk.delete(store, key)",
        "from obstore import delete_async",
    ],
    "file removal": [
        "(folder / name).unlink()",
        "import shutil\nshutil.rmtree(folder)",
        "import shutil\nshutil.move(old, new)",
        "import os\nos.remove(path)",
        "from os import replace as swap",
        "path.rename(other)",
        "path.replace(other)",
        "file.truncate(0)",
    ],
}


@pytest.mark.parametrize(("kind", "source"), [(kind, each) for kind in SAMPLES for each in SAMPLES[kind]])
def test_each_way_round_is_caught(kind, source):
    assert {found for found, _ in ways_round(source)} == {kind}


def test_what_only_looks_alike_is_let_through():
    source = """
from dataclasses import replace
text.replace("a", "b"), time.replace(tzinfo=None), names.remove(name), replace(part, local=False)
files.delete(nominees, survey), connection.api("STREAM.MSG.GET.log")
"""
    assert ways_round(source) == set()
