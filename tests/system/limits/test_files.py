import gzip
import subprocess
import sys

import pytest
import zstandard

from ebbtide.policy.parser import InvalidPolicy, parse_policy
from tests.system.limits.capped import CAP_MB, MIB, needs_proc

CHECK = """
import os, sys
from ebbtide.domain.errors import EbbtideError
from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.staged_file import stage

for path in sys.argv[1:]:
    try:
        with stage(path, ImportOptions()) as staged:
            print(staged.events)
    except EbbtideError as error:
        print(error)
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


@needs_proc
def test_an_import_refuses_bombs_and_takes_what_merely_packs_well(tmp_path):
    line = b'{"execution_id":"a","event_type":"t"}\n'
    files = {
        "spaces.gz": gzip.compress(line) + gzip.compress(b" " * MIB) * 8,
        "spaces.zst": zstandard.compress(line) + zstandard.compress(b" " * 16 * MIB) * 10_000,
        "endless-text.gz": gzip.compress(b'{"body":"') + gzip.compress(b"x" * MIB) * 12,
        "endless-row.gz": gzip.compress(b"case,activity\n" + b'"\n",' * 1024)
        + gzip.compress(b'"' + b"x" * 100_000 + b'\n",') * 300,
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    command = [sys.executable, "-c", CHECK, *(tmp_path / name for name in files)]
    said = subprocess.run(
        command, capture_output=True, text=True, timeout=200, check=True
    ).stdout.splitlines()
    assert said[0] == "1"
    assert "unpacks to more than 10,000 times its size" in said[1]
    assert all("an event may take 4,194,304 bytes" in each for each in said[2:4]), said
    assert int(said[4]) * 1024 < CAP_MB * 10**6


def test_a_policy_is_bounded_in_bytes_rules_and_aliases():
    for most, make in (
        (256 * 1024, lambda n: b"rules: [] #".ljust(n, b"x")),
        (200, lambda n: b"rules:\n" + b"- hot_hours: 1\n" * n),
    ):
        assert parse_policy(make(most), "p").digest
        with pytest.raises(InvalidPolicy):
            parse_policy(make(most + 1), "p")
    doubling = "".join(f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}]\n" for n in range(40))
    with pytest.raises(InvalidPolicy, match="too many values"):
        parse_policy(f"k0: &k0 x\n{doubling}".encode(), "p")
