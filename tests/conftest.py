import pytest

from tests.support.gateway import Gateway


@pytest.fixture(scope="module", params=["memory", "log"])
def store(request):
    """Runs a test once on each type of store."""
    return request.param


@pytest.fixture
def make_gateway(tmp_path):
    """Makes gateways, not yet started, and stops them after the test."""
    made = []

    def make(*listeners, **options):
        made.append(Gateway(tmp_path / f"gateway{len(made)}", *listeners, **options))
        return made[-1]

    yield make
    for gateway in made:
        gateway.stop()
