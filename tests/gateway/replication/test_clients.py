"""The four official clients count through planned switchovers, told only where the nodes are."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import tarantool
from tarantool.connection_pool import Mode
from tarantool.error import PoolTopologyError

from tests.gateway.app.commands import request
from tests.gateway.migration.workloads import FdbTransfers
from tests.gateway.replication.support import create, rows
from tests.protocols.aerospike.clients import connect as connect_aerospike
from tests.protocols.fdb import launch
from tests.support.gateway import until
from tests.support.java import run_java

ER_READONLY = 7
KEY = ("test", "counts", 1)


class Counting:
    """Counts on a thread, until it is told to stop. Any failure is the test's."""

    def __init__(self, threads, step):
        self.count, self.stopping = 0, threading.Event()
        self.running = threads.submit(self.run, step)

    def run(self, step):
        while not self.stopping.wait(0.001):
            self.count += step()

    def progress(self):
        assert not self.running.done(), self.running.result()
        return self.count

    def stop(self):
        self.stopping.set()
        self.running.result()
        return self.count


def upsert(pool):
    """A pool learns of a change at its next refresh. Until then writes are refused."""
    try:
        pool.upsert("items", [1, "v", 1], [("+", 2, 1)])
    except tarantool.DatabaseError as error:
        assert isinstance(error, PoolTopologyError) or error.code == ER_READONLY, error
        time.sleep(0.01)
        return 0
    return 1


def riak_count(node):
    status, body = request(node.ports["riak_http"], "GET", "/types/counters/buckets/c/datatypes/k")
    return json.loads(body)["value"] if status == 200 else 0


def count_in_java(nodes):
    ports = (node.ports["riak_pb"] for node in nodes)
    source = Path(__file__).with_name("RiakSwitchover.java")
    options = [f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in ("java.nio", "sun.nio.ch")]
    return int(run_java("riak", source, *ports, options=options).split()[-1])


def test_four_clients_keep_working_and_nothing_is_lost_or_done_twice(make_cluster):
    cluster = make_cluster("riak_http", "riak_pb", "aerospike", "fdb", copies=2)
    first = cluster.add().start()
    second = cluster.add(first, store="log").start()
    nodes = create(first), second
    addresses = ",".join(f"127.0.0.1:{node.ports['fdb']}" for node in reversed(nodes))
    launch.cluster_file(first).write_text(f"kvgate:pair@{addresses}")
    pool = tarantool.ConnectionPool(
        [{"host": "127.0.0.1", "port": node.ports["tarantool"]} for node in nodes],
        refresh_delay=0.05,
    )
    with ThreadPoolExecutor() as threads, closing(pool), connect_aerospike(second) as aerospike:
        java = threads.submit(count_in_java, nodes)
        tuples = Counting(threads, lambda: upsert(pool))
        records = Counting(threads, lambda: aerospike.increment(KEY, "n", 1) or 1)
        transfers = FdbTransfers(first, 1)
        transfers.start()

        def progress():
            assert not java.done(), java.result()
            assert transfers.failure is None, transfers.failure
            return tuples.progress(), records.progress(), riak_count(first), transfers.steps

        def flow():
            before = progress()
            until(
                lambda: all(now > then + 10 for now, then in zip(progress(), before, strict=True))
            )

        try:
            for node in second, first, second:
                flow()
                assert "with nothing lost" in node.promote()
            flow()
        finally:
            request(first.ports["riak_http"], "PUT", "/buckets/b/keys/stop", b"now")
            tuples.stopping.set()
            records.stopping.set()
            transfers.stop()
        counts = tuples.stop(), records.stop(), java.result()
        assert pool.select("items", 1, mode=Mode.ANY).data == [[1, "v", counts[0]]]
        assert aerospike.get(KEY)[2] == {"n": counts[1]}

    for node in nodes:
        assert (rows(node)[0][2], riak_count(node)) == (counts[0], counts[2])
    transfers.audit(second)
