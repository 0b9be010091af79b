import json
import re
import subprocess

import pytest
import tarantool
import yaml

from tests.gateway.app.commands import put
from tests.gateway.migration import support as migration
from tests.support.admin import Admin
from tests.support.cluster import Cluster
from tests.support.gateway import ROOT

MONITORING = ROOT / "conf/monitoring"


def promtool(*arguments, text=None):
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def series(admin):
    return {line.rpartition(" ")[0] for line in admin.get("/metrics").splitlines()}


def test_counts_are_exact_by_protocol_operation_and_store(site):
    for key in range(30):
        site.tarantool.insert("people", [key, "name"])
    with pytest.raises(tarantool.DatabaseError):
        site.tarantool.insert("people", [0, "again"])
    site.aerospike.put(("test", "s", 0), {"a": 1})
    site.aerospike.batch_read([("test", "s", key) for key in range(100)])
    metric = site.admin.metric
    count = "operation_duration_seconds_count"
    assert metric(count, protocol="tarantool", operation="put", store="main") == 31
    assert metric(count, protocol="aerospike", operation="get", store="main") == 100
    assert metric("operation_duration_seconds_bucket", protocol="tarantool", le="+Inf") == 31
    assert metric("operation_errors_total", protocol="tarantool") == 1
    assert metric("route_operations_total", route="*") == 132
    assert metric("connections", listener="tarantool") == 1
    assert metric("disk_wait_seconds_count") > 0


def test_clients_cannot_add_series(site):
    def use(name):
        site.riak.put(f"/buckets/{name}/keys/{name}")
        site.riak.get(f"/buckets/{name}/keys/{name}")

    use("first")
    before = series(site.admin)
    for i in range(50):
        use(f"name{i}")
    assert series(site.admin) == before


def test_promtool_accepts_the_metrics_and_every_query_names_one(tmp_path):
    name = 'odd "name" \\'
    stores = {name: {"type": "memory"}, "new": {"type": "log"}}
    with Cluster(tmp_path, "riak_http", store=lambda: stores) as cluster:
        gateway = cluster.add(archive={"folder": "archive"})
        migration.route(gateway, name, until="verified").start()
        assert put(gateway, "b") == 204
        assert (
            Admin(gateway).get("/api/migrations")
            and Admin(gateway).get("/api/replication")["archive"]
        )
        text = Admin(gateway).get("/metrics")
    promtool("check", "metrics", text=text)

    panels = json.loads((MONITORING / "grafana.json").read_text())["panels"]
    queries = [
        target["expr"].replace("$__rate_interval", "1m")
        for panel in panels
        for target in panel["targets"]
    ]
    rules = [{"record": f"query{i}", "expr": query} for i, query in enumerate(queries)]
    (tmp_path / "panels.yaml").write_text(
        yaml.safe_dump({"groups": [{"name": "g", "rules": rules}]})
    )
    promtool("check", "rules", MONITORING / "alerts.yaml", tmp_path / "panels.yaml")

    written = " ".join([*queries, (MONITORING / "alerts.yaml").read_text()])
    used = {re.sub("_(bucket|count)$", "", name) for name in re.findall(r"kvgate_\w+", written)}
    assert used <= set(re.findall(r"^# TYPE (\w+)", text, re.M))
