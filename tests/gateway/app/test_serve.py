"""Starting, reloading and stopping `kvgate serve`."""

import base64
import copy
import http.client
import os
import resource
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tarantool

from tests.gateway.app.commands import get, put, request
from tests.support.gateway import KVGATE, free_port


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return outcome


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_keeps_even_what_no_reply_waited_for(make_gateway, store, stop):
    gateway = make_gateway("riak_http", stores={"main": {"type": store, "durability": "none"}})
    assert put(gateway.start(), "b") == 204
    gateway.process.send_signal(stop)
    assert gateway.process.wait(30) == 0, gateway.log()
    assert get(gateway.start(), "b") == (200, b"value")


def test_idle_clients_do_not_hold_up_a_stop(make_gateway):
    gateway = make_gateway("tarantool", "riak_http", "aerospike", "fdb").start()
    clients = [socket.create_connection(("127.0.0.1", port), 30) for port in gateway.ports.values()]
    gateway.stop()
    assert not any(map(accepts, gateway.ports.values()))
    for client in clients:
        client.close()


def test_a_stop_answers_the_requests_in_flight_on_every_worker(make_gateway):
    gateway = make_gateway("tarantool", tarantool={"init": "init.lua"})
    (gateway.folder / "init.lua").write_text(
        """
        local calls = 0
        function calls_begun() return calls end
        function slow()
            calls = calls + 1
            while not io.open('go') do require('fiber').sleep(0.01) end
            return 'done'
        end
        """
    )
    port = gateway.start().ports["tarantool"]
    watcher, *callers = [tarantool.Connection("127.0.0.1", port) for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(caller.call, "slow") for caller in callers]
        wait_for(lambda: watcher.call("calls_begun")[0] == 2)
        gateway.process.terminate()
        wait_for(lambda: not accepts(port))
        (gateway.folder / "go").touch()
        assert [call.result()[0] for call in calls] == ["done", "done"]
    assert gateway.process.wait(30) == 0, gateway.log()


def test_a_port_in_use_is_named_before_any_data_is_made(make_gateway):
    gateway = make_gateway("riak_http")
    port = gateway.ports["riak_http"]
    with socket.create_server(("127.0.0.1", port)):
        said = gateway.start_refused()
    assert "listen.riak_http" in said and f"127.0.0.1:{port}" in said and "in use" in said
    assert not (gateway.folder / "data").exists()


def test_a_data_folder_has_one_gateway(make_gateway):
    first = make_gateway("riak_http").start()
    said = make_gateway("riak_http", data_dir=str(first.folder / "data")).start_refused()
    assert str(first.folder / "data") in said and "another" in said
    assert put(first, "b") == 204


def test_a_protocol_that_fails_to_start_ends_the_process(make_gateway):
    gateway = make_gateway("tarantool", "riak_http", tarantool={"init": "init.lua"})
    (gateway.folder / "init.lua").write_text("error('no such luck')")
    assert "no such luck" in gateway.start_refused()


def test_while_starting_it_is_healthy_but_not_ready_and_can_be_stopped(make_gateway):
    gateway = make_gateway("tarantool", tarantool={"init": "init.lua"})
    (gateway.folder / "init.lua").write_text("while true do require('fiber').sleep(1) end")
    gateway.spawn()
    admin = gateway.ports["admin"]
    wait_for(lambda: accepts(admin))
    assert request(admin, "GET", "/healthz")[0] == 200
    assert request(admin, "GET", "/readyz")[0] == 503
    gateway.stop()


def test_defaults_follow_the_file_and_the_process(make_gateway, tmp_path):
    gateway = make_gateway("riak_http")
    del gateway.config["threads"], gateway.config["data_dir"]
    gateway.write_config()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]

    def confine():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, most_files))

    with gateway.log_path.open("wb") as log:
        gateway.process = subprocess.Popen(
            [KVGATE, "serve", gateway.config_path], stderr=log, cwd=tmp_path, preexec_fn=confine
        )
    wait_for(gateway.is_ready)
    threads = [
        path.read_text() for path in Path(f"/proc/{gateway.process.pid}").glob("task/*/comm")
    ]
    assert [name for name in threads if name.startswith("kvg-worker")] == ["kvg-worker-0\n"]
    assert resource.prlimit(gateway.process.pid, resource.RLIMIT_NOFILE)[0] == most_files
    assert (gateway.folder / "data").is_dir() and not (tmp_path / "data").exists()


def test_a_reload_changes_routes_stores_and_users_and_drops_no_connection(make_gateway):
    gateway = make_gateway("riak_http", routes=[{"match": "riak/*/old", "store": "main"}]).start()
    assert put(gateway, "old") == 204
    assert put(gateway, "new") >= 400
    kept = http.client.HTTPConnection("127.0.0.1", gateway.ports["riak_http"], timeout=30)
    kept.connect()

    gateway.config["stores"]["disk"] = {"type": "log"}
    gateway.config["routes"].append({"match": "*", "store": "disk"})
    assert "reloaded" in gateway.reload()
    assert put(gateway, "new") == 204
    kept.request("GET", "/buckets/old/keys/k")
    assert kept.getresponse().read() == b"value"
    kept.close()

    gateway.config["users"] = {"app": {"password": "secret", "grants": {"riak/*": "read"}}}
    assert "reloaded" in gateway.reload()
    assert get(gateway, "new")[0] == 401
    login = {"Authorization": "Basic " + base64.b64encode(b"app:secret").decode()}
    assert get(gateway, "new", login) == (200, b"value")


def test_a_refused_reload_says_why_and_changes_nothing(make_gateway):
    types = {"bucket_types": {"a": {"allow_mult": True}, "b": {"datatype": "set"}}}
    gateway = make_gateway("riak_http", riak=types).start()
    assert put(gateway, "b") == 204
    running = copy.deepcopy(gateway.config)
    listen = running["listen"]
    elsewhere = {
        "stores": {"main": {"type": "memory"}, "disk": {"type": "log"}},
        "routes": [{"match": "*", "store": "disk"}],
    }
    for change, cause in [
        ({"threads": 3}, "threads has changed, which takes a restart"),
        ({"data_dir": "other"}, "data_dir has changed"),
        ({"listen": {**listen, "riak_http": free_port()}}, "listen.riak_http has changed"),
        ({"listen": {**listen, "fdb": free_port()}}, "listen.fdb has changed"),
        ({"listen": {"admin": listen["admin"]}}, "listen.riak_http has changed"),
        ({"riak": {}}, "the section riak has changed"),
        ({"aerospike": {"namespaces": ["other"]}}, "the section aerospike has changed"),
        ({"ruotes": []}, 'did you mean "routes"'),
        (elsewhere, "riak/default/b"),
    ]:
        gateway.config = {**running, "users": {"locks_it": {"password": "secret"}}, **change}
        said = gateway.reload()
        assert "reload refused" in said and cause in said
        assert get(gateway, "b") == (200, b"value")

    reordered = {"bucket_types": dict(reversed(types["bucket_types"].items()))}
    gateway.config = {**running, "riak": reordered, "tarantool": {}}
    assert "reloaded" in gateway.reload()


def test_the_log_level_drops_lines_and_reloads(make_gateway):
    gateway = make_gateway("riak_http", log_level="error").start()
    assert "info:" not in gateway.log()
    gateway.config["log_level"] = "info"
    assert "info: reloaded" in gateway.reload()
