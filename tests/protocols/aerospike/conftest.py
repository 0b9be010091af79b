import zlib

import pytest

from tests.protocols.aerospike.clients import connect
from tests.support.gateway import Gateway


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """One gateway for a module's tests, which keep apart by their sets."""
    running = Gateway(tmp_path_factory.mktemp("aerospike"), "aerospike").start()
    yield running
    running.stop()


@pytest.fixture(scope="module")
def client(gateway):
    with connect(gateway) as connected:
        yield connected


@pytest.fixture
def set_name(request):
    return f"s{zlib.crc32(request.node.name.encode()):08x}"


@pytest.fixture
def key(set_name):
    return ("test", set_name, "k")
