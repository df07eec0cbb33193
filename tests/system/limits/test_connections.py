import asyncio
from contextlib import AsyncExitStack

import httpx
import pytest
from starlette.requests import Request
from starlette.responses import JSONResponse

from ebbtide.runtime import http_connections
from ebbtide.runtime.http import serving
from tests.support.ports import free_port

ROOM = 4


@pytest.fixture
async def server(monkeypatch):
    """A client, a function that opens a connection and sends bytes, and a queue of the requests begun."""
    monkeypatch.setattr(http_connections, "MOST_CONNECTIONS", ROOM)
    port, begun = free_port(), asyncio.Queue()

    async def app(scope, receive, send):
        begun.put_nowait(scope["path"])
        await JSONResponse(len(await Request(scope, receive).body()))(scope, receive, send)

    async def connect(data):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        stack.callback(writer.close)
        writer.write(data)
        return reader, writer

    async with AsyncExitStack() as stack:
        await stack.enter_async_context(serving(app, "127.0.0.1", port))
        client = httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)
        yield await stack.enter_async_context(client), connect, begun


@pytest.mark.parametrize("sent", [b"", b"GET / HTTP/1.1\r\nHost: "])
async def test_connections_that_ask_nothing_give_way_to_one_that_does(server, sent):
    client, connect, _ = server
    silent = [await connect(sent) for _ in range(3 * ROOM)]
    assert (await client.get("/")).json() == 0
    for reader, _ in silent[: 2 * ROOM + 1]:
        await asyncio.gather(reader.read(), return_exceptions=True)
    assert not any(reader.at_eof() for reader, _ in silent[2 * ROOM + 1 :])


async def test_requests_under_way_are_never_cut_off_and_one_too_many_is_told_to_come_back(server):
    _, connect, begun = server
    busy = [await connect(b"POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\na") for _ in range(ROOM)]
    for _ in busy:
        await begun.get()
    refusal = await (await connect(b""))[0].read()
    assert refusal.startswith(b"HTTP/1.1 503")
    assert b'retry-after: 1\r\n\r\n{"error":"overloaded"' in refusal
    for reader, writer in busy:
        writer.write(b"b")
        assert (await reader.readline()).startswith(b"HTTP/1.1 200")


async def test_headers_are_bounded_for_each_request_and_bodies_do_not_count(server):
    client, connect, _ = server
    for _ in range(3):
        response = await client.post("/", headers={"X-Long": "x" * 60_000}, content=b"x" * 300_000)
        assert response.json() == 300_000
    reader, _ = await connect(b"GET / HTTP/1.1\r\nX-Long: ".ljust(http_connections.MOST_HEADER_BYTES, b"x"))
    assert (await reader.read()).startswith(b"HTTP/1.1 431")
