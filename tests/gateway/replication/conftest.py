import pytest

from tests.gateway.replication.support import cluster_in


@pytest.fixture
def make_cluster(tmp_path):
    """Makes one cluster that speaks Tarantool's protocol, and stops it after the test."""
    made = []

    def make(*listeners, **sections):
        made.append(cluster_in(tmp_path, *listeners, **sections))
        return made[0]

    yield make
    made[0].close()


@pytest.fixture
def cluster(make_cluster):
    return make_cluster()
