"""A loopback proxy to a server, whose line a test can cut, freeze and mend."""

import contextlib
import socket
import threading
import time

from tests.support.gateway import START_TIMEOUT_S, free_port


class Breaker(contextlib.ExitStack):
    def __init__(self, server_port):
        super().__init__()
        self.server_port, self.is_cut, self.delay_s = server_port, False, 0
        self.flowing, self.lock, self.sockets = threading.Event(), threading.Lock(), set()
        self.bytes_to_server, self.marker = 0, None
        self.holding, self.released = threading.Event(), threading.Event()
        self.flowing.set()
        self.listener = self.enter_context(socket.create_server(("127.0.0.1", free_port())))
        self.callback(self.listener.shutdown, socket.SHUT_RDWR)
        self.callback(self.cut)
        self.address = "{}:{}".format(*self.listener.getsockname())
        threading.Thread(target=self._listen, daemon=True).start()

    def cut(self):
        """Ends every connection, in the middle of whatever it carries, and each new one."""
        with self.lock:
            self.is_cut = True
            for end in self.sockets:
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
        self.released.set()
        self.flowing.set()

    def freeze(self):
        """Connections stay open, and nothing gets through until mend()."""
        self.flowing.clear()

    def hold_back(self, marker):
        """The next connection to send these bytes is frozen until mend(), and no other."""
        self.holding.clear()
        self.released.clear()
        self.marker = marker

    def await_holding(self):
        assert self.holding.wait(START_TIMEOUT_S)

    def mend(self):
        self.is_cut = False
        self.released.set()
        self.flowing.set()

    def _listen(self):
        with contextlib.suppress(OSError):
            while client := self.listener.accept()[0]:
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with (
            contextlib.suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self.server_port)) as server,
        ):
            with self.lock:
                if self.is_cut:
                    return
                self.sockets |= {client, server}
            back = threading.Thread(target=self._pump, args=(server, client, False), daemon=True)
            back.start()
            self._pump(client, server, True)
            back.join()
            with self.lock:
                self.sockets -= {client, server}

    def _pump(self, source, sink, is_to_server):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 18):
                self.flowing.wait()
                if is_to_server and self.marker is not None and self.marker in data:
                    self.marker = None
                    self.holding.set()
                    self.released.wait()
                if is_to_server:
                    self.bytes_to_server += len(data)
                    time.sleep(self.delay_s)
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
