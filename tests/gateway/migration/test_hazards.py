"""The ways in which other migration tools have lost data."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.gateway.migration import fdb_client, workloads
from tests.gateway.migration.support import (
    ask,
    await_none,
    await_status,
    connect,
    drive_to,
    finish,
    pause_partway,
    route,
    rows,
    status,
)
from tests.protocols.aerospike.clients import connect as connect_aerospike
from tests.protocols.fdb import launch
from tests.protocols.riak.client import Client
from tests.support.gateway import until

some_pairs = pytest.mark.parametrize(
    ("old", "new"), [("memory", "log"), ("log", "redis"), ("postgres", "memory")]
)


@some_pairs
def test_a_transaction_open_across_the_switch(between, old, new):
    gateway = between(old, new, "fdb").start()
    drive_to(gateway, "verified")
    for phase in ("switched", "verified"):
        process = launch.spawn(gateway, fdb_client.straddle)
        try:
            assert process.stdout.readline() == "open\n"
            drive_to(gateway, phase)
            print(file=process.stdin, flush=True)
        finally:
            launch.finish(gateway, process)


def test_writes_in_flight_when_it_begins_and_when_it_switches(between, behind_breaker):
    """They have left the gateway, and reach the source only after the copier has passed."""
    source, line = behind_breaker("redis", lease="10m", timeout="10m")
    gateway = between(source, "memory").start()
    client = connect(gateway)
    with ThreadPoolExecutor(1) as pool:
        for key, phase in enumerate(["copying", "verified", "switched"]):
            line.hold_back(b"in flight")
            write = pool.submit(client.replace, "items", [key, "in flight"])
            line.await_holding()
            ask(gateway, until=phase)
            if phase == "switched":
                await_status(gateway, lambda found: found["switch_pause_ms"], phase="verified")
            else:
                await_status(gateway, phase=phase, activity="in step")
            line.mend()
            write.result()
    assert await_status(gateway, phase="switched")["mismatches"] == 0
    assert rows(gateway) == [[key, "in flight"] for key in range(3)]


def test_an_interrupted_rollback(between, behind_breaker):
    source, line = behind_breaker("postgres")
    gateway = between(source, "log").start()
    drive_to(gateway, "switched")
    line.cut()
    connect(gateway).call("fill", ["items", 1, 3000])
    for step in range(3):
        ask(gateway)
        line.delay_s = 0.02
        line.mend()
        until(lambda sent=line.bytes_to_server: line.bytes_to_server > sent + 30000)
        line.cut()
        gateway.kill()
        # One time the operator has changed their mind.
        route(gateway, **{"until": "switched"} if step == 1 else {}).start()
        assert status(gateway)["phase"] == "switched"
        connect(gateway).delete("items", step + 1)
    line.delay_s = 0
    line.mend()
    await_none(gateway)
    del gateway.config["stores"]["new"]
    assert rows(gateway.crash_and_restart()) == [[key, f"v{key}"] for key in range(4, 3001)]


@pytest.mark.parametrize(("old", "new"), [("memory", "postgres"), ("postgres", "redis")])
def test_keys_that_servers_would_order_differently(between, old, new):
    """Case, accents, zero bytes, high bytes, and long keys that differ past an index's reach."""
    chance = random.Random(4)
    pieces = ["a", "A", "b", "é", "E", "\0", " ", "_", "10", "9", "\uffff", "😀", "x" * 2560]
    keys = sorted({"".join(chance.choices(pieces, k=3)) for _ in range(700)}, key=str.encode)
    gateway = between(old, new).start()
    client = connect(gateway)
    client.eval("box.schema.space.create('s'):create_index('primary', {parts = {1, 'string'}})")
    client.eval(
        "box.begin() for _, k in ipairs(...) do box.space.s:insert{k} end box.commit()", [keys]
    )
    found = drive_to(gateway, "switched")
    assert found["mismatches"] == 0 and found["verified"] >= len(keys)
    assert [key for [key] in rows(gateway, "s")] == keys


@some_pairs
def test_a_ttl_renewed_behind_the_copier(between, old, new):
    gateway = between(old, new, "aerospike").start()
    keys = [("test", "s", number) for number in range(40)]
    with connect_aerospike(gateway) as client:
        for key in keys:
            client.put(key, {"n": 1}, policy={"ttl": 1000})
        drive_to(gateway, "copying")
        for key in keys:
            client.touch(key, 1 if key[2] % 2 else 9000)
        drive_to(gateway, "switched")
        until(lambda: all(client.exists(key)[1] is None for key in keys[1::2]))
        assert all(client.exists(key)[1]["ttl"] > 8000 for key in keys[::2])
    assert await_status(gateway, records=20)["mismatches"] == 0


