"""A route may give up its records, soonest to expire first, when its store is full."""

from concurrent.futures import ThreadPoolExecutor

import aerospike
import pytest
from aerospike import exception as errors

from tests.protocols.aerospike.clients import connect

FILLER = {"filler": "x" * 10_000}
HOUR = 3600


@pytest.fixture
def gateway(make_gateway):
    gateway = make_gateway(
        "aerospike",
        stores={"main": {"type": "memory", "max_memory": "1MiB"}, "other": {"type": "memory"}},
        routes=[
            {"match": "aerospike/test/elsewhere", "store": "other", "evict": True},
            {"match": "aerospike/test/cache*", "store": "main", "evict": True},
            {"match": "*", "store": "main"},
        ],
    )
    return gateway.start()


def put(client, set_name, key, ttl, bins=FILLER):
    client.put(("test", set_name, key), bins, policy={"ttl": ttl})


def has(client, set_name, key):
    return client.exists(("test", set_name, key))[1] is not None


def test_the_soonest_to_expire_go_first_whatever_their_set(gateway):
    lives = [n * 37 % 80 for n in range(80)]
    with connect(gateway) as client:
        put(client, "elsewhere", 0, HOUR // 2)
        put(client, "kept", "soon", HOUR // 2)
        put(client, "cache0", "for ever", aerospike.TTL_NEVER_EXPIRE)
        for life in lives:
            put(client, f"cache{life % 3}", life, HOUR * (1 + life))
        for n in range(50):
            put(client, "kept", n, 0)

        left = [life for life in range(80) if has(client, f"cache{life % 3}", life)]
        assert 20 < len(left) < 60
        assert left == list(range(80 - len(left), 80))
        assert has(client, "elsewhere", 0)
        assert has(client, "kept", "soon")
        assert has(client, "cache0", "for ever")


def test_a_store_with_nothing_to_give_up_is_full_until_it_has(gateway):
    with connect(gateway) as client:
        put(client, "cache", "first", HOUR, {"filler": "x" * 100_000})
        with pytest.raises(errors.ServerFull):
            for n in range(200):
                put(client, "kept", n, HOUR)
        assert not has(client, "cache", "first")
        assert all(has(client, "kept", earlier) for earlier in range(n))

        client.remove(("test", "kept", 0))
        for later in range(5):
            put(client, "cache", later, HOUR)
        assert has(client, "cache", 4)


def test_a_large_write_takes_the_room_of_many_small_ones(gateway):
    with connect(gateway) as client:
        for n in range(1200):
            put(client, "cache", n, HOUR + n, {"filler": "x" * 800})
        put(client, "cache", "large", HOUR, {"filler": "x" * 200_000})
        assert has(client, "cache", "large")
        assert has(client, "cache", 1199)


def test_writers_side_by_side_all_find_room(gateway):
    def write(writer):
        for n in range(150):
            put(client, f"cache{writer % 2}", f"{writer} {n}", HOUR + n)

    with connect(gateway) as client, ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
        assert any(has(client, f"cache{writer % 2}", f"{writer} 149") for writer in range(4))
