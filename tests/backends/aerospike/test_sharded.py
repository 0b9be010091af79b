"""A cluster whose nodes are each the master of some partitions, made of gateways that know nothing
of each other."""

import base64
import socket
import threading
from contextlib import ExitStack, suppress

import aerospike
import pytest
from aerospike_helpers.operations import operations

from tests.backends.aerospike.support import drive_to, put_in_front, records
from tests.protocols.aerospike.clients import (
    INFO,
    PATIENT,
    address_of,
    ask,
    connect,
    frame,
    put_all,
)
from tests.support.gateway import free_port, until


class Shard(ExitStack):
    """Answers the questions about the cluster itself, and relays all else to its gateway."""

    def __init__(self, gateway, number):
        super().__init__()
        self.gateway, self.ports, self.peers = gateway, {"aerospike": free_port()}, ""
        # The first has the even partitions, and the second the odd ones.
        self.bitmap = base64.b64encode(bytes([0xAA >> number]) * 512).decode()
        self.listener = self.enter_context(socket.create_server(address_of(self)))
        self.callback(self.listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=self.listen, daemon=True).start()

    def listen(self):
        with suppress(OSError):
            while client := self.listener.accept()[0]:
                threading.Thread(target=self.serve, args=(client,), daemon=True).start()

    def answers(self, body):
        own = {
            "partition-generation": "1",
            "replicas": f"test:0,1,{self.bitmap}",
            "edition": "Aerospike Community Edition",
            "cluster-stable:ignore-migrations=true": "C1",
            "peers-clear-std": f"1,3000,[{self.peers}]",
        }
        return "".join(f"{name}\t{own[name]}\n" for name in body.decode().split()).encode()

    def serve(self, client):
        with (
            suppress(OSError),
            client,
            client.makefile("rb") as requests,
            socket.create_connection(address_of(self.gateway)) as server,
        ):
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.pump, args=(server, client), daemon=True).start()
            while len(head := requests.read(8)) == 8:
                body = requests.read(int.from_bytes(head[2:], "big"))
                if body.startswith(b"partition-generation\n"):
                    client.sendall(frame(INFO, self.answers(body)))
                else:
                    server.sendall(head + body)
            server.shutdown(socket.SHUT_RDWR)

    @staticmethod
    def pump(server, client):
        with suppress(OSError):
            while data := server.recv(1 << 16):
                client.sendall(data)


@pytest.fixture
def shards(make_gateway):
    with ExitStack() as stack:
        pair = [stack.enter_context(Shard(make_gateway("aerospike").start(), n)) for n in range(2)]
        for own, other in (pair, pair[::-1]):
            own.peers = f"[B{id(other)},,[127.0.0.1:{other.ports['aerospike']},[::1]:1]]"
        yield pair


def check_placement(shards, count):
    held = [records(shard.gateway) for shard in shards]
    assert [{digest[0] % 2 for digest in share} for share in held] == [{0}, {1}]
    assert len(held[0]) + len(held[1]) == count
    return held[0] | held[1]


def test_each_request_reaches_the_nodes_that_have_its_records(make_gateway, shards):
    front = put_in_front(make_gateway("aerospike"), shards[0])
    with connect(front.start()) as client:
        put_all(client, "s", [{"n": n} for n in range(600)])
        for n in range(600, 620):
            client.put(("test", "s", n), {"n": n})
        check_placement(shards, 620)
        assert "objects=620:" in ask(client, "sets")

        query, pages = client.query("test", "s"), []
        query.max_records = 250
        query.paginate()
        while not query.is_done():
            pages.append([bins["n"] for *_, bins in query.results(PATIENT)])
        assert [len(page) for page in pages] == [250, 250, 120]
        assert sorted(n for page in pages for n in page) == list(range(620))

        job = client.query("test", "s")
        job.add_ops([operations.increment("n", 1000)])
        task = job.execute_background()
        finished = aerospike.JOB_STATUS_COMPLETED
        until(lambda: client.job_info(task, aerospike.JOB_QUERY)["status"] == finished)
        assert sorted(row[3]["n"] for row in records(front).values()) == list(range(1000, 1620))

        drive_to(front, "switched")
        assert records(front) == check_placement(shards, 620)
        put_all(client, "later", [{"n": n} for n in range(100)])
        drive_to(front, "verified")
        assert records(front) == check_placement(shards, 720)
    front.stop()
