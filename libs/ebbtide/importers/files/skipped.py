"""The file that collects the rows which an import leaves out."""

import json
from typing import IO

from ebbtide.importers.files.parsed_file import BadRow


class SkippedRows:
    """Writes each bad row to a file, with its cause."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self.count = 0

    def add(self, row: BadRow) -> None:
        entry = {"file": row.source, "line": row.line, "cause": row.cause, "row": row.text.rstrip("\r\n")}
        # Flushed, so that a row is on record before those around it are sent.
        print(json.dumps(entry), file=self._file, flush=True)
        self.count += 1
