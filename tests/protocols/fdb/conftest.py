import pytest

from tests.support.gateway import Gateway


@pytest.fixture(scope="module")
def shared_gateway(tmp_path_factory):
    """For tests that each keep to a database of their own."""
    patient = {"transaction_window": "100s"}  # A busy machine must not age a transaction.
    gateway = Gateway(tmp_path_factory.mktemp("fdb"), "fdb", fdb=patient).start()
    yield gateway
    gateway.stop()


@pytest.fixture
def own_database(shared_gateway, tmp_path):
    """Options for launch.run that give the test an empty database on the shared gateway."""
    path = tmp_path / "fdb.cluster"
    path.write_text(f"{tmp_path.name}:x@127.0.0.1:{shared_gateway.ports['fdb']}\n")
    return {"FDB_CLUSTER_FILE": str(path)}
