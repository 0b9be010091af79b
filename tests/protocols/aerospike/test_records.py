"""Single records, through the official client."""

import time
from concurrent.futures import ThreadPoolExecutor

import aerospike
import pytest
from aerospike import exception as errors
from aerospike_helpers.operations import (
    list_operations,
    operations,
)

from tests.protocols.aerospike.clients import EXPLAINED, connect, info
from tests.support.gateway import until

MIB = 1 << 20


def test_every_type_comes_back_as_it_went_in(client, key):
    bins = {
        "int": -(2**63),
        "float": 1.5,
        "text": "é\t",
        "blob": b"\0\xff",
        "bool": True,
        "list": [1, [None, 2.5, b"x"], {"a": False}],
        "map": {"b": 1, 2: "two", b"c": []},
    }
    point = {"type": "Point", "coordinates": [10.0, 20.0]}
    client.put(key, bins | {"geo": aerospike.GeoJSON(point)})
    found = client.get(key)[2]
    assert found.pop("geo").unwrap() == point
    assert found == bins
    assert client.select(key, ["bool", "nothing"])[2] == {"bool": True}


def test_concurrent_increments_are_all_counted(client, key):
    def count(_):
        step = [operations.increment("n", 1), operations.read("n")]
        return [client.operate(key, step)[2]["n"] for _ in range(50)]

    with ThreadPoolExecutor(6) as pool:
        seen = sorted(n for part in pool.map(count, range(6)) for n in part)
    assert seen == list(range(1, 301))
    assert client.exists(key)[1]["gen"] == 300


def test_a_digest_finds_its_record_without_the_set(client, key):
    client.put(key, {"a": 1})
    by_digest = ("test", None, None, aerospike.calc_digest(*key))
    assert client.get(by_digest)[2] == {"a": 1}
    client.remove(by_digest)
    assert client.exists(key)[1] is None


def test_a_routes_ttl_is_the_default(make_gateway):
    routes = [
        {"match": "aerospike/cache/*", "store": "main", "ttl": "1h"},
        {"match": "aerospike/users/*", "store": "main"},
    ]
    section = {"namespaces": ["cache", "users", "lost"], "cluster_name": "east"}
    gateway = make_gateway("aerospike", routes=routes, aerospike=section).start()
    with connect(gateway, cluster_name="east") as client:

        def ttl_after_put(namespace, **policy):
            client.put((namespace, "s", 1), {"a": 1}, policy=policy)
            return client.exists((namespace, "s", 1))[1]["ttl"]

        assert 3500 < ttl_after_put("cache") <= 3600
        assert ttl_after_put("cache", ttl=aerospike.TTL_NEVER_EXPIRE) == 2**32 - 1
        assert ttl_after_put("users") == 2**32 - 1
        with pytest.raises(errors.ForbiddenError, match="route"):
            client.put(("lost", "s", 1), {"a": 1}, policy=EXPLAINED)
    assert "default-ttl=3600" in info(gateway, "namespace/cache")


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ({"namespaces": ["a/b"]}, "letters, digits"),
        ({"namespaces": ["n" * 32]}, "1 to 31"),
        ({"namespaces": ["a", "a"]}, "named twice"),
        ({"namespaces": []}, "from 1 to 32"),
        ({"namespace": ["a"]}, "namespaces"),
    ],
)
def test_a_wrong_section_is_refused(make_gateway, section, cause):
    assert cause in make_gateway("aerospike", aerospike=section).start_refused()


def test_a_namespace_that_has_sets_cannot_be_left_out(make_gateway):
    section = {"namespaces": ["kept", "full", "unused"]}
    gateway = make_gateway("aerospike", aerospike=section).start()
    with connect(gateway) as client:
        for key in [("full", "a", 1), ("full", None, 1)]:
            client.put(key, {"a": 1})
    gateway.stop()
    section["namespaces"] = ["kept"]
    assert "aerospike: { namespaces: [kept, full] }" in gateway.start_refused()
    section["namespaces"] = ["kept", "full"]
    with connect(gateway.start()) as client:
        assert client.get(("full", "a", 1))[2] == {"a": 1}


def test_truncate_spares_later_writes_and_other_sets(client, set_name):
    def present(name):
        return [n for n in range(601) if client.exists(("test", name, n))[1]]

    keys = [("test", set_name, n) for n in range(600)]
    client.batch_operate(keys, [operations.write("a", 1)])
    client.put(("test", "bystander", 0), {"a": 1})
    time.sleep(0.01)
    cutoff = time.time_ns()
    client.put(("test", set_name, 7), {"a": 2})
    client.truncate("test", set_name, cutoff)
    assert present(set_name) == [7]
    client.truncate("test", set_name, 0)
    assert (present(set_name), present("bystander")) == ([], [0])
    client.truncate("test", None, 0)
    assert present("bystander") == []


def test_a_record_holds_up_to_8_mib(client, key):
    client.put(key, {"a": b"x" * (8 * MIB - 100)})
    with pytest.raises(errors.RecordTooBig, match="8388608 bytes"):
        client.put(key, {"b": b"y" * 200}, policy=EXPLAINED)
    with pytest.raises(errors.RecordTooBig, match="reply"):
        client.operate(key, [operations.read("a")] * 9, policy=EXPLAINED)
    with pytest.raises(errors.RecordTooBig, match="work"):
        client.operate(key, [operations.append("a", bytearray())] * 200, policy=EXPLAINED)
    with pytest.raises(errors.RecordTooBig):
        client.operate(key, [list_operations.list_set("l", 2**40, 1)])
    _, meta, bins = client.get(key)
    assert (meta["gen"], list(bins), len(bins["a"])) == (1, ["a"], 8 * MIB - 100)


def test_a_record_holds_up_to_32767_bins(client, key):
    bins = {f"b{n}": n for n in range(32767)}
    client.put(key, bins)
    with pytest.raises(errors.RecordTooBig, match="32767 bins"):
        client.put(key, {"one more": 1}, policy=EXPLAINED)
    client.remove_bin(key, [f"b{n}" for n in range(0, 32767, 3)])
    assert client.get(key)[2] == {name: n for name, n in bins.items() if n % 3}


def test_many_ops_on_a_large_bin_all_apply(client, key):
    client.put(key, {"l": ["x" * 1000] * 100, "n": 0})
    step = [list_operations.list_append("l", 1), operations.increment("n", 1)]
    client.operate(key, step * 500)
    assert client.get(key)[2] == {"l": ["x" * 1000] * 100 + [1] * 500, "n": 500}


def test_a_transaction_is_refused_by_name(gateway, client, key):
    with pytest.raises(errors.UnsupportedFeature):
        client.put(key, {"a": 1}, policy={"txn": aerospike.Transaction()})
    assert "multi-record transactions" in gateway.log()
    assert client.exists(key)[1] is None


def test_a_read_renews_a_record_that_is_near_its_end(client, key):
    client.put(key, {"a": 1}, policy={"ttl": 1000})
    client.get(key, {"read_touch_ttl_percent": 50})
    assert client.exists(key)[1]["gen"] == 1
    # All of its life is left only at the instant of its write.
    until(lambda: client.get(key, {"read_touch_ttl_percent": 100})[1]["gen"] > 1)
    _, header, bins = client.get(key)
    assert 900 < header["ttl"] <= 1001
    assert bins == {"a": 1}
