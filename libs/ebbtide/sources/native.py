"""Ebbtide's own events, one JSON object a line."""

from collections.abc import Iterator

import msgspec

from ebbtide.domain.events import Event, InvalidEvent, parse_event
from ebbtide.sources.options import COLUMN_OPTIONS, ImportOptions
from ebbtide.sources.reading import BadRow, Reading
from ebbtide.sources.text import LEGACY_ENCODING, Text


def read_native(text: Text, options: ImportOptions) -> Reading:
    if text.encoding == LEGACY_ENCODING and not options.encoding:
        text.encoding = "UTF-8"  # Programs write these files, so a stray byte is damage.
    unused = [COLUMN_OPTIONS[field] for field in options.columns]
    unused += ["--label-column"] if options.label_columns else []
    warnings = [f"native events have no columns, so these do nothing: {', '.join(unused)}"] if unused else []
    events = _events(text, options.execution_id)
    return Reading(f"native JSON lines ({text.encoding})", events, warnings=warnings, repeats_are_meant=True)


def _events(text: Text, execution_id: str | None) -> Iterator[tuple[int, Event] | BadRow]:
    for number, line in enumerate(text.lines(), 1):
        if not (line := line.strip()):
            continue
        try:
            yield number, _event(line.encode(), execution_id)
        except InvalidEvent as error:
            advice = "; write one event a line, as `jq -c` does" if line[0] == "[" or line == "{" else ""
            yield BadRow(text.name, number, f"{error}{advice}")


def _event(line: bytes, execution_id: str | None) -> Event:
    try:
        return parse_event(line)
    except InvalidEvent as error:
        if error.field != "execution_id" or execution_id is None:
            raise
        try:
            fields = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
        except msgspec.DecodeError:
            raise error from None
    return parse_event(msgspec.json.encode({"execution_id": execution_id, **fields}))
