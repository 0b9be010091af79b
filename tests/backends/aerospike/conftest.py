"""The upstream is a second kvgate. To try a real cluster instead, name a node that has a namespace
`test` in KVGATE_TEST_AEROSPIKE, as 127.0.0.1:PORT. The tests empty it."""

import re
from types import SimpleNamespace

import pytest

from tests.backends.aerospike.support import REAL, put_in_front
from tests.protocols.aerospike.clients import info
from tests.support.gateway import until


def empty(server):
    assert info(server, "truncate-namespace:namespace=test") == "ok"
    for name in re.findall(r"indexname=([^:]+)", info(server, "sindex-list:")):
        assert info(server, f"sindex-delete:namespace=test;indexname={name}") == "ok"
    for name in re.findall(r"filename=([^,]+)", info(server, "udf-list")):
        assert info(server, f"udf-remove:filename={name}") == "ok"
    until(lambda: ";objects=0;" in info(server, "namespace/test"))


@pytest.fixture
def upstream(make_gateway, tmp_path):
    if not REAL:
        return make_gateway("aerospike").start()
    ports = {"aerospike": int(REAL.rpartition(":")[2])}
    server = SimpleNamespace(ports=ports, folder=tmp_path, crash_and_restart=lambda: None)
    empty(server)
    return server


@pytest.fixture
def front(make_gateway, upstream):
    """A gateway, not yet started, that routes everything of Aerospike's to the upstream."""
    gateway = make_gateway("aerospike")
    yield put_in_front(gateway, upstream)
    gateway.stop()
