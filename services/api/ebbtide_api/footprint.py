"""The part of the status that adds up all that a log stores."""

from typing import Any

from ebbtide.views.log import ProgressInfo

Json = dict[str, Any]


def describe_footprint(
    *, hot_bytes: int, views_bytes: int, nats_bytes: int, progress: ProgressInfo, packs: Json | None
) -> Json:
    """`packs` is the expirer's count of them, if it has made one."""
    return {
        "hot_bytes": hot_bytes,
        "views_bytes": views_bytes,
        "nats_bytes": nats_bytes,
        "archive_bytes": progress.archived_bytes + (packs["bytes"] if packs else 0),
    }
