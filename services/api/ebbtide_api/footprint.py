"""The part of the status that adds up all that a log stores."""

from typing import Any

from ebbtide.views.log import ProgressInfo, ShardInfo

Json = dict[str, Any]


def describe_footprint(
    *, hot_bytes: int, views_bytes: int, nats_bytes: int, progress: ProgressInfo, packs: Json | None
) -> Json:
    """`packs` is the expirer's count of them, if it has made one."""
    archive_bytes, archive_objects = _archive(progress, packs)
    return {
        "hot_bytes": hot_bytes,
        "views_bytes": views_bytes,
        "nats_bytes": nats_bytes,
        "archive_bytes": archive_bytes,
        "archive_objects": archive_objects,
    }


def describe_savings(shards: list[ShardInfo], unsealed_bytes: int, footprint: Json) -> Json:
    return {
        "received_bytes": unsealed_bytes + sum(shard.received_bytes or 0 for shard in shards),
        "kept_bytes": sum(footprint[f"{place}_bytes"] for place in ("hot", "views", "nats", "archive")),
        "whole": all(shard.received_all for shard in shards if shard.last_seal),
    }


def _archive(progress: ProgressInfo, packs: Json | None) -> tuple[int, int | None]:
    if packs and progress.unpacked_bytes is not None:
        return progress.unpacked_bytes + packs["bytes"], progress.unpacked_objects + packs["objects"]
    # The views know each execution's share of its pack, but not how many packs there are.
    nothing_is_packed = progress.archived_bytes == progress.unpacked_bytes
    return progress.archived_bytes, progress.unpacked_objects if nothing_is_packed else None
