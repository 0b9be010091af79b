"""Sets Riak records in a bucket each beside the same records in one bucket."""

import statistics
import tempfile
from pathlib import Path

from tools.benchmark import servers
from tools.benchmark.cases import SHAPES
from tools.benchmark.measure import Setup, drive


def row(setup: Setup, store: str, buckets: int, workload: str) -> str:
    stores = {"bench": {"type": store, "durability": "write"}}
    with (
        tempfile.TemporaryDirectory("", "buckets", setup.folder) as folder,
        servers.kvgate(setup.kvgate, stores, "riak_pb", setup.server_core, Path(folder)) as server,
    ):
        drive(setup, server, f"{workload}-put", SHAPES[0], 0, 0)
        cells = [f"`{store}`", f"{buckets:,}", f"{server.resident_bytes() / 1e6:,.0f}"]
        for shape in SHAPES:
            rate = statistics.median(
                drive(setup, server, f"{workload}-get", shape, setup.seconds, seed).per_cpu_second
                for seed in range(setup.runs)
            )
            cells.append(f"{rate / 1e3:,.1f}")
    return f"| {' | '.join(cells)} |"


def measure(setup: Setup) -> str:
    gets = " | ".join(f"Gets at `{shape}`" for shape in SHAPES)
    return "\n".join(
        [
            "### Many Riak buckets",
            "",
            f"{setup.records:,} records of 100 bytes, over Protocol Buffers. Gets are in thousands "
            "for each second of the gateway's CPU.",
            "",
            f"| Store | Buckets | Resident MB | {gets} |",
            "| --- | ---: | ---: | ---: | ---: |",
            *(
                row(setup, store, buckets, workload)
                for store in ("memory", "log")
                for buckets, workload in ((1, "riak_pb"), (setup.records, "riak_pb-spread"))
            ),
        ]
    )
