"""A loopback proxy to a PostgresServer, which can cut a connection in the middle of a commit."""

import contextlib
import socket
import threading

from tests.support.gateway import free_port

SYNC = b"S\0\0\0\4"


class CuttingProxy:
    """After cut_at(marker), the next commit that holds those bytes loses its client.

    It reaches the server at once, or with `hold` only at release(). Either way `answered` is set
    once the server has replied to it. With `unfinished` it lacks the message that ends a pipeline,
    and the server's end stays open, as when a gateway is paused in the middle of sending.
    """

    def __init__(self, server):
        self.server_port = server.port
        self.listener = socket.create_server(("127.0.0.1", free_port()))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.marker, self.unfinished = None, False
        self.released, self.answered = threading.Event(), threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut_at(self, marker, hold=False, unfinished=False):
        self.unfinished = unfinished
        self.answered.clear()
        self.released.clear() if hold else self.released.set()
        self.marker = marker

    def release(self):
        self.released.set()

    def close(self):
        self.answered.set()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with (
            contextlib.suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self.server_port)) as server,
        ):
            threading.Thread(target=self._reply, args=(server, client), daemon=True).start()
            carries_commits = False
            while data := client.recv(65536):
                carries_commits = carries_commits or b"CALL commit_batch" in data
                if carries_commits and self.marker is not None and self.marker in data:
                    self.marker = None
                    client.shutdown(socket.SHUT_RDWR)
                    self.released.wait()
                    server.sendall(data.removesuffix(SYNC) if self.unfinished else data)
                    self.answered.wait(30)
                    break
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def _reply(self, server, client):
        with contextlib.suppress(OSError):
            while data := server.recv(65536):
                try:
                    client.sendall(data)
                except OSError:
                    self.answered.set()
            client.shutdown(socket.SHUT_RDWR)
