"""Finding whose events a store holds, from its bytes alone."""

import gzip
import io
import re
from collections import defaultdict
from contextlib import suppress
from urllib.parse import urlsplit

import psycopg
import pyarrow.parquet as pq
import zstandard

_MARKER = re.compile(rb"<body of ([\w-]+)>")


def marker(execution_id):
    return f"<body of {execution_id}>"


def files(folder):
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            yield str(path), path.read_bytes()


def objects(client, url):
    bucket = urlsplit(url).netloc
    for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket):
        for key in (each["Key"] for each in page.get("Contents", ())):
            with suppress(client.exceptions.NoSuchKey):
                yield f"{bucket}/{key}", client.get_object(Bucket=bucket, Key=key)["Body"].read()


def rows(database_url):
    with psycopg.connect(database_url) as database:
        tables = database.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
        for (table,) in tables:
            for (row,) in database.execute(f'SELECT t::text FROM "{table}" t'):
                yield f"the table {table}", row.encode()


def holders(*stores):
    """For each execution, the names of what holds a body of its events."""
    found = defaultdict(list)
    for name, data in (each for store in stores for each in store):
        for execution_id in set(_MARKER.findall(data + unpacked(data))):
            found[execution_id.decode()].append(name)
    return dict(found)


def unpacked(data):
    """The first byte is not trusted, since that is the one which the proxy spoils."""
    if data[1:4] == b"AR1":
        return repr(pq.read_table(io.BytesIO(b"P" + data[1:]), use_threads=False).to_pylist()).encode()
    if data[1:4] == b"\xb5\x2f\xfd":
        source = io.BytesIO(b"\x28" + data[1:])
        # A killed writer leaves half a file, whose whole frames still count.
        reader, whole = zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True), b""
        with suppress(zstandard.ZstdError):
            while chunk := reader.read1():
                whole += chunk
        return whole
    return gzip.decompress(b"\x1f" + data[1:]) if data[1:3] == b"\x8b\x08" else b""
