"""A ferry line, on the official Java client of Riak: see java/RiakFerries.java."""

from pathlib import Path

from tests.support.java import run_java

PROGRAM = Path(__file__).parent / "java" / "RiakFerries.java"


def test_ferries(make_gateway, store):
    types = {"bucket_types": {"bookings": {}}}
    port = make_gateway("riak_pb", store=store, riak=types).start().ports["riak_pb"]
    # The client's Netty is older than Java's modules.
    options = [f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in ("java.nio", "sun.nio.ch")]
    assert run_java("riak", PROGRAM, port, options=options) == "sailed\n"
