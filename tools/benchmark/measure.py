"""Runs the cases against their servers, in turns, so that a slow moment hits all alike."""

import itertools
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from tools.benchmark import remote, servers
from tools.benchmark.cases import (
    FLOOR,
    MEMORY,
    PIPELINED,
    PROXIES,
    TARANTOOL,
    UNMETERED,
    Case,
    Shape,
)
from tools.benchmark.servers import BenchError, Server


@dataclass(frozen=True)
class Setup:
    kvgate: Path
    loadgen: Path
    folder: Path
    servers: Sequence[str]
    records: int
    seconds: float
    runs: int
    server_core: int
    generator_core: int
    database_core: int


@dataclass(frozen=True)
class Sample:
    per_cpu_second: float
    per_second: float
    database_microseconds: float = 0  # Of CPU, for each operation.


@dataclass
class Results:
    samples: dict[tuple[Case, str], list[Sample]] = field(default_factory=lambda: defaultdict(list))
    # By protocol and server.
    bytes_a_record: dict[tuple[str, str], float] = field(default_factory=dict)


def drive(
    setup: Setup, server: Server, workload: str, shape: Shape, seconds: float, seed: int
) -> Sample:
    """With 0 `seconds` it takes each key once."""
    command = [setup.loadgen, "drive", workload, server.port, shape.connections, shape.depth]
    command += [setup.records, round(seconds * 1000), seed]
    cpu_before, database_before = server.cpu_seconds(), server.database_cpu_seconds()
    done = subprocess.run(
        servers.pinned(setup.generator_core, command), capture_output=True, text=True
    )
    if done.returncode != 0:
        raise BenchError(f"{workload} {shape}: {done.stderr.strip()}")
    cpu_seconds = server.settle() - cpu_before
    result = json.loads(done.stdout)
    operations = result["operations"]
    return Sample(
        operations / cpu_seconds,
        operations * 1e6 / result["microseconds"],
        (server.database_cpu_seconds() - database_before) * 1e6 / operations,
    )


def launch(setup: Setup, name: str, case: Case, folder: Path) -> AbstractContextManager[Server]:
    core = setup.server_core
    if name == FLOOR:
        return servers.floor(setup.loadgen, case.floor, core, folder)
    if name == TARANTOOL:
        return servers.tarantool(case.durability, setup.records, core, folder)
    if name in PROXIES:
        return remote.launch(setup.kvgate, name, case, core, setup.database_core, folder)
    metered = name != UNMETERED
    stores = {"bench": {"type": name if metered else MEMORY, "durability": case.durability}}
    return servers.kvgate(setup.kvgate, stores, case.protocol, core, folder, metered=metered)


def fill(setup: Setup, name: str, server: Server, case: Case) -> float:
    """Stores every record, and returns the RAM that each took."""
    before = server.resident_bytes()
    # HTTP serves a connection's requests one by one, so only many connections can share a sync.
    shape = Shape(256, 1) if case.protocol == "riak" else PIPELINED
    drive(setup, server, replace(case, operation="put").workload(name), shape, 0, 0)
    return (server.resident_bytes() - before) / setup.records


def measure_group(setup: Setup, cases: Sequence[Case], results: Results) -> None:
    """`cases` share a protocol and a durability, and so their servers."""
    protocol = cases[0].protocol
    with ExitStack() as stack:
        started = {}
        for name in setup.servers:
            if not any(case.runs_on(name) for case in cases):
                continue
            folder = stack.enter_context(tempfile.TemporaryDirectory("", name, setup.folder))
            started[name] = stack.enter_context(launch(setup, name, cases[0], Path(folder)))
            if name != FLOOR:
                size = fill(setup, name, started[name], cases[0])
                results.bytes_a_record.setdefault((protocol, name), size)

        for run in range(1, setup.runs + 1):
            print(f"{protocol}, {cases[0].durability}: run {run} of {setup.runs}", file=sys.stderr)
            floors: dict[Shape, Sample] = {}
            for (seed, case), (name, server) in itertools.product(
                enumerate(cases, run * len(cases)), started.items()
            ):
                if not case.runs_on(name):
                    continue
                if name != FLOOR:
                    sample = drive(
                        setup, server, case.workload(name), case.shape, setup.seconds, seed
                    )
                elif case.shape in floors:
                    sample = floors[case.shape]
                else:
                    sample = drive(setup, server, case.floor, case.shape, setup.seconds, seed)
                    floors[case.shape] = sample
                results.samples[case, name].append(sample)


def measure(setup: Setup, cases: Sequence[Case]) -> Results:
    results = Results()
    for _, group in itertools.groupby(cases, lambda case: (case.protocol, case.durability)):
        measure_group(setup, list(group), results)
    return results
