import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from ebbtide.domain.events import encode_event
from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.staged_file import stage


@pytest.fixture
def events_of(tmp_path: Path) -> Callable[..., list[dict[str, Any]]]:
    """The events that a file with this content would send; those that follow from them only if `derived`."""

    def read(content: str | bytes, derived: bool = False, **options: Any) -> list[dict[str, Any]]:
        path = tmp_path / "export"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with stage(str(path), ImportOptions(**options)) as staged:
            if not derived:
                return [json.loads(encode_event(event)) for event in staged.own_events()]
            return [json.loads(line) for batch in staged.batches for line in batch.lines.splitlines()]

    return read


@pytest.fixture
def warnings_of(tmp_path: Path) -> Callable[..., str]:
    """The warnings about a file with this content, one a line."""

    def read(content: str | bytes, **options: Any) -> str:
        path = tmp_path / "export"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with stage(str(path), ImportOptions(**options)) as staged:
            return "\n".join(staged.warnings)

    return read
