"""Starts each server on loopback, pinned to a core, and reads what it costs."""

import base64
import ctypes
import json
import os
import re
import socket
import struct
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
LISTENERS = {
    "tarantool": "tarantool",
    "aerospike": "aerospike",
    "riak": "riak_http",
    "riak_pb": "riak_pb",
    "things": "things",
}
START_TIMEOUT_S = 60
SETTLE_TIMEOUT_S = 30
SETTLE_STEP_S = 0.03
IDLE_SHARE = 0.05
# Among the fields of /proc/PID/stat that follow the name.
ENDED_CHILDREN_USER, ENDED_CHILDREN_SYSTEM = 13, 14


class BenchError(Exception):
    """Ends the benchmark, with a message for its user."""


def cpu_seconds_of(pid: int) -> float:
    """User and system time of all its threads."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) != 0:
        raise ProcessLookupError(f"the server with process id {pid} has ended")
    return time.clock_gettime(clock.value)


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    database_pids: tuple[int, ...] = ()

    def cpu_seconds(self) -> float:
        return cpu_seconds_of(self.pid)

    def database_cpu_seconds(self) -> float:
        """Of the databases behind it, with their children, running or ended."""
        total = 0.0
        for pid in self.database_pids:
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            ended_ticks = int(fields[ENDED_CHILDREN_USER]) + int(fields[ENDED_CHILDREN_SYSTEM])
            total += cpu_seconds_of(pid) + ended_ticks / os.sysconf("SC_CLK_TCK")
            for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                with suppress(OSError):
                    total += cpu_seconds_of(int(child))
        return total

    def settle(self) -> float:
        """Waits for the work that a run left behind, such as a snapshot; returns cpu_seconds."""
        deadline = time.monotonic() + SETTLE_TIMEOUT_S
        while True:
            before = self.cpu_seconds()
            time.sleep(SETTLE_STEP_S)
            after = self.cpu_seconds()
            if after - before < SETTLE_STEP_S * IDLE_SHARE or time.monotonic() > deadline:
                return after

    def resident_bytes(self) -> int:
        """Leaves out the page cache, which the kernel takes back when it needs to."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return sum(int(size) * 1024 for size in re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status))


def pinned(core: int, command: Sequence[object]) -> list[str]:
    return ["taskset", "--cpu-list", str(core), *map(str, command)]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(
    command: Sequence[object], core: int, port: int, folder: Path, ready_text: str = ""
) -> Iterator[Server]:
    """The server is ready once it accepts a connection and has logged `ready_text`."""
    log_path = folder / "server.log"
    with log_path.open("wb") as log:
        process = subprocess.Popen(
            pinned(core, command), cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    try:
        deadline = time.monotonic() + START_TIMEOUT_S
        while not (ready_text in log_path.read_text(errors="replace") and accepts(port)):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"{command[0]} did not start:\n{log_path.read_text()}")
            time.sleep(0.02)
        yield Server(process.pid, port)
    finally:
        process.kill()
        process.wait()


@contextmanager
def floor(loadgen: Path, name: str, core: int, folder: Path) -> Iterator[Server]:
    port = free_port()
    with running([loadgen, "serve", name, port], core, port, folder) as server:
        yield server


@contextmanager
def tarantool(durability: str, records: int, core: int, folder: Path) -> Iterator[Server]:
    port = free_port()
    (folder / "init.lua").write_text(
        f"""box.cfg({{
            feedback_enabled = false, wal_mode = '{durability}',
            memtx_memory = {2**28 + records * 512}, readahead = {2**20},
        }})
        {(HERE / "schema.lua").read_text()}
        box.schema.user.grant('guest', 'super')
        box.cfg({{ listen = '127.0.0.1:{port}' }})
        """
    )
    with running(["tarantool", "init.lua"], core, port, folder) as server:
        yield server


@contextmanager
def kvgate(
    program: Path,
    stores: Mapping[str, object],
    protocol: str,
    core: int,
    folder: Path,
    metered: bool = True,
    history: bool = False,
) -> Iterator[Server]:
    """Everything is routed to the store named `bench`."""
    port = free_port()
    admin = {"admin": "127.0.0.1:0"} if metered else {}
    config: dict[str, object] = {
        "listen": {LISTENERS[protocol]: f"127.0.0.1:{port}"} | admin,
        "stores": stores,
        "routes": [{"match": "*", "store": "bench"} | ({"history": True} if history else {})],
    }
    if protocol == "tarantool":
        config["tarantool"] = {"init": str(HERE / "schema.lua")}
    (folder / "kvgate.yaml").write_text(json.dumps(config))
    with running([program, "serve", "kvgate.yaml"], core, port, folder, "info: ready") as server:
        if protocol == "aerospike":
            register_udf(port)
        yield server


def register_udf(port: int) -> None:
    content = base64.b64encode((HERE / "udf.lua").read_bytes()).decode()
    command = (
        f"udf-put:filename=bench.lua;content={content};content-len={len(content)};udf-type=LUA;"
    )
    request = command.encode() + b"\n"
    with socket.create_connection(("127.0.0.1", port), START_TIMEOUT_S) as connection:
        connection.sendall(struct.pack(">BBHI", 2, 1, 0, len(request)) + request)
        with connection.makefile("rb") as replies:
            reply = replies.read(int.from_bytes(replies.read(8)[2:]))
    answer = reply.partition(b"\t")[2].strip()
    if not reply or answer.lower().startswith(b"error"):
        raise BenchError(f"the UDF was refused: {answer!r}")
