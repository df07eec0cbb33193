"""What a pack's two files share: how values go into Parquet and come out of it."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

INSTANT = pa.timestamp("us", "UTC")
TEXT, NUMBER = pa.string(), pa.int64()
REFS, LABELS = pa.list_(TEXT), pa.map_(TEXT, TEXT)
UNREADABLE = (pa.ArrowException, OSError, KeyError, ValueError, TypeError, OverflowError)


def open_writer(sink: Any, schema: Any, repeating: Sequence[str], searched: Sequence[str]) -> Any:
    """`repeating` columns have few values; `searched` ones get statistics."""
    numbers = [field.name for field in schema if field.type in (INSTANT, NUMBER)]
    return pq.ParquetWriter(
        sink,
        schema,
        compression="zstd",
        compression_level=6,
        use_dictionary=list(repeating),
        column_encoding=dict.fromkeys(numbers, "DELTA_BINARY_PACKED"),
        write_statistics=list(searched),
        write_page_checksum=True,
        store_schema=False,
    )


def table_of(schema: Any, rows: Sequence[Sequence[Any]]) -> Any:
    columns = zip(*rows, strict=True) if rows else [[]] * len(schema)
    return pa.table(
        [pa.array(values, f.type) for values, f in zip(columns, schema, strict=True)], schema=schema
    )


def rows_in(schema: Any, table: Any) -> list[tuple[Any, ...]]:
    """Instants come back as microseconds."""
    columns = []
    for field in schema:
        column = table.column(field.name)
        if column.null_count == len(column):
            columns.append([None] * len(column))
        else:
            chunks = (each.view(NUMBER) if field.type == INSTANT else each for each in column.chunks)
            columns.append([value for each in chunks for value in each.to_pylist()])
    return list(zip(*columns, strict=True))
