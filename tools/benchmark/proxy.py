"""Times requests to a server directly, and through a gateway that has it as its upstream."""

import statistics
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path

from tools.benchmark import servers
from tools.benchmark.cases import ONE_AT_A_TIME, PIPELINED, Shape
from tools.benchmark.measure import Setup, drive
from tools.benchmark.servers import Server

# The type of store for each of the load generator's protocols.
UPSTREAMS = {"tarantool": "tarantool", "riak_pb": "riak", "aerospike": "aerospike"}
ALONE = Shape(1, 1)
MOST_RECORDS = 100_000


def launch_upstream(setup: Setup, protocol: str, folder: Path) -> AbstractContextManager[Server]:
    if protocol == "tarantool":
        return servers.tarantool("write", setup.records, setup.database_core, folder)
    stores = {"bench": {"type": "memory", "durability": "write"}}
    return servers.kvgate(setup.kvgate, stores, protocol, setup.database_core, folder)


def row(setup: Setup, workload: str, upstream: Server, front: Server) -> str:
    def microseconds(server: Server, seed: int) -> float:
        return 1e6 / drive(setup, server, workload, ALONE, setup.seconds, seed).per_second

    runs = [(microseconds(upstream, seed), microseconds(front, seed)) for seed in range(setup.runs)]
    direct, through = (statistics.median(times) for times in zip(*runs, strict=True))
    cpu = statistics.median(
        1e6 / drive(setup, front, workload, ONE_AT_A_TIME, setup.seconds, seed).per_cpu_second
        for seed in range(setup.runs)
    )
    return f"| `{workload}` | {direct:.1f} | {through:.1f} | {through - direct:.1f} | {cpu:.1f} |"


def rows(setup: Setup, protocol: str) -> Iterator[str]:
    with ExitStack() as stack:
        back, fore = (
            Path(stack.enter_context(tempfile.TemporaryDirectory("", "proxy", setup.folder)))
            for _ in range(2)
        )
        upstream = stack.enter_context(launch_upstream(setup, protocol, back))
        drive(setup, upstream, f"{protocol}-put", PIPELINED, 0, 0)
        stores = {"bench": {"type": UPSTREAMS[protocol], "address": f"127.0.0.1:{upstream.port}"}}
        front = stack.enter_context(
            servers.kvgate(setup.kvgate, stores, protocol, setup.server_core, fore)
        )
        for operation in ("get", "put"):
            yield row(setup, f"{protocol}-{operation}", upstream, front)


def measure(setup: Setup) -> str:
    setup = replace(setup, records=min(setup.records, MOST_RECORDS))
    return "\n".join(
        [
            "### In front of an upstream",
            "",
            "The mean round trip of one client, in µs, and the gateway's CPU for each request at "
            f"`{ONE_AT_A_TIME}`. A second kvgate stands in for any server but Tarantool.",
            "",
            "| Request | Direct | Through kvgate | Added | CPU µs |",
            "| --- | ---: | ---: | ---: | ---: |",
            *(line for protocol in UPSTREAMS for line in rows(setup, protocol)),
        ]
    )
