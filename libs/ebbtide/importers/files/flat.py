"""JSON objects that are read by their columns: flat JSON, NoETL's rows and CloudEvents."""

from collections.abc import Iterator

from ebbtide.domain.events import Event
from ebbtide.importers.files.objects import Item, mapped, objects
from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.parsed_file import BadRow, ParsedFile
from ebbtide.importers.files.paths import Fields, leaf_paths, value_at
from ebbtide.importers.files.rows import RowMapper
from ebbtide.importers.files.text import Text

_TITLES = {"noetl": "NoETL JSON", "cloudevents": "CloudEvents"}
_MOST_KEYS = 10_000
_INHERITED = ("execution_id", "parent_execution_id")


def read_flat(text: Text, options: ImportOptions) -> ParsedFile:
    def rows() -> Iterator[Fields]:
        return (_row(item) for item in objects(text, options) if isinstance(item, Item))

    def values_of(name: str) -> Iterator[str]:
        return (value for row in rows() if isinstance(value := value_at(row, name), str))

    title = f"{_TITLES.get(options.format or '', 'flat JSON')} ({text.details})"
    keys = _keys(rows(), options)
    if keys is None:
        return ParsedFile(title, (item for item in objects(text, options) if isinstance(item, BadRow)))
    mapper = RowMapper(text.name, keys, options, values_of)

    def event_of(item: Item, raw: bytes) -> Event:
        return mapper.event(_row(item), raw)

    return mapper.parsed(title, mapped(text, objects(text, options), event_of))


def _row(item: Item) -> Fields:
    """An API's answer for one execution may name it once, beside the events."""
    if not item.envelope:
        return item.fields
    return {**{key: item.envelope[key] for key in _INHERITED if key in item.envelope}, **item.fields}


def _keys(rows: Iterator[Fields], options: ImportOptions) -> list[str] | None:
    """Every row counts, since JSON leaves out what is empty: the first parent may be in the last."""
    keys: dict[str, None] = {}
    shapes: set[int] = set()
    sought = set(options.named_columns)
    for row in rows:
        if len(shapes) < _MOST_KEYS and (shape := hash(tuple(row))) not in shapes:
            shapes.add(shape)
            keys |= dict.fromkeys(leaf_paths(row) if len(keys) < _MOST_KEYS else ())
        if found := [name for name in sought if value_at(row, name) is not None]:
            keys |= dict.fromkeys(found)
            sought.difference_update(found)
    return list(keys) if shapes else None
