"""The operator's limits, and the throttling of failed logins."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import tarantool

from tests.gateway.app.commands import put
from tests.protocols.aerospike import clients as aerospike_clients
from tests.protocols.fdb import launch
from tests.protocols.fdb.clients import secure
from tests.support.admin import Admin, basic
from tests.support.gateway import open_http, until

INIT = """
box.cfg{}
box.schema.space.create('s'):create_index('primary')
function wait()
    box.space.s:insert{1}
    while not box.space.s:get(2) do require('fiber').sleep(0.01) end
    return 7
end
"""


def with_space(gateway):
    gateway.config["tarantool"] = {"init": "init.lua"}
    (gateway.folder / "init.lua").write_text(INIT)
    return gateway.start()


def connect(gateway, **options):
    return closing(tarantool.Connection("127.0.0.1", gateway.ports["tarantool"], **options))


def is_greeted(gateway):
    with socket.create_connection(("127.0.0.1", gateway.ports["tarantool"]), 30) as connection:
        return connection.recv(1) != b""


def test_connections(make_gateway):
    gateway = make_gateway("tarantool", limits={"connections": 100})
    own = {"address": gateway.ports["tarantool"], "limits": {"connections": 1}}
    gateway.config["listen"]["tarantool"] = own
    with connect(gateway.start()) as first:
        assert not is_greeted(gateway)
        assert "at limits.connections" in gateway.log()
        assert Admin(gateway).metric("connections_turned_away_total") == 1
        own["limits"] = {}
        gateway.reload()
        assert is_greeted(gateway) and first.ping(notime=True)


def test_request_size(make_gateway):
    listeners = ("tarantool", "riak_http", "aerospike", "fdb")
    gateway = with_space(make_gateway(*listeners, limits={"request_size": "8KB"}))
    assert [put(gateway, "b", b"v" * size) for size in (8000, 8001)] == [204, 413]
    launch.run(gateway, secure.write, 7000)
    assert "limits.request_size" in launch.run(gateway, secure.is_refused, 2101, 9000)
    with connect(gateway) as client:
        client.replace("s", [1, "v" * 7000])
        with pytest.raises(tarantool.DatabaseError, match="limits.request_size"):
            client.replace("s", [2, "v" * 9000])
    with aerospike_clients.connect(gateway) as client:
        client.put(("test", "s", 1), {"a": "v" * 7000})
        with pytest.raises(aerospike_clients.aerospike.exception.RecordTooBig):
            client.put(("test", "s", 2), {"a": "v" * 9000})
    assert [one["records"] for one in Admin(gateway).get("/api/collections")["collections"]] == [
        1
    ] * 4


def test_idle_connections_are_closed_but_not_one_that_waits_for_its_reply(make_gateway):
    gateway = with_space(make_gateway("tarantool", "riak_http"))
    idle = [socket.create_connection(("127.0.0.1", port), 30) for port in gateway.ports.values()]
    with connect(gateway, socket_timeout=60) as busy, ThreadPoolExecutor() as pool:
        reply = pool.submit(busy.call, "wait")
        until(lambda: Admin(gateway).get("/api/records", collection="tarantool/s")["records"])
        gateway.config["limits"] = {"idle": "1ms"}
        gateway.reload()
        for connection in idle:
            with connection:
                while connection.recv(999):
                    pass
        del gateway.config["limits"]
        gateway.reload()
        with connect(gateway) as other:
            other.insert("s", [2])
        assert reply.result().data == [7]


@pytest.mark.parametrize("listener", ["tarantool", "riak_http"])
def test_the_connections_of_an_address_share_its_rate(make_gateway, listener):
    gateway = with_space(make_gateway("tarantool", "riak_http", limits={"rate": 100}))
    with connect(gateway) as a, connect(gateway) as b:
        started = time.monotonic()
        for i in range(150):
            if listener == "tarantool":
                (a, b)[i % 2].select("s", 1)
            else:
                assert put(gateway, "b") == 204  # On a new connection.
        assert time.monotonic() - started > 0.49  # A second's worth goes at once.


@pytest.mark.parametrize("listener", ["tarantool", "riak_http", "admin"])
def test_failed_logins_are_slowed_for_their_address_and_user_alone(make_gateway, listener):
    users = {name: {"password": "right", "grants": {"*": "read"}} for name in ("ann", "bob")}
    gateway = make_gateway("tarantool", "riak_http", users=users).start()

    def logs_in(user, password, source="127.0.0.1", through=listener):
        if through == "tarantool":
            try:
                with connect(gateway, user=user, password=password):
                    return True
            except tarantool.Error:
                return False
        with closing(open_http(gateway.ports[through], source_address=(source, 0))) as connection:
            path = "/metrics" if through == "admin" else "/ping"
            connection.request("GET", path, headers=basic(user, password))
            return connection.getresponse().status == 200

    started = time.monotonic()
    assert not any(logs_in("ann", f"guess{i}") for i in range(11))
    assert logs_in("bob", "right") and logs_in("ann", "right", "127.0.0.2", "admin")
    assert logs_in("ann", "right")
    assert time.monotonic() - started > 0.49  # Each failure past the tenth costs half a second.
    assert Admin(gateway, basic("bob", "right")).metric("failed_logins_total") == 11
    assert "failed login from 127.0.0.1:" in gateway.log() and "guess" not in gateway.log()


def test_the_address_to_advertise(make_gateway):
    gateway = make_gateway("aerospike", "fdb", advertise="db.test")
    own = {"address": gateway.ports["aerospike"], "advertise": "[2001:db8::1]:13000"}
    gateway.config["listen"]["aerospike"] = own
    gateway.start()
    assert aerospike_clients.info(gateway, "service") == own["advertise"]
    assert launch.cluster_file(gateway).read_text().endswith(f"@db.test:{gateway.ports['fdb']}\n")
    for text, message in [("db.test:1", "takes no port"), ("a;b", "is not HOST")]:
        gateway.config["advertise"] = text
        assert message in gateway.reload()
