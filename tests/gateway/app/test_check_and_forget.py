import re

import aerospike
import pytest

from tests.gateway.app.commands import get, kvgate, put, request

TWO_STORES = {"main": {"type": "memory"}, "disk": {"type": "log"}}


def run(command, gateway, *arguments):
    gateway.write_config()
    return kvgate(command, gateway.config_path, *arguments)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_check_explains_and_creates_nothing(make_gateway):
    gateway = make_gateway(
        "tarantool",
        "riak_http",
        stores={**TWO_STORES, "loose": {"type": "memory", "durability": "write"}},
        routes=[
            {"match": "riak/*", "store": "disk", "ttl": "90m"},
            {"match": "riak/*/images", "store": "main"},
            {"match": "*/images", "store": "main"},
        ],
        aerospike={"namespaces": ["test"]},
    )
    done = run("check", gateway)
    assert done.returncode == 0, done.stderr
    assert re.search(r"riak/\* +-> disk \(log\), ttl 1h30m\n", done.stdout)
    assert re.findall(r"A (\w+) collection that no route matches", done.stdout) == ["tarantool"]
    assert re.search(r"loose \(memory\): .*power", done.stdout)
    warnings = re.findall(r"warning: .*?:\d+:\d+: (.*)", done.stdout)
    assert len(warnings) == 3
    assert warnings[0].startswith('the route "riak/*/images" can never match, as "riak/*" on line')
    assert warnings[1] == "no route leads to the store loose"
    assert warnings[2] == "this section has no effect, as aerospike has no listener"
    assert "does not exist yet" in done.stdout
    assert not (gateway.folder / "data").exists()


@pytest.mark.parametrize(
    ("users", "claim", "read_status", "write_status"),
    [
        ({}, "anyone on this machine", 404, 204),
        ({"a": {"password": "p", "grants": {"fdb/*": "read"}}}, "anyone on this machine", 404, 204),
        ({"a": {"password": "p", "grants": {"*/b": "read"}}}, "nothing, as a has", 401, 401),
        ({"a": {"password": "p"}}, "nothing, as a has", 401, 401),
        ({"anonymous": {"grants": {"riak/*": "read"}}}, "anyone who reaches it has read", 404, 403),
        ({"anonymous": {"grants": {"fdb/*": "read"}}}, "anyone on this machine", 404, 204),
    ],
)
def test_check_is_right_about_who_needs_no_login(
    make_gateway, users, claim, read_status, write_status
):
    gateway = make_gateway("riak_http", users=users)
    assert re.search(rf"riak_http \S+ +{claim}", run("check", gateway).stdout)
    gateway.start()
    assert (get(gateway, "b")[0], put(gateway, "b")) == (read_status, write_status)


def test_check_knows_a_listener_that_is_not_on_loopback(make_gateway):
    gateway = make_gateway(listen={"riak_http": "0.0.0.0:8098"})
    assert "nothing, as it is not on loopback" in run("check", gateway).stdout


def test_check_judges_placement_beside_a_running_gateway(make_gateway):
    gateway = make_gateway("riak_http", stores=TWO_STORES).start()
    assert put(gateway, "b") == 204
    done = run("check", gateway)
    assert done.returncode == 0 and "does not exist yet" not in done.stdout
    gateway.config["routes"] = [{"match": "*", "store": "disk"}]
    done = run("check", gateway)
    assert done.returncode == 1 and "riak/default/b" in done.stderr
    assert get(gateway, "b") == (200, b"value")


def test_forget_lists_first_and_then_frees_the_route(make_gateway):
    gateway = make_gateway("riak_http", stores=TWO_STORES).start()
    assert [put(gateway, bucket) for bucket in ("old1", "old%1b2", "kept")] == [204] * 3
    assert run("forget", gateway, "riak/*/old*", "--yes").returncode == 1  # It holds the folder.
    gateway.stop()
    gateway.config["routes"].insert(0, {"match": "riak/*/old*", "store": "disk"})
    assert "riak/default/old" in gateway.start_refused()

    before = contents(gateway.folder / "data")
    listed = run("forget", gateway, "riak/*/old*")
    assert listed.returncode == 1 and "2 collections" in listed.stderr and "--yes" in listed.stderr
    assert len(listed.stdout.split()) == 2 and "riak/default/old1" in listed.stdout.split()
    assert "\x1b" not in listed.stdout
    assert contents(gateway.folder / "data") == before

    assert "no collection" in run("forget", gateway, "riak/*/none", "--yes").stderr
    done = run("forget", gateway, "riak/*/old*", "--yes")
    assert (done.returncode, done.stdout) == (0, listed.stdout + "Gave up 2 collections.\n")
    gateway.start()
    assert (get(gateway, "old1")[0], get(gateway, "kept")[0]) == (404, 200)


def test_forget_creates_no_data_folder(make_gateway):
    gateway = make_gateway("riak_http")
    assert "no collection" in run("forget", gateway, "*", "--yes").stderr
    assert not (gateway.folder / "data").exists()


@pytest.mark.parametrize(
    ("edit", "advice"),
    [
        ({"riak": {}}, "tags: {datatype: set}"),
        ({"riak": {"bucket_types": {"tags": {"datatype": "map"}}}}, "tags: {datatype: set}"),
        ({"aerospike": {"namespaces": ["test"]}}, "namespaces: [test, old]"),
    ],
)
def test_check_refuses_a_section_that_the_start_would(make_gateway, store, edit, advice):
    gateway = make_gateway(
        "riak_http",
        "aerospike",
        store=store,
        riak={"bucket_types": {"tags": {"datatype": "set"}, "unused": {}}},
        aerospike={"namespaces": ["test", "old"]},
    ).start()
    path, port = "/types/tags/buckets/b/datatypes/k", gateway.ports["riak_http"]
    assert request(port, "POST", path, b'{"add": "x"}')[0] == 204
    client = aerospike.client({"hosts": [("127.0.0.1", gateway.ports["aerospike"])]})
    client.put(("old", "s", 1), {"a": 1})
    client.close()
    del gateway.config["riak"]["bucket_types"]["unused"]
    assert run("check", gateway).returncode == 0

    gateway.config.update(edit)
    done = run("check", gateway)
    assert done.returncode == 1 and advice in done.stderr
    gateway.stop()
    assert advice in gateway.start_refused()
