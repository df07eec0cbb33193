"""TCP relays on loopback, which can hold bytes back as a partition does, and reset a connection."""

import asyncio
import socket
import struct
import threading
from contextlib import contextmanager, suppress

OUT, BACK = "out", "back"
"""Towards the server, and from it."""
_HOST = "127.0.0.1"
_NO_LINGER = struct.pack("ii", 1, 0)
# Less than this is a keep-alive, and no request.
_LEAST_REQUEST_BYTES = 16


class Relay:
    def __init__(self, loop, target_port):
        self._loop = loop
        self._target_port = target_port
        self._stalls = dict.fromkeys((OUT, BACK), 0)
        self._flowing = {way: asyncio.Event() for way in (OUT, BACK)}
        self._resets = {OUT: [], BACK: []}
        self._tasks = set()
        for each in self._flowing.values():
            each.set()
        listening = asyncio.start_server(self._serve, _HOST, 0)
        self._server = asyncio.run_coroutine_threadsafe(listening, loop).result()
        self.port = self._server.sockets[0].getsockname()[1]

    @contextmanager
    def stalled(self, *ways):
        """Nothing passes, and nobody is told. What was sent arrives afterwards, as TCP would have it."""
        self._loop.call_soon_threadsafe(self._stall, ways or (OUT, BACK), 1)
        try:
            yield
        finally:
            self._loop.call_soon_threadsafe(self._stall, ways or (OUT, BACK), -1)

    def reset_next(self, way, share, seconds):
        """Pass this share of the next bytes that go this way, then reset. False if none come in time."""
        order = (share, threading.Event())
        self._resets[way].append(order)
        if not order[1].wait(seconds):
            with suppress(ValueError):
                self._resets[way].remove(order)
        return order[1].is_set()

    async def close(self):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _stall(self, ways, change):
        for way in ways:
            self._stalls[way] += change
            self._flowing[way].clear() if self._stalls[way] else self._flowing[way].set()

    async def _serve(self, from_client, to_client):
        self._tasks.add(task := asyncio.current_task())
        ends = [to_client]
        try:
            await self._flowing[OUT].wait()
            from_server, to_server = await asyncio.open_connection(_HOST, self._target_port)
            ends.append(to_server)
            async with asyncio.TaskGroup() as pumps:
                pumps.create_task(self._pump(from_client, to_server, OUT))
                pumps.create_task(self._pump(from_server, to_client, BACK))
        except* (OSError, asyncio.CancelledError):
            for end in ends:
                with suppress(OSError):
                    end.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)
                end.transport.abort()
        finally:
            for end in ends:
                end.close()
            self._tasks.discard(task)

    async def _pump(self, source, sink, way):
        while True:
            data = await source.read(65536)
            await self._flowing[way].wait()
            if not data:
                sink.write_eof()
                return
            if len(data) >= _LEAST_REQUEST_BYTES and self._resets[way]:
                share, done = self._resets[way].pop()
                sink.write(data[: round(len(data) * share)])
                done.set()
                raise ConnectionResetError
            sink.write(data)
            await sink.drain()


class Relays:
    """They share one thread."""

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._relays = []
        return self

    def __exit__(self, *_):
        for relay in self._relays:
            asyncio.run_coroutine_threadsafe(relay.close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def before(self, port):
        self._relays.append(Relay(self._loop, port))
        return self._relays[-1]
