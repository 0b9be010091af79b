import os

import pytest

from tests.backends.riak.support import LISTENERS, Meddler, RealRiak, Site
from tests.protocols.riak.client import BUCKET_TYPES


@pytest.fixture
def mock_riak(make_gateway):
    """A second kvgate, not yet started."""
    return make_gateway(*LISTENERS, riak={"bucket_types": dict(BUCKET_TYPES)})


@pytest.fixture
def riak(mock_riak, monkeypatch):
    if "KVGATE_RIAK" not in os.environ:
        return mock_riak.start()
    # A round of verification reads each key from three replicas.
    monkeypatch.setattr("tests.gateway.migration.support.START_TIMEOUT_S", 300)
    return RealRiak()


@pytest.fixture
def make_site(make_gateway):
    made = []

    def make(riak, port=None):
        made.append(Site(make_gateway, riak, port))
        return made[-1]

    yield make
    for site in made:
        site.close()


@pytest.fixture
def site(make_site, riak):
    site = make_site(riak)
    site.gateway.start()
    return site


@pytest.fixture
def meddler(riak):
    with Meddler(riak) as server:
        yield server
        server.shutdown()


@pytest.fixture
def has_indexes():
    if os.environ.get("KVGATE_RIAK_BACKEND") == "bitcask":
        pytest.skip("Bitcask has no indexes")
