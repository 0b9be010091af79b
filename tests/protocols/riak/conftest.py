import pytest

from tests.protocols.riak.client import BUCKET_TYPES, Client, PbClient
from tests.support.gateway import Gateway


@pytest.fixture(scope="module")
def gateway(store, tmp_path_factory):
    """One gateway for a module's tests, which keep apart by using fresh buckets."""
    folder = tmp_path_factory.mktemp("riak")
    gateway = Gateway(
        folder, "riak_http", "riak_pb", store=store, riak={"bucket_types": BUCKET_TYPES}
    )
    yield gateway.start()
    gateway.stop()


@pytest.fixture
def riak(gateway):
    client = Client(gateway)
    yield client
    client.close()


@pytest.fixture
def pb(gateway):
    client = PbClient(gateway)
    yield client
    client.close()
