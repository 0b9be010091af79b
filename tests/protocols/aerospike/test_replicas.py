"""A primary and its replica, as an Aerospike cluster of two nodes."""

import threading
from concurrent.futures import ThreadPoolExecutor

import aerospike
import pytest
from aerospike import exception as errors
from aerospike import predicates
from aerospike_helpers.operations import operations

from tests.protocols.aerospike.clients import (
    ALL_BINS,
    READ,
    WRITE,
    ask,
    connect,
    create_index,
    info,
    key_fields,
    message,
    op,
    put_all,
    raw,
    register,
)
from tests.support.cluster import Cluster
from tests.support.gateway import until
from tests.support.tls import Authority

KEY = ("test", "s", 1)
USERS = {
    "root": {"password": "root secret", "grants": {"aerospike/*": "admin"}},
    "viewer": {"password": "viewer secret", "grants": {"aerospike/*": "read"}},
}


def start_pair(cluster):
    primary = cluster.add().start()
    replica = cluster.add(primary).start().catch_up_with(primary)
    return primary, replica


@pytest.fixture
def pair(tmp_path):
    with Cluster(tmp_path, "aerospike") as cluster:
        primary, replica = start_pair(cluster)
        for node, other in ((primary, replica), (replica, primary)):
            port = other.ports["aerospike"]
            until(lambda n=node, p=port: f"127.0.0.1:{p}" in info(n, "peers-clear-std"))
        yield primary, replica


def test_a_client_seeded_with_the_replica_finds_the_primary_and_uses_both(pair):
    primary, replica = pair
    create_index(replica, "n", "set=s;bin=n;type=numeric")
    register(replica, "m", "function f(r) return r.n end")
    assert "m.lua" in info(primary, "udf-list")
    with connect(replica) as client:
        assert len(client.get_nodes()) == 2
        put_all(client, "s", [{"n": n} for n in range(100)])
        assert client.apply(KEY, "m", "f", []) == 1

        job = client.query("test", "s")
        job.add_ops([operations.increment("n", 100)])
        job_id = job.execute_background()
        until(lambda: "done(ok)" in info(primary, f"query-show:id={job_id}"))
        replica.catch_up_with(primary)
        for policy in (aerospike.POLICY_REPLICA_MASTER, aerospike.POLICY_REPLICA_ANY):
            query = client.query("test", "s").where(predicates.between("n", 100, 109))
            assert len(query.results({"replica": policy})) == 10
            assert [client.get(KEY, {"replica": policy})[2] for _ in range(4)] == [{"n": 101}] * 4


def test_a_replica_serves_reads_and_passes_writes_on(pair):
    primary, replica = pair
    fields = key_fields("s", 1)
    add = message(WRITE, fields, [op(5, b"n", 1, (1).to_bytes(8, "big"))])
    with raw(replica) as connection:
        assert connection.exchange(add, None) == ["rc=0 gen=1 ttl=never"]
        create = message(WRITE | 1 << 13, fields, [op(2, b"n", 3, b"x")])
        assert connection.exchange(create, None) == ["rc=5"]
        replica.catch_up_with(primary)
        primary.kill()
        get = message(READ | ALL_BINS, fields)
        assert connection.exchange(get, None) == ["rc=0 gen=1 ttl=never | n=1"]
    with raw(replica) as connection:
        assert connection.exchange(add, None) == ["rc=11"]


def test_clients_follow_a_promotion_after_a_crash(pair):
    primary, replica = pair
    with connect(primary) as client:
        client.put(KEY, {"n": 1})
        replica.catch_up_with(primary)
        primary.kill()
        replica.promote("--force")

        def writes():
            try:
                return client.put(KEY, {"m": 2}) == 0
            except errors.AerospikeError:
                return False

        until(writes)
        assert client.get(KEY)[2] == {"n": 1, "m": 2}


