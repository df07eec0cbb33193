"""A connection that is reset just after the server's greeting, on the event loop that the services use."""

import asyncio
import socket
import struct
from contextlib import contextmanager

import pytest
import uvloop

from ebbtide.bus.connection import Connection
from ebbtide.bus.stream import BusError
from ebbtide.config.settings import load_settings
from tests.support.collecting import until
from tests.support.ports import free_port


@contextmanager
def greeting_and_resetting(port):
    loop, greeted = asyncio.get_running_loop(), []

    def greet(peer):
        with peer:
            peer.sendall(b'INFO {"server_id":"x","version":"2.10.27","max_payload":1048576}\r\n')
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        greeted.append(peer)

    with socket.create_server(("127.0.0.1", port)) as listener:
        # Once the client is waiting for the greeting.
        loop.add_reader(listener, lambda: loop.call_later(0.05, greet, listener.accept()[0]))
        try:
            yield greeted
        finally:
            loop.remove_reader(listener)


def connection_to(port):
    return Connection(load_settings({"EBBTIDE_NATS_URL": f"nats://127.0.0.1:{port}"}), "test")


def test_at_a_start_it_is_an_outage_like_any_other():
    async def scenario():
        with greeting_and_resetting(port := free_port()), pytest.raises(BusError, match="can't be reached"):
            await connection_to(port).open(timeout_seconds=1)

    uvloop.run(scenario())


def test_later_it_does_not_leave_the_connection_offline_for_ever(nats_server):
    async def scenario():
        connection = connection_to(nats_server.port)
        await connection.open(timeout_seconds=30)
        nats_server.kill()
        with greeting_and_resetting(nats_server.port) as greeted:
            await until(lambda: greeted)
        await asyncio.to_thread(nats_server.start)
        await until(lambda: connection.connected or connection.lost.is_set(), seconds=20)
        await connection.close()

    uvloop.run(scenario())
