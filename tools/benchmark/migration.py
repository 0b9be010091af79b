"""Migrates a route from `memory` or Tarantool to `log` under load, as its clients see it."""

import json
import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import astuple, dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from tools.benchmark import servers
from tools.benchmark.cases import PIPELINED, Shape
from tools.benchmark.measure import Setup, drive
from tools.benchmark.servers import BenchError, Server

LOAD, WORKLOAD = Shape(16, 1), "tarantool-update"
CAP_A_SECOND = 50_000
PATIENCE_S = 600
POLL_S = 0.005


class Gateway:
    def __init__(self, folder: Path, durability: str, source: Server | None = None) -> None:
        """`source` is a Tarantool, which then stands in for `memory`."""
        self.path, self.durability, self.source = folder / "kvgate.yaml", durability, source
        self.port, self.admin = servers.free_port(), servers.free_port()
        self.write({})

    def write(self, migrate: dict[str, object]) -> None:
        route = {"match": "*", "store": "old"} | ({"migrate": migrate} if migrate else {})
        stores = {
            name: {"type": kind, "durability": self.durability}
            for name, kind in (("old", "memory"), ("new", "log"))
        }
        config: dict[str, object] = {
            "listen": {"tarantool": self.port, "admin": self.admin},
            "stores": stores,
            "routes": [route],
        }
        if self.source is None:
            config["tarantool"] = {"init": str(servers.HERE / "schema.lua")}
        else:
            stores["old"] = {"type": "tarantool", "address": f"127.0.0.1:{self.source.port}"}
        self.path.write_text(json.dumps(config))

    def ask(self, server: Server, **migrate: object) -> None:
        quiet = {} if self.source is None else {"quiet": "100ms"}
        self.write({"to": "new", **quiet, **migrate} if migrate else {})
        os.kill(server.pid, signal.SIGHUP)

    def wait(self, condition: Callable[[list[Any]], object]) -> list[Any]:
        deadline = time.monotonic() + PATIENCE_S
        with closing(HTTPConnection("127.0.0.1", self.admin)) as connection:
            while time.monotonic() < deadline:
                connection.request("GET", "/api/migrations")
                found: list[Any] = json.load(connection.getresponse())
                if condition(found):
                    return found
                time.sleep(POLL_S)
        raise BenchError(f"the migration is stuck: {found}")


@contextmanager
def load(setup: Setup, server: Server, seed: int) -> Iterator[dict[str, float]]:
    """Fills the dict with the generator's figures at the end."""
    command = [setup.loadgen, "drive", WORKLOAD, server.port, LOAD.connections, LOAD.depth]
    command += [setup.records, PATIENCE_S * 1000, seed]
    result: dict[str, float] = {}
    with subprocess.Popen(
        servers.pinned(setup.generator_core, command),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]),
    ) as generator:
        try:
            time.sleep(0.1)
            yield result
        finally:
            generator.terminate()
            said, complaint = generator.communicate()
    if generator.returncode != 0:
        raise BenchError(f"{WORKLOAD} during a migration: {complaint.strip()}")
    result.update(json.loads(said))


@dataclass(frozen=True)
class Figures:
    copied_a_second: float
    verified_a_second: float
    writes_a_second: float
    pause_ms: float
    worst_ms: float
    quiet_p99_us: float
    capped_p99_us: float


def run(setup: Setup, gateway: Gateway, server: Server, seed: int) -> Figures:
    with load(setup, server, seed) as quiet:
        time.sleep(2 * setup.seconds)
    gateway.ask(server, rate=f"{CAP_A_SECOND} records/s")
    gateway.wait(lambda found: found and found[0]["copied"] > 0)
    with load(setup, server, seed) as capped:
        time.sleep(2 * setup.seconds)
    gateway.ask(server)
    gateway.wait(lambda found: not found)
    server.settle()

    with load(setup, server, seed) as busy:
        began = time.monotonic()
        gateway.ask(server, until="verified")
        gateway.wait(lambda found: found and found[0]["copied"] >= setup.records)
        copied = time.monotonic()
        gateway.wait(lambda found: found[0]["phase"] == "verified")
        verified = time.monotonic()
    with load(setup, server, seed) as switching:
        gateway.ask(server, until="switched")
        [switched] = gateway.wait(lambda found: found[0]["phase"] == "switched")
    if switched["mismatches"] != 0:
        raise BenchError(f"the migration found mismatches: {switched}")
    gateway.ask(server)
    gateway.wait(lambda found: not found)
    server.settle()
    return Figures(
        setup.records / (copied - began),
        setup.records / (verified - copied),
        busy["operations"] * 1e6 / busy["microseconds"],
        switched["switch_pause_ms"],
        switching["worst_us"] / 1000,
        quiet["p99_us"],
        capped["p99_us"],
    )


def row(setup: Setup, kind: str, durability: str) -> str:
    with ExitStack() as stack:
        folder, behind = (
            Path(stack.enter_context(tempfile.TemporaryDirectory("", name, setup.folder)))
            for name in ("migration", "source")
        )
        source = None
        if kind == "tarantool":
            launch = servers.tarantool(durability, setup.records, setup.database_core, behind)
            source = stack.enter_context(launch)
        gateway = Gateway(folder, durability, source)
        command = [setup.kvgate, "serve", gateway.path]
        server = stack.enter_context(
            servers.running(command, setup.server_core, gateway.port, folder, "info: ready")
        )
        drive(setup, server, "tarantool-put", PIPELINED, 0, 0)
        runs = [astuple(run(setup, gateway, server, seed)) for seed in range(setup.runs)]
    it = Figures(*map(statistics.median, zip(*runs, strict=True)))
    return (
        f"| `{kind}` | `{durability}` | {it.copied_a_second:,.0f} | {it.verified_a_second:,.0f} "
        f"| {it.writes_a_second:,.0f} | {it.pause_ms:.2f} ms | {it.worst_ms:.1f} ms "
        f"| {it.quiet_p99_us:,.0f} µs | {it.capped_p99_us / max(it.quiet_p99_us, 1):.2f}x |"
    )


def measure(setup: Setup) -> str:
    return "\n".join(
        [
            "### Migration to `log`",
            "",
            f"{setup.records:,} records, while {LOAD.connections} connections update random ones. "
            "The gateway's worker and the migration share one core.",
            "",
            "| From | Durability | Copied a second | Verified a second | Clients' writes a second "
            "| Pause at the switch | Slowest reply around it | Usual p99 "
            f"| p99 at {CAP_A_SECOND:,} records/s |",
            "| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: | ---: |",
            *(row(setup, "memory", durability) for durability in ("write", "fsync")),
            row(setup, "tarantool", "write"),
        ]
    )