@pytest.mark.parametrize("secured", [False, True])
def test_a_switchover_fails_no_write_and_repeats_none(tmp_path, secured):
    sections, config = {}, {"user": "root", "password": "root secret"}
    if secured:
        authority = Authority(tmp_path / "authority")
        sections = {"users": USERS}
        config["tls"] = {"enable": True, "cafile": authority.path}
    with Cluster(tmp_path, "aerospike", **sections) as cluster:
        primary = cluster.add()
        replica = cluster.add(primary)
        for node in (primary, replica) if secured else ():
            listen = node.config["listen"]
            listen["aerospike"] = {"address": listen["aerospike"], "tls": authority.issue()}
            listen["aerospike"]["advertise"] = "localhost"
            node.config["replication"]["tls"] = authority.issue() | {"ca": authority.path}
        primary.start()
        replica.start().catch_up_with(primary)
        host = ("127.0.0.1", primary.ports["aerospike"], "localhost")
        stop, counts = threading.Event(), [0, 0]

        def write(number):
            while not stop.is_set():
                if number == 0:
                    client.increment(("test", "single", 0), "n", 1)
                else:
                    keys = [("test", "batched", n) for n in range(3)]
                    rows = client.batch_operate(keys, [operations.increment("n", 1)])
                    assert [row.result for row in rows.batch_records] == [0] * 3
                counts[number] += 1

        def await_more_writes():
            before = list(counts)
            until(
                lambda: all(
                    w.done() or n > b + 20 for w, n, b in zip(writers, counts, before, strict=True)
                )
            )

        with (
            connect(primary, hosts=[host[: 2 + secured]], **config) as client,
            ThreadPoolExecutor() as pool,
        ):
            until(lambda: len(client.get_nodes()) == 2)
            writers = [pool.submit(write, number) for number in range(2)]
            try:
                await_more_writes()
                replica.promote()
                await_more_writes()
            finally:
                stop.set()
            for writer in writers:
                writer.result()
            primary.catch_up_with(replica)
            assert client.get(("test", "single", 0))[2] == {"n": counts[0]}
            assert client.get(("test", "batched", 2))[2] == {"n": counts[1]}
            assert ask(client, "truncate:namespace=test;set=single") == "ok"


def test_what_is_passed_on_has_the_rights_of_its_user(tmp_path):
    with Cluster(tmp_path, "aerospike", users=USERS) as cluster:
        _, replica = start_pair(cluster)
        node = replica.ports["aerospike"]

        def truncate(user):
            with connect(replica, user=user, password=USERS[user]["password"]) as client:
                [name] = (n["node_name"] for n in client.get_node_names() if n["port"] == node)
                return client.info_single_node("truncate:namespace=test;set=s", name)

        assert truncate("root").endswith("\tok\n")
        with pytest.raises(errors.RoleViolation):
            truncate("viewer")


def test_a_replica_passes_on_nothing_that_its_own_grants_refuse(tmp_path):
    with Cluster(tmp_path, "aerospike") as cluster:
        primary = cluster.add().start()
        create_index(primary, "n", "set=s;bin=n;type=numeric")
        replica = cluster.add(primary, users={"anonymous": {"grants": {"aerospike/*": "read"}}})
        replica.start().catch_up_with(primary)
        for command in (
            "truncate:namespace=test;set=s",
            "truncate-namespace:namespace=test",
            "udf-put:filename=m.lua;content=eD0x",
            "udf-remove:filename=m.lua",
            "sindex-create:namespace=test;set=s;indexname=m;bin=m;type=numeric",
            "sindex-delete:namespace=test;indexname=n",
        ):
            assert info(replica, command).startswith("ERROR:81:"), command
        with raw(replica) as connection:
            for set_name in ("s", "new"):
                put = message(WRITE, key_fields(set_name, 1), [op(2, b"n", 3, b"x")])
                assert connection.exchange(put, None) == ["rc=81"]
