import pytest


@pytest.fixture
def make_node(make_gateway):
    """Makes lone gateways, not yet started, that speak Tarantool's protocol."""

    def make(*listeners, **sections):
        gateway = make_gateway("tarantool", *listeners, **sections)
        gateway.data_dir = gateway.folder / "data"
        gateway.write_config()
        return gateway

    return make
