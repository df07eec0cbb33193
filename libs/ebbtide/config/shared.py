"""The settings on which services must agree, in a form that is safe to publish."""

from ebbtide.config.settings import Settings, variable

_USED_BY = {
    "hot_url": ("sealer", "replicator", "archiver", "pruner", "expirer", "api"),
    "archive_url": ("replicator", "archiver", "pruner", "expirer", "api"),
    "replica_urls": ("replicator", "archiver", "pruner", "expirer", "api"),
    "retention_hours": ("archiver", "pruner"),
    "archive_enabled": ("archiver", "pruner"),
    "prune_enabled": ("replicator", "pruner", "expirer"),
    "prune_grace_secs": ("replicator", "pruner"),
}


def shared_settings(settings: Settings, service: str) -> dict[str, str]:
    return {
        variable(name): _spell(getattr(settings, name))
        for name, users in _USED_BY.items()
        if service in users
    }


def _spell(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(sorted(map(_spell, value))) or "unset"
    if isinstance(value, bool):
        return str(value).lower()
    return "unset" if value is None else str(getattr(value, "name", value))