@some_pairs
def test_deletes_a_truncation_and_a_drop_behind_the_copier(between, old, new):
    gateway = between(old, new).start()
    client = connect(gateway)
    for name in ("dropped", "emptied"):
        client.eval("box.schema.space.create(...):create_index('primary')", [name])
        client.call("fill", [name, 1, 20])
    drive_to(gateway, "copying")
    client.eval("box.schema.space.create('long'):create_index('primary')")
    client.call("fill", ["long", 1, 10000])
    client.eval("box.space.dropped:drop() box.space.emptied:truncate() box.space.emptied:insert{5}")
    client.eval("box.schema.space.create('dropped'):create_index('primary')")
    ask(gateway, until="copying", rate="1000/s")
    client.eval("box.space.long:truncate()")
    client.call("fill", ["long", 1, 10000, "again"])
    await_status(gateway, lambda found: found["copied"] > 100)
    for key in (1, 2, 10000):
        client.delete("long", key)

    assert drive_to(gateway, "switched")["mismatches"] == 0
    assert rows(gateway, "dropped") == [] and rows(gateway, "emptied") == [[5]]
    assert rows(gateway, "long") == [[key, "again"] for key in range(3, 10000)]


@pytest.mark.parametrize("stage", ["partway", "verified", "switched"])
def test_a_restart_leaves_no_deleted_key_on_the_other_side(between, behind_breaker, stage):
    far, line = behind_breaker("redis")
    gateway = between(*((far, "memory") if stage == "switched" else ("memory", far))).start()
    client = connect(gateway)
    client.call("fill", ["items", 1, 20000 if stage == "partway" else 2000])
    pause_partway(gateway, 1200) if stage == "partway" else drive_to(gateway, stage)
    line.cut()
    for key in range(1, 100):
        client.delete("items", key)
    gateway.kill()
    line.mend()

    found = drive_to(gateway.start(), "verified" if stage == "switched" else "switched")
    assert found["mismatches"] == 0 and rows(gateway, limit=1) == [[100, "v100"]]


@pytest.mark.parametrize("kind", ["log", "redis", "postgres"])
def test_a_cancelled_migrations_clean_up_spares_its_successor(between, behind_breaker, kind):
    target, line = behind_breaker(kind) if kind != "log" else (kind, None)
    gateway = between("memory", target).start()
    client = connect(gateway)
    client.call("fill", ["items", 1, 5000])
    for step in range(3):
        drive_to(gateway, "copying")
        if line is not None and step > 0:
            line.cut()
        ask(gateway)
        until(lambda done=step: gateway.log().count("called off") > done)
        client.delete("items", step + 1)
        ask(gateway, until="copying")
        if step == 2:
            client = connect(gateway.crash_and_restart())
        if line is not None:
            line.mend()
    finish(gateway)
    assert len(rows(gateway.crash_and_restart())) == 4997


@pytest.mark.parametrize(("old", "new"), [("memory", "log"), ("redis", "postgres")])
def test_busy_keys_are_no_mismatches(between, old, new):
    gateway = between(old, new, *workloads.LISTENERS, init=workloads.WITH_ACCOUNTS).start()
    client = connect(gateway)
    with workloads.Traffic(gateway, workloads.EVERYTHING) as traffic:
        for _ in range(15):
            traffic.flow(2)
            for phase in ("verified", "copying"):
                ask(gateway, until=phase)
                await_status(gateway, phase=phase)
        ask(gateway, until="verified")
        until(lambda: client.select("accounts", 1) and status(gateway)["sampled_reads"] > 20)
    assert status(gateway)["mismatches"] == 0


@some_pairs
def test_values_swapped_under_a_unique_index(between, old, new):
    gateway = between(old, new, init=workloads.WITH_ACCOUNTS).start()
    client = connect(gateway)
    client.eval(
        "box.begin() for k = 40, 9999 do box.space.accounts:insert{k, 0, k} end box.commit()"
    )
    pause_partway(gateway, 100)
    # The target gets the badge of a record that it has yet to get, and then the other way round.
    for a, b in [(1, 9999), (2, 9998), (1, 2)]:
        client.call("trade", [a, b, 0])
    expected = rows(gateway, "accounts", index="by_badge")
    drive_to(gateway, "switched")
    assert rows(gateway, "accounts", index="by_badge") == expected
    with pytest.raises(Exception, match="Duplicate key"):
        client.insert("accounts", [10000, 0, 9999])


@some_pairs
def test_objects_with_siblings(between, old, new):
    gateway = between(old, new, "riak_http").start()
    riak, path = Client(gateway), "/types/siblings/buckets/b"

    def siblings(key):
        reply = riak.get(f"{path}/keys/{key}", {"Accept": "multipart/mixed"})
        assert reply.status == 300
        return [text for text in ("one", "two", "three") if f"\r\n{text}\r\n" in reply.text], reply

    for key, phase in (("before", "copying"), ("during", "verified")):
        for text in ("one", "two"):
            riak.put(f"{path}/keys/{key}", text, {"X-Riak-Index-Tag_bin": text})
        drive_to(gateway, phase)
    clock = siblings("before")[1].headers["X-Riak-Vclock"]
    drive_to(gateway, "switched")
    riak.put(f"{path}/keys/during", "three")
    drive_to(gateway, "verified")
    finish(gateway)

    assert siblings("before")[0] == ["one", "two"]
    assert siblings("during")[0] == ["one", "two", "three"]
    assert sorted(json.loads(riak.get(f"{path}/index/tag_bin/two").body)["keys"]) == [
        "before",
        "during",
    ]
    riak.put(f"{path}/keys/before", "resolved", {"X-Riak-Vclock": clock})
    assert riak.get(f"{path}/keys/before").text == "resolved"
