"""A primary and its replica under JSON-like writes: kvgate's, and Tarantool's beside them."""

import json
import os
import re
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path

from tools.benchmark import servers
from tools.benchmark.cases import PIPELINED, TARANTOOL, Shape
from tools.benchmark.measure import Setup, drive
from tools.benchmark.servers import BenchError, Server

WORKLOAD, STEADY = "tarantool-document", Shape(16, 1)
SPACE, PATIENCE_S, PROBE_S = 512, 120, 0.0005
SELECT, REPLACE, GREETING_BYTES = 1, 3, 128


@dataclass(frozen=True)
class Pair:
    primary: Server
    replica: Server
    source_port: int  # Of the primary, where the replica connects.

    def wire_bytes(self) -> dict[str, int]:
        """What the replica has received from its primary, by connection, as the kernel counts."""
        command = ["ss", "-tinpH", f"dport = :{self.source_port}"]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        line = rf"(\S+) +\S+ +users:.*pid={self.replica.pid},.*\n.*bytes_received:(\d+)"
        return {address: int(count) for address, count in re.findall(line, listing)}


def growth(before: dict[str, int], after: dict[str, int]) -> int:
    if not before or before.keys() != after.keys():
        raise BenchError("the replica has lost its connection, and with it the count of its bytes")
    return sum(after.values()) - sum(before.values())


class Probe:
    """Writes a record on the primary, and times how long the replica takes to show it."""

    def __init__(self, pair: Pair, key: int) -> None:
        self.key, self.count = b"\xce" + struct.pack(">I", key), 0
        self.primary, self.replica = (
            socket.create_connection(("127.0.0.1", server.port), PATIENCE_S)
            for server in (pair.primary, pair.replica)
        )
        for connection in self.primary, self.replica:
            connection.recv(GREETING_BYTES, socket.MSG_WAITALL)

    def close(self) -> None:
        self.primary.close()
        self.replica.close()

    @staticmethod
    def ask(connection: socket.socket, code: int, members: list[bytes]) -> bytes:
        members = [b"\x10\xcd" + struct.pack(">H", SPACE), *members]
        request = bytes([0x82, 0, code, 1, 0, 0x80 + len(members)]) + b"".join(members)
        connection.sendall(b"\xce" + struct.pack(">I", len(request)) + request)
        reply = b""
        while len(reply) < 5 or len(reply) < 5 + int.from_bytes(reply[1:5]):
            if not (more := connection.recv(4096)):
                raise BenchError("a server has closed the probe's connection")
            reply += more
        return reply

    def lag_seconds(self) -> float:
        self.count += 1
        marker = b"\xaeprobe-%08d" % self.count
        reply = self.ask(self.primary, REPLACE, [b"\x21\x92" + self.key + marker])
        if marker not in reply:
            raise BenchError(f"the primary has refused a write: {reply!r}")
        began = time.monotonic()
        while marker not in self.ask(self.replica, SELECT, [b"\x12\x01", b"\x20\x91" + self.key]):
            if time.monotonic() - began > PATIENCE_S:
                raise BenchError("the replica does not catch up")
            time.sleep(PROBE_S)
        return time.monotonic() - began


Launch = Callable[[Setup, Path, Path], AbstractContextManager[Pair]]


@contextmanager
def kvgate(setup: Setup, first: Path, second: Path, copies: int = 1) -> Iterator[Pair]:
    source = servers.free_port()

    def node(folder: Path, core: int, **sections: object) -> AbstractContextManager[Server]:
        port = servers.free_port()
        config = {
            "listen": {"tarantool": port},
            "stores": {"bench": {"type": "memory", "durability": "write"}},
            "routes": [{"match": "*", "store": "bench", "copies": copies}],
        }
        (folder / "kvgate.yaml").write_text(json.dumps(config | sections))
        command = [setup.kvgate, "serve", "kvgate.yaml"]
        return servers.running(command, core, port, folder, "info: ready")

    init = {"init": str(servers.HERE / "schema.lua")}
    with (
        node(
            first, setup.generator_core, replication={"listen": source}, tarantool=init
        ) as primary,
        node(second, setup.server_core, replication={"primary": source}) as replica,
    ):
        yield Pair(primary, replica, source)


