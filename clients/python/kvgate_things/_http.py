"""Requests to one site, over connections that are kept open."""

import base64
import http.client
import json
import os
import select
import socket
import ssl
import urllib.parse
from collections.abc import Mapping
from typing import Any

from ._errors import OutcomeUnknown, Unavailable, refusal


def _is_closed(connection: http.client.HTTPConnection) -> bool:
    """An idle connection has nothing to read until its server closes it."""
    if connection.sock is None:
        return True
    poller = select.poll()
    poller.register(connection.sock, select.POLLIN)
    return bool(poller.poll(0))


class Endpoint:
    """Any thread may use it, and so may a forked process, which connects anew."""

    def __init__(
        self, url: str, user: str | None, password: str, tls: ssl.SSLContext | None, timeout: float
    ) -> None:
        parts = urllib.parse.urlsplit(url)
        self._path = parts.path.rstrip("/")
        if parts.scheme not in ("http", "https") or not parts.hostname or not self._path:
            raise ValueError("a site's URL is such as http://127.0.0.1:8070/links")
        if tls is not None and parts.scheme != "https":
            raise ValueError("with `tls`, the URL starts with https://")
        if parts.username is not None:
            raise ValueError("give the login as `user` and `password`, not in the URL")
        self._host, self._timeout = parts.netloc, timeout
        self._tls = (tls or ssl.create_default_context()) if parts.scheme == "https" else None
        self._headers = {"Host": self._host}
        if user is not None:
            login = base64.b64encode(f"{user}:{password}".encode()).decode()
            self._headers["Authorization"] = f"Basic {login}"
        self._idle: list[tuple[int, http.client.HTTPConnection]] = []

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for _, connection in idle:
            connection.close()

    def _connect(self) -> http.client.HTTPConnection:
        connection = (
            http.client.HTTPSConnection(self._host, timeout=self._timeout, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(self._host, timeout=self._timeout)
        )
        try:
            connection.connect()
        except OSError as error:
            connection.close()
            raise Unavailable(f"cannot connect to {self._host}: {error}") from error
        return connection

    def _take(self) -> http.client.HTTPConnection:
        while True:
            try:
                owner, connection = self._idle.pop()
            except IndexError:
                return self._connect()
            if owner == os.getpid() and not _is_closed(connection):
                return connection
            connection.close()

    def open_stream(self, path: str) -> socket.socket:
        """Sends a GET in HTTP/1.0, whose reply comes without chunks, and leaves that unread."""
        stream: socket.socket = self._connect().sock
        headers = "".join(f"{name}: {value}\r\n" for name, value in self._headers.items())
        try:
            stream.sendall(f"GET {self._path}{path} HTTP/1.0\r\n{headers}\r\n".encode())
        except OSError:
            stream.close()
            raise
        return stream

    def send(
        self,
        method: str,
        path: str,
        given: Mapping[str, Any],
        *,
        is_write: bool = False,
        is_for_cache: bool = False,
    ) -> bytes:
        """Members of `given` that are None are left out. A request is never sent twice."""
        given = {name: value for name, value in given.items() if value is not None}
        headers, body = dict(self._headers), None
        if method in ("PUT", "POST"):
            headers["Content-Type"] = "application/json"
            body = json.dumps(given, allow_nan=False, ensure_ascii=False).encode()
        elif given:
            path += "?" + urllib.parse.urlencode(given)
        if is_for_cache:
            headers["Cache-Control"] = "no-cache"
        connection = self._take()
        try:
            connection.request(method, self._path + path, body, headers)
            response = connection.getresponse()
            reply = response.read()
        except BaseException as error:
            connection.close()
            if not isinstance(error, OSError | http.client.HTTPException):
                raise
            failure = OutcomeUnknown if is_write else Unavailable
            raise failure(f"no answer from {self._host}: {error}") from error
        self._idle.append((os.getpid(), connection))
        if response.status >= 300:
            raise refusal(response.status, reply, is_write)
        return reply
