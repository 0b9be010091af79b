"""The server's stream of invalidations.

The server hands a write's line to the kernel before it answers the writer. So reading what the
socket holds, just before the cache is used, takes the place of a thread and of a round trip.
"""

import json
import os
import socket
import ssl
import time
from collections.abc import Callable
from typing import Any

from ._errors import Unavailable
from ._http import Endpoint

LONGEST_SILENCE_S = 3.0  # The server speaks each second.
RETRY_S = 1.0
RETRY_REFUSED_S = 30.0
MOST_CONNECTIONS_A_TURN = 4


class Feed:
    """For one thread at a time. `apply` is given each change, and each reset."""

    def __init__(self, endpoint: Endpoint, apply: Callable[[dict[str, Any]], None]) -> None:
        self._endpoint, self._apply = endpoint, apply
        self._socket: socket.socket | None = None
        self._owner = 0
        self._unread = b""
        self._position = ""
        self._asked_at = 0.0
        self._clock_offset: float | None = None  # Ours less the server's, once it has told it.
        self._current_as_of = 0.0
        self._retry_at = 0.0

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
        self._socket, self._unread, self._clock_offset = None, b"", None

    def catch_up(self) -> bool:
        """Whether every write that the server has answered has now been applied."""
        try:
            if self._socket is not None and self._owner == os.getpid() and self._drain():
                return True
        except OSError:
            pass
        try:
            for _ in range(MOST_CONNECTIONS_A_TURN):
                self.close()
                if time.monotonic() < self._retry_at:
                    break
                if self._connect():
                    return True
        except (OSError, Unavailable):
            self._retry_at = time.monotonic() + RETRY_S
        self.close()
        return False

    def _drain(self) -> bool:
        try:
            while self._receive():
                pass
        except (BlockingIOError, ssl.SSLWantReadError):
            return time.monotonic() - self._current_as_of < LONGEST_SILENCE_S
        return False

    def _connect(self) -> bool:
        self._owner, self._asked_at = os.getpid(), time.monotonic()
        self._socket = self._endpoint.open_stream(f"/invalidations?after={self._position}")
        head = b""
        while b"\r\n\r\n" not in head:
            if not (received := self._socket.recv(65536)):
                raise ConnectionResetError
            head += received
        head, _, rest = head.partition(b"\r\n\r\n")
        if (status := head[9:12]) != b"200":
            self._retry_at = time.monotonic() + (RETRY_REFUSED_S if status == b"501" else RETRY_S)
            return False
        goes_on = self._take(rest)
        while goes_on and self._clock_offset is None:
            goes_on = self._receive()
        self._socket.setblocking(False)
        return goes_on and self._drain()

    def _receive(self) -> bool:
        """False once the stream has ended."""
        assert self._socket is not None
        received = self._socket.recv(65536)
        return bool(received) and self._take(received)

    def _take(self, received: bytes) -> bool:
        *lines, self._unread = (self._unread + received).split(b"\n")
        try:
            return all(self._take_line(json.loads(line)) for line in lines)
        except BaseException:
            self.close()  # The lines that it has not applied come again, after its position.
            raise

    def _take_line(self, line: dict[str, Any]) -> bool:
        if "position" not in line:
            self._apply(line)
            return True
        self._position = line["position"]
        if "end" in line:
            return False
        if self._clock_offset is None:
            self._clock_offset = self._asked_at - line["clock"] / 1000
        self._current_as_of = line["clock"] / 1000 + self._clock_offset
        return True
