"""A gateway in front of a Riak. That is a second kvgate, unless KVGATE_RIAK has the port of a real
one's Protocol Buffers listener, on loopback, and KVGATE_RIAK_RESTART a command that crashes it and
starts it again. It needs the bucket types of the oracle's cases."""

import contextlib
import os
import socket
import socketserver
import struct
import subprocess
import threading

from tests.gateway.migration.support import await_status, drive_to
from tests.protocols.riak.client import BUCKET_TYPES, Client, PbClient, fresh_name
from tests.support.gateway import free_port

LISTENERS = ("riak_http", "riak_pb")
QUIET = {"quiet": "100ms"}


class RealRiak:
    def __init__(self):
        self.ports = {"riak_pb": int(os.environ["KVGATE_RIAK"])}

    def crash_and_restart(self):
        subprocess.run(os.environ["KVGATE_RIAK_RESTART"], shell=True, check=True)


class Site:
    """The gateway's last route has the buckets whose names start with `name`."""

    def __init__(self, make_gateway, riak, port=None):
        self.riak = riak
        self.name = fresh_name()
        self.gateway = make_gateway(*LISTENERS, riak={"bucket_types": BUCKET_TYPES})
        self.gateway.config["stores"] = {
            "old": {"type": "riak", "address": f"127.0.0.1:{port or riak.ports['riak_pb']}"},
            "new": {"type": "log"},
        }
        self.gateway.config["routes"] = [{"match": f"riak/*/{self.name}*", "store": "old"}]
        self._clients = []

    def _keep(self, client):
        self._clients.append(client)
        return client

    def direct(self):
        return self._keep(PbClient(self.riak))

    def pb(self):
        return self._keep(PbClient(self.gateway))

    def http(self, **options):
        return self._keep(Client(self.gateway, **options))

    def path(self, bucket_type):
        return f"/types/{bucket_type}/buckets/{self.name}"

    def drive_to(self, phase, **migrate):
        return drive_to(self.gateway, phase, **QUIET, **migrate)

    def await_blocker(self, kind):
        found = await_status(
            self.gateway, lambda now: any(each["kind"] == kind for each in now["blockers"])
        )
        assert found["phase"] in ("copying", "verified")
        return " ".join(each["text"] for each in found["blockers"] if each["kind"] == kind)

    def close(self):
        for client in self._clients:
            client.close()


def error_frame(words):
    body = b"\0\x0a" + bytes([len(words)]) + words + b"\x10\0"
    return struct.pack(">I", len(body)) + body


def _read_frame(stream):
    head = stream.read(4)
    return head + stream.read(struct.unpack(">I", head)[0]) if len(head) == 4 else b""


class Meddler(socketserver.ThreadingTCPServer):
    """Stands in front of a Riak. `answer(request)` may give a reply in its place, and
    `alter(request, frame)` changes a frame of its reply, or with None breaks the connection."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def __init__(self, riak):
        self.target = ("127.0.0.1", riak.ports["riak_pb"])
        self.port = free_port()
        self.answer = lambda request: None
        self.alter = lambda request, frame: frame
        super().__init__(("127.0.0.1", self.port), None)
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()

    def finish_request(self, client, _):
        asked = [b""]

        def pass_replies():
            with contextlib.suppress(OSError), server.makefile("rb") as stream:
                while (frame := _read_frame(stream)) and (frame := self.alter(asked[0], frame)):
                    client.sendall(frame)
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

        with contextlib.suppress(OSError), socket.create_connection(self.target) as server:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=pass_replies, daemon=True).start()
            with client.makefile("rb") as stream:
                while request := _read_frame(stream):
                    asked[0] = request
                    reply = self.answer(request)
                    (client if reply else server).sendall(reply or request)
            server.shutdown(socket.SHUT_RDWR)
