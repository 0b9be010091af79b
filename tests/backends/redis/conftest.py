import contextlib
import functools

import pytest

from tests.support.gateway import free_port
from tests.support.redis_clients import gateway_on
from tests.support.redis_servers import RedisServer


@pytest.fixture
def start():
    """Starts servers that last for the test: start(RedisCluster), or start(requirepass="x")."""
    with contextlib.ExitStack() as stack:
        yield lambda kind=RedisServer, **keys: stack.enter_context(kind(free_port, **keys))


@pytest.fixture
def serve(start, make_gateway):
    """Makes gateways, which stop before the servers do."""
    return functools.partial(gateway_on, make_gateway)
