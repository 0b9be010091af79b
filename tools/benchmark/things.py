"""Sets a site of things beside one of a tenth its size, and writes with history beside others."""

import http.client
import json
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from tools.benchmark import servers
from tools.benchmark.cases import PIPELINED, Shape
from tools.benchmark.measure import Setup, drive
from tools.benchmark.report import table
from tools.benchmark.servers import BenchError, Server

SHAPE = Shape(8, 1)
STORES = ("memory", "log")
REQUESTS = {
    "date": "A page of all kinds, by date",
    "creator": "One creator's links and comments, by date",
    "topic": "One topic, by date",
    "score": "All kinds, by score",
    "topic-score": "One topic, by score",
    "get": "One thing",
    "put": "A save",
}


@contextmanager
def launch(setup: Setup, store: str, protocol: str, history: bool = False) -> Iterator[Server]:
    stores = {"bench": {"type": store, "durability": "write"}}
    with (
        tempfile.TemporaryDirectory("", "things", setup.folder) as folder,
        servers.kvgate(
            setup.kvgate, stores, protocol, setup.server_core, Path(folder), history=history
        ) as server,
    ):
        yield server


def declare_index(server: Server) -> None:
    indexes = {"indexes": [{"where": ["topic"], "sort": "score"}]}
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("PUT", "/bench/indexes", json.dumps(indexes))
        if (reply := connection.getresponse()).status != 200:
            raise BenchError(f"cannot declare an index: {reply.read().decode()}")


def compare(sides: list[tuple[Setup, Server]], workload: str, shape: Shape) -> list[str]:
    """Each side's microseconds of CPU an operation, taken in turns, and their ratio."""
    runs = [
        [drive(side, server, workload, shape, side.seconds, seed) for side, server in sides]
        for seed in range(sides[0][0].runs)
    ]
    first, second = (
        statistics.median(1e6 / sample.per_cpu_second for sample in side)
        for side in zip(*runs, strict=True)
    )
    return [f"{first:,.2f}", f"{second:,.2f}", f"{second / first:.2f}"]


def site_rows(setup: Setup, store: str) -> Iterator[list[str]]:
    with ExitStack() as stack:
        sizes = [replace(setup, records=setup.records // 10), setup]
        sides = [(size, stack.enter_context(launch(setup, store, "things"))) for size in sizes]
        for size, server in sides:
            drive(size, server, "things-put", Shape(64, 1), 0, 0)

        def row(request: str, note: str = "") -> list[str]:
            return [
                f"`{store}`",
                REQUESTS[request] + note,
                *compare(sides, f"things-{request}", SHAPE),
            ]

        for request in REQUESTS:
            yield row(request)
        for _, server in sides:
            declare_index(server)
            server.settle()
        yield row("topic-score", ", with a declared index")


def history_row(setup: Setup, store: str) -> list[str]:
    with (
        launch(setup, store, "tarantool") as plain,
        launch(setup, store, "tarantool", True) as kept,
    ):
        for server in (plain, kept):
            drive(setup, server, "tarantool-put", PIPELINED, 0, 0)
        return [f"`{store}`", *compare([(setup, plain), (setup, kept)], "tarantool-put", PIPELINED)]


def measure(setup: Setup) -> str:
    sizes = [f"{records:,} things" for records in (setup.records // 10, setup.records)]
    sites = [row for store in STORES for row in site_rows(setup, store)]
    return "\n\n".join(
        [
            "### Things",
            f"Microseconds of the gateway's CPU for each request, at `{SHAPE}`. A page has 25 "
            "things, and starts at a random one. There are 100 creators and 47 topics.",
            table(["Store", "Request"], [*sizes, "Ratio"], sites),
            "### History",
            f"Microseconds of the gateway's CPU for each Tarantool put, at `{PIPELINED}`.",
            table(["Store"], ["Without", "With", "Ratio"], [history_row(setup, s) for s in STORES]),
        ]
    )
