"""Unpacks the nats-server of a Debian suite, from the machine's own mirror. Needs apt, but not root.

Usage: unpack_nats.py SUITE PROGRAM
"""

import sys
from pathlib import Path

from ebbtide.local.nats_binary import unpack_debians, version_of

if len(sys.argv) != 3:
    sys.exit(__doc__)
program = Path(sys.argv[2]).absolute()
unpack_debians(sys.argv[1], program)
print(f"Debian {sys.argv[1]} has nats-server", ".".join(map(str, version_of(program) or ())))
