"""The attributes of a CloudEvent in the JSON format, versions 0.3 and 1.0."""

from ebbtide.importers.files.paths import Fields

NAMES: dict[str, tuple[str, ...]] = {
    "execution_id": ("subject",),
    "event_type": ("type",),
    "time": ("time",),
    "event_id": ("id",),
}


def is_cloudevent(fields: Fields) -> bool:
    return "specversion" in fields
