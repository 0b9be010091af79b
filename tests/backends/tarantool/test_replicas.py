"""Replicas of a gateway that stands before a real Tarantool."""

from tests.backends.tarantool.support import APP, ITEMS, connect, drive_to
from tests.gateway.migration import support as migration
from tests.support.cluster import Cluster


def test_a_replica_is_refused_until_the_server_has_been_left(real, tmp_path):
    own = {"new": {"type": "memory"}}
    with Cluster(tmp_path, "tarantool", stores=own) as cluster:
        primary = cluster.add(
            stores={"old": real(ITEMS).store(), **own},
            routes=[{"match": "tarantool/*", "store": "old"}],
        ).start()
        drive_to(primary, "verified")
        replica = cluster.add(primary, routes=[{"match": "tarantool/*", "store": "new"}])
        replica.spawn()
        replica.await_status(lambda own: "names an upstream" in str(own.get("error")), position=0)
        drive_to(primary, "done")
        del primary.config["stores"]["old"]
        migration.ask(primary, "new")
        with connect(replica.catch_up_with(primary), **APP) as client:
            assert client.select("items").data == [[key, f"v{key}"] for key in range(1, 101)]
