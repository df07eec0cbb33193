"""A fault that does not happen proves nothing."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.soak.chaos.relays import BACK, OUT, Relays

REQUEST = b"0123456789" * 2


@pytest.fixture
def link():
    with Relays() as relays, socket.create_server(("127.0.0.1", 0)) as listener:
        relay = relays.before(listener.getsockname()[1])
        with (
            socket.create_connection(("127.0.0.1", relay.port), 30) as client,
            listener.accept()[0] as server,
        ):
            server.settimeout(30)
            yield relay, client, server


def test_a_stall_holds_one_way_back_until_the_last_one_ends(link):
    relay, client, server = link
    with relay.stalled(OUT):
        with relay.stalled():
            pass
        server.sendall(b"back")
        assert client.recv(100) == b"back"
        client.sendall(b"out")
        server.settimeout(0.1)
        with pytest.raises(TimeoutError):
            server.recv(100)
    server.settimeout(30)
    assert server.recv(100) == b"out"


def test_a_reset_lets_half_through_and_counts_only_if_it_happened(link):
    relay, client, server = link
    assert not relay.reset_next(BACK, 0.5, seconds=0.01)
    with ThreadPoolExecutor() as pool:
        happened = pool.submit(relay.reset_next, OUT, 0.5, seconds=30)
        while not relay._resets[OUT]:
            pass
        client.sendall(REQUEST)
        assert happened.result()
    assert server.recv(100) == REQUEST[:10]
    with pytest.raises(ConnectionResetError):
        client.recv(100)
