"""An HTTP client as lean as libpq: one kept connection, and the whole answer as bytes."""

import json
import re
import socket
from urllib.parse import urlsplit

_LENGTH = re.compile(rb"\r\ncontent-length: (\d+)", re.IGNORECASE)


class Caller:
    def __init__(self, url):
        address = urlsplit(url)
        self._host = address.netloc
        self._socket = socket.create_connection((address.hostname, address.port), timeout=120)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def get(self, path):
        self._socket.sendall(f"GET {path} HTTP/1.1\r\nHost: {self._host}\r\n\r\n".encode())
        received = self._more()
        while b"\r\n\r\n" not in received:
            received += self._more()
        head, _, body = received.partition(b"\r\n\r\n")
        length = int(_LENGTH.search(head)[1])
        while len(body) < length:
            body += self._more()
        assert head.startswith(b"HTTP/1.1 200"), f"{path}: {head[:12]} {body[:500]}"
        return body

    def json(self, path):
        return json.loads(self.get(path))

    def close(self):
        self._socket.close()

    def _more(self):
        data = self._socket.recv(120_000)
        assert data, "the server closed the connection"
        return data
