"""What the commands and the public client both do around a search."""

from collections.abc import Mapping
from typing import Any

from ebbtide_client.errors import Rejected

_IN_THE_FIRST_RELEASE = (
    "workflow",
    "status",
    "label",
    "parent_id",
    "source",
    "from",
    "to",
    "limit",
    "cursor",
)


def refuse_old_api(sent: Mapping[str, Any], warnings: list[str] | None) -> None:
    """Release 0.1.0, whose answers have no `warnings`, passes over a filter that it lacks, and lists all."""
    if warnings is not None:
        return
    unknown = [
        f"`{name}`" for name, value in sent.items() if name not in _IN_THE_FIRST_RELEASE and value is not None
    ]
    if isinstance(statuses := sent.get("status"), list | tuple) and len(statuses) > 1:
        unknown.append("several statuses")
    if unknown:
        raise Rejected(f"this api is too old to know {unknown[0]}; upgrade it", "old_api")