@contextmanager
def tarantool(setup: Setup, first: Path, second: Path) -> Iterator[Pair]:
    def node(folder: Path, core: int, options: str, then: str) -> AbstractContextManager[Server]:
        port = servers.free_port()
        (folder / "init.lua").write_text(
            f"""box.cfg({{
                feedback_enabled = false, wal_mode = 'write', readahead = {2**20},
                memtx_memory = {2**28 + setup.records * 1024},
                -- With the default, a replica that is this busy gets cut off.
                replication_timeout = {PATIENCE_S}, {options}
            }})
            {then}
            box.cfg({{ listen = '127.0.0.1:{port}' }})"""
        )
        return servers.running(["tarantool", "init.lua"], core, port, folder)

    schema = (servers.HERE / "schema.lua").read_text() + "box.schema.user.grant('guest', 'super')"
    with node(first, setup.generator_core, "", schema) as primary:
        options = f"read_only = true, replication = '127.0.0.1:{primary.port}'"
        with node(second, setup.server_core, options, "") as replica:
            yield Pair(primary, replica, primary.port)


@dataclass(frozen=True)
class Figures:
    per_cpu_second: float
    bytes_a_record: float
    writes_a_second: float
    median_lag_ms: float
    worst_lag_ms: float


def write_and_probe(setup: Setup, pair: Pair, probe: Probe, seed: int) -> tuple[float, list[float]]:
    """The writes a second, and the lags that were seen meanwhile."""
    rates: list[float] = []
    load = threading.Thread(
        target=lambda: rates.append(
            drive(setup, pair.primary, WORKLOAD, STEADY, 2 * setup.seconds, seed).per_second
        )
    )
    load.start()
    lags = [probe.lag_seconds()]
    while load.is_alive():
        lags.append(probe.lag_seconds())
        # At a time of its own, so as not to fall in step with batches.
        time.sleep(os.urandom(1)[0] / 25000)
    if not rates:
        raise BenchError("the load has failed")
    return rates[0], lags


def run_once(setup: Setup, launch: Launch, seed: int) -> Figures:
    with (
        tempfile.TemporaryDirectory("", "primary", setup.folder) as first,
        tempfile.TemporaryDirectory("", "replica", setup.folder) as second,
        launch(setup, Path(first), Path(second)) as pair,
    ):
        probe = Probe(pair, setup.records)
        probe.lag_seconds()
        cpu_before, bytes_before = pair.replica.settle(), pair.wire_bytes()
        drive(setup, pair.primary, WORKLOAD, PIPELINED, 0, seed)
        pair.replica.settle()
        probe.lag_seconds()
        cpu_seconds = pair.replica.settle() - cpu_before
        wire_bytes = growth(bytes_before, pair.wire_bytes())
        rate, lags = write_and_probe(setup, pair, probe, seed)
        probe.close()
    return Figures(
        setup.records / cpu_seconds,
        wire_bytes / setup.records,
        rate,
        1000 * statistics.median(lags),
        1000 * max(lags),
    )


def with_two_copies(setup: Setup, first: Path, second: Path) -> AbstractContextManager[Pair]:
    return kvgate(setup, first, second, copies=2)


def measure(setup: Setup) -> str:
    launches: dict[str, Launch] = {"Tarantool": tarantool} if TARANTOOL in setup.servers else {}
    launches |= {"kvgate": kvgate, "kvgate, `copies: 2`": with_two_copies}
    runs: dict[str, list[Figures]] = {name: [] for name in launches}
    for seed in range(1, setup.runs + 1):
        for name, launch in launches.items():
            print(f"replication: {name}", file=sys.stderr)
            runs[name].append(run_once(setup, launch, seed))
    medians = {
        name: Figures(*map(statistics.median, zip(*map(astuple, found), strict=True)))
        for name, found in runs.items()
    }
    peer = next(iter(medians.values()))
    rows = [
        f"| {name} | {own.per_cpu_second:,.0f} ({own.per_cpu_second / peer.per_cpu_second:.2f}x) "
        f"| {own.bytes_a_record:.0f} ({own.bytes_a_record / peer.bytes_a_record:.2f}x) "
        f"| {own.writes_a_second:,.0f} | {own.median_lag_ms:.1f} | {own.worst_lag_ms:.1f} |"
        for name, own in medians.items()
    ]
    return "\n".join(
        [
            "### Replication",
            "",
            f"{setup.records:,} JSON-like records are written to a primary, pipelined, and its "
            "replica's CPU time and received bytes are counted. Then "
            f"{STEADY.connections} connections write one record at a time, and the lag is how long "
            "after its acknowledgement a write shows on the replica. The primary shares a core "
            "with the load, and the replica has the other. Ratios are to the first row.",
            "",
            "| Replica | Records a CPU-second | Bytes on the wire a record "
            "| Writes a second under load | Median lag, ms | Worst lag, ms |",
            "| --- | --: | --: | --: | --: | --: |",
            *rows,
        ]
    )
