"""That the benchmark runs and notices wrong replies. Nothing here depends on speed."""

import subprocess
import sys

import pytest
import tarantool

from tests.support.gateway import KVGATE, ROOT
from tools.benchmark.cases import CASES
from tools.benchmark.measure import Results, Sample
from tools.benchmark.report import rates

LOADGEN = ROOT / "zig-out/bin/kvgate-loadgen"


def test_every_case_has_its_figures(tmp_path):
    options = "--records 200 --seconds 0.005 --runs 1 --server memory floor --durability write"
    command = [sys.executable, "-m", "tools.benchmark", *options.split()]
    done = subprocess.run(
        [*command, "--kvgate", KVGATE, "--folder", tmp_path],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    for case in (case for case in CASES if case.durability == "write"):
        start = f"| {case.protocol} | {case.operation} | {case.shape} | write |"
        rows = [
            line[len(start) : -1] for line in done.stdout.splitlines() if line.startswith(start)
        ]
        assert [len([float(cell.replace(",", "")) for cell in row.split("|")]) for row in rows] == [
            3,
            3,
        ]
    assert list(tmp_path.iterdir()) == []


def test_a_ratio_is_of_medians():
    case, results = CASES[0], Results()
    results.samples[case, "memory"] = [Sample(rate, 0) for rate in (9e6, 1e3, 3e6)]
    results.samples[case, "tarantool"] = [Sample(rate, 0) for rate in (1e6, 2e6, 1.2e6)]
    head, _, row = rates([case], results, lambda sample: sample.per_cpu_second).splitlines()
    assert head.endswith("| kvgate memory | Tarantool | memory / Tarantool |")
    assert row.endswith("| 3,000.0 | 1,200.0 | 2.50 |")


@pytest.fixture
def gateway(make_gateway):
    init = str(ROOT / "tools/benchmark/schema.lua")
    return make_gateway("tarantool", "aerospike", "riak_http", tarantool={"init": init}).start()


def drive(port, workload, records=20):
    arguments = [workload, port, 1, 1, records, 0, 1]
    return subprocess.run([LOADGEN, "drive", *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize("listener", ["tarantool", "aerospike", "riak_http"])
def test_a_missing_record_is_a_wrong_reply(gateway, listener):
    port, protocol = gateway.ports[listener], listener.removesuffix("_http")
    assert drive(port, f"{protocol}-put").returncode == 0
    assert '"operations": 20,' in drive(port, f"{protocol}-get").stdout
    done = drive(port, f"{protocol}-get", records=21)
    assert done.returncode == 1 and done.stderr.startswith("key 20: wrong reply")


def test_a_changed_value_is_a_wrong_reply(gateway):
    port = gateway.ports["tarantool"]
    assert drive(port, "tarantool-put").returncode == 0
    client = tarantool.Connection("127.0.0.1", port)
    client.replace("bench", (7, "x" * 100, 0))
    client.close()
    for operation, key in [("get", 7), ("update", 7), ("lua", 7), ("range", 0)]:
        assert drive(port, f"tarantool-{operation}").stderr.startswith(f"key {key}: wrong reply")
