import pytest

from tests.support.gateway import Gateway


@pytest.fixture(scope="module")
def shared_gateway(tmp_path_factory):
    """For tests that each keep to a database of their own."""
    gateway = Gateway(tmp_path_factory.mktemp("fdb"), "fdb").start()
    yield gateway
    gateway.stop()
