"""HTTP to loopback, the same for every system."""

import http.client
import itertools
import json
import re
import selectors
import socket
import ssl
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from isolation import require_isolation

HOST = "127.0.0.1"
CONNECTIONS = 16
_LENGTH = re.compile(rb"\ncontent-length: (\d+)", re.IGNORECASE)


class StatusError(http.client.HTTPException):
    """The server answered, but not with success."""


REQUEST_ERRORS = (OSError, http.client.HTTPException)


@dataclass(frozen=True)
class Endpoint:
    port: int
    tls: ssl.SSLContext | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


class Client:
    """One keep-alive connection to loopback, reopened after an error."""

    def __init__(self, to: Endpoint, timeout_s: float = 60) -> None:
        require_isolation()
        self._headers = {"Content-Type": "application/json", **to.headers}
        self._connection = (
            http.client.HTTPSConnection(HOST, to.port, timeout=timeout_s, context=to.tls)
            if to.tls
            else http.client.HTTPConnection(HOST, to.port, timeout=timeout_s)
        )

    def open(self, method: str, path: str, body: object = None) -> http.client.HTTPResponse:
        """Returns the response unread, for streams."""
        data = None if body is None else json.dumps(body).encode()
        try:
            self._connection.request(method, path, data, self._headers)
            response = self._connection.getresponse()
        except REQUEST_ERRORS:
            self.close()
            raise
        if response.status >= 300:
            raise StatusError(f"{method} {path}: {response.status} {response.read()[:300]!r}")
        return response

    def get(self, path: str) -> Any:
        return json.load(self.open("GET", path))

    def post(self, path: str, body: object) -> bytes:
        return self.open("POST", path, body).read()

    def close(self) -> None:
        self._connection.close()


def wait_for[T](what: str, probe: Callable[[], T | None], timeout_s: float = 60) -> T:
    """Polls until `probe` returns something true. For set-up, not for timing placements."""
    deadline = time.monotonic() + timeout_s
    cause = None
    while time.monotonic() < deadline:
        try:
            if value := probe():
                return value
        except REQUEST_ERRORS as error:
            cause = error
        time.sleep(0.02)
    raise TimeoutError(f"gave up waiting for {what}") from cause


def post_all(to: Sequence[Endpoint], path: str, bodies: Sequence[object]) -> list[bytes]:
    """Shares the requests among CONNECTIONS connections, each sending one at a time.

    It has one thread and parses little, since its cores are the servers' too.
    """
    require_isolation()
    remaining, replies = (json.dumps(body) for body in bodies), []
    with selectors.DefaultSelector() as waiting, ExitStack() as sockets:

        def send_next(link: socket.socket, head: str) -> None:
            if body := next(remaining, None):
                link.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            else:
                waiting.unregister(link)

        for _, end in zip(range(CONNECTIONS), itertools.cycle(to), strict=False):
            link = socket.create_connection((HOST, end.port), timeout=60)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            link = end.tls.wrap_socket(link, server_hostname=HOST) if end.tls else link
            headers = {"Host": HOST, "Content-Type": "application/json", **end.headers}
            lines = [f"POST {path} HTTP/1.1", *map(": ".join, headers.items()), ""]
            head = "\r\n".join(lines)
            waiting.register(sockets.enter_context(link), selectors.EVENT_READ, (link, head))
            send_next(link, head)
        while waiting.get_map():
            if not (ready := waiting.select(60)):
                raise TimeoutError(f"POST {path} got no reply")
            for key, _ in ready:
                replies.append(_read_reply(key.data[0]))
                send_next(*key.data)
    return replies


def _read_reply(link: socket.socket) -> bytes:
    """The body, with its framing if it is chunked."""
    data = b""
    while piece := link.recv(1 << 16):
        data += piece
        head, gap, body = data.partition(b"\r\n\r\n")
        length = _LENGTH.search(head)
        if gap and (len(body) >= int(length[1]) if length else body.endswith(b"0\r\n\r\n")):
            if not head.startswith(b"HTTP/1.1 2"):
                raise StatusError(f"{head.splitlines()[0]!r}: {body[:300]!r}")
            return body
    raise ConnectionError("the server hung up")
