import pytest

from tests.protocols.tarantool.support import tarantool_gateway


@pytest.fixture
def serve(tmp_path):
    """Makes gateways as tarantool_gateway does, starts them, and stops them after the test."""
    made = []

    def make(*arguments, start=True, **options):
        made.append(tarantool_gateway(tmp_path / f"gateway{len(made)}", *arguments, **options))
        return made[-1].start() if start else made[-1]

    yield make
    for gateway in made:
        gateway.stop()
