"""A Parquet file, whose rows become JSON objects with their types."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from itertools import islice
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.events import InvalidEvent, check_size
from ebbtide.importers.files.grid import distinct_keys
from ebbtide.importers.files.noetl import is_noetl
from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.parsed_file import BadRow, ParsedFile, Row
from ebbtide.importers.files.paths import fields_of, value_at
from ebbtide.importers.files.rows import RowMapper, with_paths
from ebbtide.importers.files.source import Source

# Few, since each may be as large as an event.
_ROWS_AT_ONCE = 64
_BUFFER_BYTES = 64 * 1024
_OPENING_ROWS = 8
_encode = msgspec.json.Encoder(decimal_format="number").encode


def read_parquet(source: Source, options: ImportOptions) -> ParsedFile:
    with _library_errors(source.name):
        file = pq.ParquetFile(source.seekable(), buffer_size=_BUFFER_BYTES, pre_buffer=False)
        keys = distinct_keys(file.schema_arrow.names)
        types = [_with_times_as_text(field.type) for field in file.schema_arrow]

    def rows() -> Iterator[dict[str, Any]]:
        with _library_errors(source.name):
            for batch in file.iter_batches(_ROWS_AT_ONCE, use_threads=False):
                columns = (cells.cast(to).to_pylist() for cells, to in zip(batch.columns, types, strict=True))
                yield from (dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True))

    def values_of(name: str) -> Iterator[str]:
        return (value for row in rows() if isinstance(value := value_at(row, name), str))

    if not options.format and is_noetl(islice(rows(), _OPENING_ROWS)):
        options = replace(options, format="noetl")
    mapper = RowMapper(source.name, with_paths(keys, options), options, values_of)
    title = "NoETL Parquet" if options.format == "noetl" else "Parquet"
    return mapper.parsed(title, _events(source.name, rows(), mapper))


def _events(name: str, rows: Iterator[dict[str, Any]], mapper: RowMapper) -> Iterator[Row | BadRow]:
    for number, row in enumerate(rows, 1):
        body = _encode(_spelt_out(row))
        try:
            check_size(body)
            # Here NaN becomes null, as data frames mean it: it must not be taken for an id.
            yield number, mapper.event(fields_of(_encode(row)), body), body.decode()
        except InvalidEvent as error:
            yield BadRow(name, number, str(error), body.decode(), "row")


def _with_times_as_text(kind: Any) -> Any:
    """Python's own times would lose nanoseconds."""
    if pa.types.is_temporal(kind):
        return pa.string()
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_with_times_as_text(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_with_times_as_text(kind.key_type), _with_times_as_text(kind.item_type))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(_with_times_as_text(kind.value_type))
    return kind


def _spelt_out(value: Any) -> Any:
    """JSON has no NaN or Infinity, so the body keeps them as text."""
    if isinstance(value, float) and not math.isfinite(value):
        return str(Decimal(value))
    if isinstance(value, dict):
        return {key: _spelt_out(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_spelt_out, value))
    return value


@contextmanager
def _library_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise EbbtideError(f"{name} can't be read as Parquet ({error!s:.200}); export it again") from None
