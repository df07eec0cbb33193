"""Ebbtide's own events."""

from difflib import get_close_matches

import msgspec

from ebbtide.domain.events import OUTCOMES, Event, InvalidEvent, parse_event
from ebbtide.importers.files.objects import Item, mapped, objects
from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.parsed_file import ParsedFile, unused_options
from ebbtide.importers.files.paths import Fields
from ebbtide.importers.files.text import LEGACY_ENCODING, Text

_STAMPS = {"global_sequence", "received_at"}
_FIELDS = {*Event.__struct_fields__, *_STAMPS}


def is_native(fields: Fields, options: ImportOptions) -> bool:
    """An event with a misspelt field counts too, so that it is refused and not stored as a flat row."""
    foreign = fields.keys() - _FIELDS
    if options.named_columns:
        return not foreign and "body" in fields
    if not foreign:
        return True
    meant = "body" in fields or fields.get("outcome") in OUTCOMES
    misspelt = get_close_matches("outcome", foreign, cutoff=0.8)
    return "execution_id" in fields and (meant or ("event_type" in fields and bool(misspelt)))


def read_native(text: Text, options: ImportOptions) -> ParsedFile:
    if text.encoding == LEGACY_ENCODING and not options.encoding:
        text.encoding = "UTF-8"  # Programs write these files, so a stray byte is damage.

    def event_of(item: Item, raw: bytes) -> Event:
        try:
            return _event(item.fields, raw, options.execution_id)
        except InvalidEvent as error:
            if options.format or error.field in _FIELDS - {"time"} or error.field is None:
                raise
            raise ValueError(f"{error}; if these are not native events, give --format json") from None

    events, warnings = mapped(text, objects(text, options), event_of), unused_options(options, "native")
    title = f"native JSON ({text.details})"
    return ParsedFile(title, events, warnings=warnings, repeats_are_meant=True, bodies_are_rows=False)


def _event(fields: Fields, raw: bytes, execution_id: str | None) -> Event:
    is_record = fields.keys() >= _STAMPS
    supplied = {"execution_id": execution_id} if execution_id and "execution_id" not in fields else {}
    if is_record or supplied:
        members = msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
        kept = {key: value for key, value in members.items() if not (is_record and key in _STAMPS)}
        raw = msgspec.json.encode({**supplied, **kept})
    return parse_event(raw)
