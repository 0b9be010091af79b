"""A courier firm, on the official Java client of Aerospike: see java/AerospikeCouriers.java."""

from pathlib import Path

from tests.support.java import run_java

PROGRAM = Path(__file__).parent / "java" / "AerospikeCouriers.java"


def test_couriers(make_gateway, store, tmp_path):
    users = {"dispatch": {"password": "two wheels", "grants": {"aerospike/*": "admin"}}}
    port = make_gateway("aerospike", store=store, users=users).start().ports["aerospike"]
    assert run_java("aerospike", PROGRAM, port, "dispatch", "two wheels", tmp_path) == "delivered\n"
