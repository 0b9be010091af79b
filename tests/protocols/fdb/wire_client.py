"""docs/fdb-wire.md in Python, for what the library would never send."""

import socket
import struct

HELLO, VERSION, GET, RANGE, COMMIT, WATCH, UNWATCH = range(1, 8)
HEADER = struct.Struct("<IIH")


def string(data):
    return struct.pack("<I", len(data)) + data


def hello(description=b"kvgate", version=1):
    start = b"kvgf" + struct.pack("<I", version) + bytes(16)
    return start + string(description) + string(b"") + string(b"")


def commit(*mutations):
    encoded = (bytes([kind]) + string(key) + string(param) for kind, key, param in mutations)
    return bytes(8) + b"".join(encoded)


class Connection:
    def __init__(self, connected):
        connected.settimeout(60)
        self.socket, self.input = connected, connected.makefile("rb")

    @classmethod
    def to(cls, port):
        return cls(socket.create_connection(("127.0.0.1", port)))

    def send(self, request_id, code, body=b""):
        self.socket.sendall(HEADER.pack(len(body), request_id, code) + body)

    def receive(self):
        """(id, code, body), or None once the other end has closed."""
        header = self.input.read(HEADER.size)
        if not header:
            return None
        size, request_id, code = HEADER.unpack(header)
        return request_id, code, self.input.read(size)

    def call(self, code, body=b""):
        self.send(7, code, body)
        return self.receive()[1:]

    def close(self):
        self.input.close()
        self.socket.close()
