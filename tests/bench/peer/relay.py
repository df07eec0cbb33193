"""A loopback relay before an HTTP server that holds each request back, and counts them."""

import asyncio
import multiprocessing
import re
from contextlib import contextmanager, suppress

from tests.support.ports import free_port

_REQUEST = re.compile(rb"(?:GET|PUT|POST|HEAD|DELETE) (/\S*) HTTP/1")


class Relay:
    def __init__(self):
        self.endpoint = f"http://127.0.0.1:{free_port()}"
        self.for_executions, self.others = multiprocessing.Value("q"), multiprocessing.Value("q")

    @property
    def requests(self):
        return self.for_executions.value + self.others.value

    def run(self, upstream, seconds, listening):
        async def pump(source, sink, requests):
            with suppress(OSError):
                while data := await source.read(1 << 18):
                    if requests and (request := _REQUEST.match(data)):
                        (self.for_executions if b"execution_id" in request[1] else self.others).value += 1
                        await asyncio.sleep(seconds)
                    sink.write(data)
            sink.close()

        async def connected(from_client, to_client):
            from_server, to_server = await asyncio.open_connection("127.0.0.1", _port(upstream))
            await asyncio.gather(pump(from_client, to_server, True), pump(from_server, to_client, False))

        async def serve():
            server = await asyncio.start_server(connected, "127.0.0.1", _port(self.endpoint), backlog=512)
            listening.set()
            await server.serve_forever()

        asyncio.run(serve())


@contextmanager
def delaying(upstream, seconds):
    relay, listening = Relay(), multiprocessing.Event()
    process = multiprocessing.Process(target=relay.run, args=(upstream, seconds, listening), daemon=True)
    process.start()
    try:
        assert listening.wait(30), "the relay did not start"
        yield relay
    finally:
        process.kill()
        process.join()


def _port(endpoint):
    return int(endpoint.rpartition(":")[2])
