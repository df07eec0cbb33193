"""The peer's side of a write benchmark. Its data is encoded beforehand and its client is thin."""

import selectors
from concurrent.futures import ThreadPoolExecutor

from psycopg.pq import ExecStatus

from tests.bench.peer.table import INSERT, copy_in


def copy_batches(connections, batches):
    """One COPY, and one commit, for each batch."""
    waiting = iter(batches)

    def copy(connection):
        for batch in waiting:
            copy_in(connection, batch)

    with ThreadPoolExecutor(len(connections)) as pool:
        list(pool.map(copy, connections))


def insert_singly(connections, rows):
    """One commit for each row. This is libpq itself: a driver's cursor would cost as much as the server."""
    waiting = iter(rows)
    with selectors.DefaultSelector() as selector:

        def send_next(link):
            if (row := next(waiting, None)) is None:
                selector.unregister(link.socket)
            else:
                link.send_query_prepared(b"", row)

        for link in (connection.pgconn for connection in connections):
            link.nonblocking = 0
            _check(link.prepare(b"", INSERT.encode()))
            selector.register(link.socket, selectors.EVENT_READ, link)
            send_next(link)
        while selector.get_map():
            for key, _ in selector.select():
                while (result := key.data.get_result()) is not None:
                    _check(result)
                send_next(key.data)


def _check(result):
    assert result.status == ExecStatus.COMMAND_OK, result.error_message
