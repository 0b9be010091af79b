"""`kvgate migrate`, and the runbook."""

import json
import os
import re
import subprocess

import pytest
import yaml

from tests.gateway.app.commands import kvgate
from tests.gateway.migration import workloads
from tests.gateway.migration.support import await_status, connect, pause_partway, route, statuses
from tests.support.gateway import KVGATE, ROOT

MANUAL = (ROOT / "docs/migration.md").read_text()


def test_the_runbook(between):
    runbook = MANUAL.partition("\n## Runbook\n")[2].partition("\n## ")[0]
    (_, start), *blocks = re.findall(r"```(\w+)\n(.*?)```", runbook, re.DOTALL)
    gateway = between("memory", None, *workloads.LISTENERS, init=workloads.WITH_ACCOUNTS)
    gateway.config |= yaml.safe_load(start)
    environment = {**os.environ, "PATH": f"{KVGATE.parent}:{os.environ['PATH']}"}
    phases, said = [], ""
    with workloads.Traffic(gateway.start(), workloads.EVERYTHING) as traffic:
        for language, text in blocks:
            traffic.flow()
            if language == "yaml":
                gateway.config |= yaml.safe_load(text)
                gateway.write_config()
                continue
            said += subprocess.check_output(
                ["sh", "-ec", text], cwd=gateway.folder, env=environment, text=True, timeout=60
            )
            phases += [found["phase"] for found in statuses(gateway)]
    assert phases == ["verified", "switched", "verified", "done"]
    assert f"copied   [{'#' * 30}] 100%" in said and "Erased" in said
    assert traffic.errors() == []
    traffic.audit(gateway.crash_and_restart())


def test_the_manuals_other_examples_are_valid(tmp_path):
    blocks = [yaml.safe_load(text) for text in re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)]
    stores = {"hot": {"type": "memory"}, "disk": {"type": "log"}}
    for example in (blocks[0], blocks[-1]):
        config = {"listen": {"riak_http": 8098}, "stores": stores, **example}
        (tmp_path / "kvgate.yaml").write_text(yaml.safe_dump(config))
        done = kvgate("check", tmp_path / "kvgate.yaml")
        assert done.returncode == 0 and ", migrating to " in done.stdout, done.stderr


def test_status_draws_how_far_it_has_come(between):
    gateway = between("memory", "log").start()
    status = ["migrate", "status", "--config", gateway.config_path]
    assert kvgate(*status).stdout == "No route is being migrated.\n"
    connect(gateway).call("fill", ["items", 1, 20000])
    found = pause_partway(gateway, 700)
    said = kvgate(*status).stdout
    assert "*: old -> new\n  phase    copying, until verified (paused)" in said
    assert re.search(rf"copied +\[#+\.+\] +{found['copied'] * 100 // 20000}%", said)
    assert json.loads(kvgate(*status, "--json").stdout)[0]["copied"] == found["copied"]


def plan(gateway, **migrate):
    route(gateway, **migrate).write_config()
    done = kvgate("migrate", "plan", gateway.config_path, "--json")
    return done.returncode, json.loads(done.stdout)[0]


@pytest.mark.parametrize(
    ("old", "new"), [("memory", "log"), ("log", "redis"), ("postgres", "memory")]
)
def test_a_plan_says_what_would_move_and_changes_nothing(between, old, new):
    gateway = between(old, new).start()
    connect(gateway).call("fill", ["items", 1, 2000, "x" * 1000])
    code, running = plan(gateway, rate="100/s")
    assert code == 0 and running["obstacles"] == [] and statuses(gateway) == []
    assert running["largest"][0]["name"] == "tarantool/items"
    assert running["largest"][0]["records"] == 2000 and 40 <= running["seconds"] < 41
    assert (running["ram_bytes"] > 2e6) == (new != "log") and running["disk_bytes"] > 2e6

    gateway.stop()
    files = {path: path.read_bytes() for path in (gateway.folder / "data").iterdir()}
    assert plan(gateway, rate="100/s") == (0, running)
    assert "tarantool/items" in kvgate("migrate", "plan", gateway.config_path).stdout
    assert files == {path: path.read_bytes() for path in (gateway.folder / "data").iterdir()}
    found = await_status(route(gateway, to="new").start(), phase="verified")
    assert [found[key] for key in ("collections", "records")] == [
        running[key] for key in ("collections", "records")
    ]


def test_a_plan_samples_a_large_folder(between):
    gateway = between({"type": "log", "durability": "none"}, "memory").start()
    connect(gateway).call("fill", ["items", 1, 30000, "x" * 5000])
    gateway.stop()
    found = plan(gateway, to="new")[1]
    assert found["sampled"] and 27000 < found["records"] < 33000


def test_a_plan_names_what_the_target_cannot_do(between, behind_breaker):
    member, line = behind_breaker("redis")
    gateway = between("memory", {"type": "ring", "members": ["a"]}, a=member).start()
    code, found = plan(gateway, to="new")
    assert code == 0 and "it refuses transactions across records" in found["target"]

    line.cut()
    code, found = plan(gateway, to="new")
    assert code == 1 and "the store 'new'" in found["obstacles"][0]
    connect(gateway).eval("box.space.items:create_index('by_text', {parts = {2, 'string'}})")
    done = kvgate("migrate", "plan", gateway.config_path)
    assert done.returncode == 1 and "REFUSED tarantool/items needs unique indexes" in done.stdout

    route(gateway).write_config()
    assert "no route has `migrate`" in kvgate("migrate", "plan", gateway.config_path).stderr
