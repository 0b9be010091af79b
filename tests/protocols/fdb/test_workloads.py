"""Cycle, bank and sideband, under kill -9, cut connections and new routes."""

import os

import pytest

from tests.protocols.fdb import launch
from tests.protocols.fdb.clients import workloads
from tests.support.cluster import Cluster

ROUNDS = int(os.environ.get("KVGATE_TEST_ROUNDS", 2))


def survive(gateway, failures):
    launch.run(gateway, workloads.survive, str(gateway.folder), gateway.ports["fdb"], failures)


@pytest.mark.parametrize("kind", ["memory", "log", "redis"])
def test_invariants_hold_through_failures(make_gateway, remote_stores, kind):
    store = (lambda: remote_stores(kind)) if kind == "redis" else kind
    survive(make_gateway("fdb", store=store).start(), ["cut", "cut", "crash_and_restart"] * ROUNDS)


def test_invariants_hold_while_subspaces_take_their_keys(make_gateway):
    stores = {"main": {"type": "log"}, "hot": {"type": "memory"}}
    gateway, names = make_gateway("fdb", stores=stores).start(), ["a/bank", "a", "b", "b/cycle"]

    def add_route():
        gateway.config["routes"].insert(0, {"match": f"fdb/kvgate/{names.pop(0)}", "store": "hot"})
        assert "refused" not in gateway.reload()

    gateway.add_route = add_route
    survive(
        gateway, ["add_route", "cut", "add_route", "add_route", "crash_and_restart"] + ["add_route"]
    )


def test_invariants_hold_through_switchovers(tmp_path):
    """The cluster files name only the first node, which says where the primary has gone."""
    routes = [{"match": "fdb/kvgate/a", "store": "main"}, {"match": "*", "store": "main"}]
    with Cluster(tmp_path, "fdb", routes=routes) as cluster:
        first = cluster.add().start()
        nodes = [first, cluster.add(first).start()]

        def switch_over():
            nodes[1].catch_up_with(nodes[0]).promote()
            nodes.reverse()

        first.switch_over = switch_over
        survive(first, ["switch_over", "cut", "switch_over", "switch_over"])
