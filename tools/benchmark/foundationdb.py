"""FoundationDB's own benchmark shape through the C API, and one Python client's leaderboard."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tools.benchmark import servers
from tools.benchmark.measure import Sample, Setup
from tools.benchmark.servers import HERE, BenchError, Server

CLIENTS = 100
# FoundationDB's documentation gives the first two for one core with its memory engine.
PUBLISHED = {"read": 305_000, "write": 46_000}
PUBLISHED_LEADERBOARD = 495


def sample(setup: Setup, server: Server, command: Sequence[object]) -> Sample:
    before = server.cpu_seconds()
    done = subprocess.run(
        servers.pinned(setup.generator_core, command),
        env={**os.environ, "LD_LIBRARY_PATH": str(library_folder(setup))},
        capture_output=True,
        text=True,
    )
    if done.returncode != 0:
        raise BenchError(f"{command[0]}: {done.stderr.strip()}")
    result = json.loads(done.stdout)
    operations = result["operations"]
    return Sample(
        operations / (server.settle() - before), operations * 1e6 / result["microseconds"]
    )


def library_folder(setup: Setup) -> Path:
    return setup.kvgate.parents[1] / "lib"


def compile_load(setup: Setup, folder: Path) -> Path:
    """As an application is compiled: against the shared library."""
    program = folder / "fdb_load"
    command: list[object] = ["gcc", "-O2", f"-I{HERE.parents[1]}", HERE / "fdb_load.c"]
    command += ["-o", program, f"-L{library_folder(setup)}", "-lfdb_c"]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode != 0:
        raise BenchError(f"cannot compile the FoundationDB load:\n{done.stderr}")
    return program


def row(store: str, what: str, samples: Sequence[Sample], published: str) -> str:
    per_cpu_second = statistics.median(each.per_cpu_second for each in samples)
    per_second = statistics.median(each.per_second for each in samples)
    return f"| `{store}` | {what} | {per_cpu_second:,.0f} | {per_second:,.0f} | {published} |"


def measure_store(setup: Setup, store: str, load: Path, folder: Path) -> list[str]:
    port = servers.free_port()
    config = {
        "listen": {"fdb": f"127.0.0.1:{port}", "admin": "127.0.0.1:0"},
        "stores": {"bench": {"type": store}},
        "routes": [{"match": "*", "store": "bench"}],
    }
    (folder / "kvgate.yaml").write_text(json.dumps(config))
    cluster_file, serve = folder / "data/fdb.cluster", [setup.kvgate, "serve", "kvgate.yaml"]
    with servers.running(serve, setup.server_core, port, folder, "info: ready") as server:

        def drive(operation: str, seconds: float, seed: int) -> Sample:
            shape = [CLIENTS, setup.records, round(seconds * 1000), seed]
            return sample(setup, server, [load, cluster_file, operation, *shape])

        drive("write", 0, 0)
        runs = range(1, setup.runs + 1)
        rows = [
            row(
                store,
                f"{operation}s, C API",
                [drive(operation, setup.seconds, run) for run in runs],
                f"{published:,} a core",
            )
            for operation, published in PUBLISHED.items()
        ]
        script = [sys.executable, HERE / "fdb_leaderboard.py", cluster_file, setup.seconds]
        samples = [sample(setup, server, script) for _ in runs]
        what = "leaderboard transactions, Python"
        return [*rows, row(store, what, samples, f"{PUBLISHED_LEADERBOARD} a second")]


def measure(setup: Setup) -> str:
    lines = [
        "### FoundationDB",
        "",
        f"{CLIENTS} clients with 10 random keys a transaction, out of {setup.records:,}; "
        "the leaderboard has one client. Every commit is synced.",
        "",
        "| Store | What | A server CPU-second | A second | Published for FoundationDB |",
        "| --- | --- | ---: | ---: | ---: |",
    ]
    with tempfile.TemporaryDirectory("", "fdb", setup.folder) as scratch:
        load = compile_load(setup, Path(scratch))
        for store in ("memory", "log"):
            print(f"fdb: {store}", file=sys.stderr)
            (folder := Path(scratch) / store).mkdir()
            lines += measure_store(setup, store, load, folder)
    return "\n".join(lines)
