from contextlib import closing

import pytest

from tests.protocols.things.support import Api
from tests.support.gateway import Gateway


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """For tests that each keep to a site of their own."""
    stores = {"main": {"type": "memory", "durability": "none"}}
    started = Gateway(tmp_path_factory.mktemp("things"), "things", stores=stores).start()
    yield started
    started.stop()


@pytest.fixture
def api(gateway):
    with closing(Api(gateway)) as client:
        yield client
