"""That the benchmark runs and notices wrong replies. Nothing here depends on speed."""

import subprocess
import sys

import pytest
import tarantool

from tests.protocols.fdb.launch import sanitizer_environment
from tests.support.gateway import KVGATE, ROOT, free_port
from tests.support.redis_servers import RedisServer
from tools.benchmark import proxy, shared
from tools.benchmark.cases import CASES, PROXIES
from tools.benchmark.measure import Results, Sample
from tools.benchmark.replication import growth
from tools.benchmark.report import proxies, rates
from tools.benchmark.servers import BenchError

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


def test_every_remote_store_has_its_figures(tmp_path):
    stores = [name for name in PROXIES if name != "twemproxy"]
    options = ["--records=200", "--seconds=0.005", "--runs=1", "--shape=8x64", "--server", *stores]
    command = [sys.executable, "-m", "tools.benchmark", "--kvgate", KVGATE, "--folder", tmp_path]
    said = subprocess.check_output([*command, *options], cwd=ROOT, text=True)
    rows = [line[2:-2].split(" | ") for line in said.splitlines() if "8x64" in line]
    assert [(row[0], row[2]) for row in rows] == [
        (operation, f"kvgate {name}") for operation in ("get", "put") for name in stores
    ]
    for _, _, name, rate, _, _, database_us in rows:
        assert float(rate.replace(",", "")) > 0
        assert float(database_us) > 0 or name == "kvgate cache"


def test_a_migration_has_its_figures(tmp_path):
    options = ["--part=migration", "--records=200", "--seconds=0.005", "--runs=1"]
    command = [sys.executable, "-m", "tools.benchmark", "--kvgate", KVGATE, "--folder", tmp_path]
    said = subprocess.check_output([*command, *options], cwd=ROOT, text=True)
    rows = [line.split(" | ") for line in said.splitlines() if line.startswith("| `")]
    assert [row[0] for row in rows] == ["| `memory`", "| `memory`", "| `tarantool`"]
    assert all(float(cell.replace(",", "")) > 0 for row in rows for cell in row[2:5])


def test_many_buckets_have_their_figures(tmp_path):
    options = ["--part=buckets", "--records=200", "--seconds=0.005", "--runs=1"]
    command = [sys.executable, "-m", "tools.benchmark", "--kvgate", KVGATE, "--folder", tmp_path]
    said = subprocess.check_output([*command, *options], cwd=ROOT, text=True)
    rows = [line[2:-2].split(" | ") for line in said.splitlines() if line.startswith("| ")][2:]
    assert [row[:2] for row in rows] == [
        [s, n] for s in ("`memory`", "`log`") for n in ("1", "200")
    ]
    assert all(float(cell.replace(",", "")) > 0 for row in rows for cell in row[2:])


def test_each_upstream_has_its_added_latency(tmp_path):
    options = ["--part=proxy", "--records=200", "--seconds=0.005", "--runs=1"]
    command = [sys.executable, "-m", "tools.benchmark", "--kvgate", KVGATE, "--folder", tmp_path]
    said = subprocess.check_output([*command, *options], cwd=ROOT, text=True)
    rows = [line[2:-2].split(" | ") for line in said.splitlines() if line.startswith("| `")]
    assert [row[0] for row in rows[::2]] == [f"`{name}-get`" for name in proxy.UPSTREAMS]
    assert all(float(row[at]) > 0 for row in rows for at in (1, 2, 4))


def test_shared_collections_have_their_figures(tmp_path):
    if sanitizer_environment():
        pytest.skip("the benchmark's clients are built without a sanitizer's runtime")
    options = ["--part=shared", "--records=200", "--seconds=0.005", "--runs=1"]
    command = [sys.executable, "-m", "tools.benchmark", "--kvgate", KVGATE, "--folder", tmp_path]
    said = subprocess.check_output([*command, *options], cwd=ROOT, text=True)
    rows = [line[2:-2].split(" | ") for line in said.splitlines() if line.startswith("| ")][2:]
    assert [row[0] for row in rows if row[1] == "put"] == [*shared.PROTOCOLS, "fdb"]
    assert all(float(cell.replace(",", "")) > 0 for row in rows for cell in row[3:])


def test_things_and_history_have_their_figures(tmp_path):
    options = ["--part=things", "--records=200", "--seconds=0.005", "--runs=1"]
    command = [sys.executable, "-m", "tools.benchmark", "--kvgate", KVGATE, "--folder", tmp_path]
    said = subprocess.check_output([*command, *options], cwd=ROOT, text=True)
    rows = [line[2:-2].split(" | ") for line in said.splitlines() if line.startswith("| `")]
    assert "| 20 things | 200 things | Ratio |" in said and len(rows) == 18
    assert all(float(cell.replace(",", "")) > 0 for row in rows for cell in row[-3:])


def test_a_proxy_is_compared_with_twemproxy():
    case, results = CASES[0], Results()
    results.samples[case, "twemproxy"] = [Sample(2e6, 1e3, 1)]
    results.samples[case, "redis"] = [Sample(3e6, 5e3, 0.5)]
    assert proxies([case], results).endswith("| kvgate redis | 3,000.0 | 1.50 | 5.0 | 0.50 |")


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
    return make_gateway(
        "tarantool", "aerospike", "riak_http", "riak_pb", tarantool={"init": init}
    ).start()


def drive(port, workload, records=20):
    arguments = [workload, port, 1, 1, records, 0, 1]
    return subprocess.run([LOADGEN, "drive", *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize("listener", ["tarantool", "aerospike", "riak_http", "riak_pb"])
def test_a_missing_record_is_a_wrong_reply(gateway, listener):
    port, protocol = gateway.ports[listener], listener.removesuffix("_http")
    assert drive(port, f"{protocol}-put").returncode == 0
    assert '"operations": 20,' in drive(port, f"{protocol}-get").stdout
    done = drive(port, f"{protocol}-get", records=21)
    assert done.returncode == 1 and done.stderr.startswith("key 20: wrong reply")


def test_redis_replies_are_checked_too():
    with RedisServer(free_port) as redis:
        assert drive(redis.port, "redis-put").returncode == 0
        assert '"operations": 20,' in drive(redis.port, "redis-get").stdout
        assert drive(redis.port, "redis-get", records=21).stderr.startswith("key 20: wrong reply")
        redis("SET", "00000007", "x" * 100)
        assert drive(redis.port, "redis-get").stderr.startswith("key 7: wrong reply")


def test_a_changed_value_is_a_wrong_reply(gateway):
    port = gateway.ports["tarantool"]
    assert drive(port, "tarantool-put").returncode == 0
    client = tarantool.Connection("127.0.0.1", port)
    client.replace("bench", (7, "x" * 100, 0))
    client.close()
    for operation, key in [("get", 7), ("update", 7), ("lua", 7), ("range", 0)]:
        assert drive(port, f"tarantool-{operation}").stderr.startswith(f"key {key}: wrong reply")


def test_a_replica_that_reconnects_spoils_the_count_of_bytes():
    assert growth({"127.0.0.1:1": 10}, {"127.0.0.1:1": 25}) == 15
    for after in {}, {"127.0.0.1:2": 25}:
        with pytest.raises(BenchError, match="lost its connection"):
            growth({"127.0.0.1:1": 10}, after)
