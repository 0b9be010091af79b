import contextlib
import copy

import pytest

from tests.gateway.migration.support import INIT
from tests.protocols.riak.client import BUCKET_TYPES
from tests.support.breaker import Breaker


@pytest.fixture
def section(request):
    """Makes the section of a new, empty store of a kind."""

    def make(kind, **keys):
        if kind in ("memory", "log"):
            return {"type": kind, **keys}
        return request.getfixturevalue(kind).store(**keys)

    return make


@pytest.fixture
def behind_breaker(request, section):
    """Makes a remote store's section, and the Breaker that it is reached through."""
    with contextlib.ExitStack() as breakers:

        def make(kind, **keys):
            breaker = breakers.enter_context(Breaker(request.getfixturevalue(kind).port))
            return section(kind, address=breaker.address, **keys), breaker

        yield make


@pytest.fixture
def between(behind_breaker, make_gateway, section, tmp_path):
    """Makes gateways, not yet started. `old` and `new` are kinds of store, or their sections.

    It takes `behind_breaker` so that the gateways stop before the breakers do.
    """

    def make(old, new, *listeners, init=INIT, **stores):
        script = tmp_path / f"init{hash(init)}.lua"
        script.write_text(init)
        stores |= {"old": old, "new": new}
        listeners = listeners or ["tarantool"]
        sections = {
            "tarantool": {"tarantool": {"init": str(script)}},
            "riak_http": {"riak": {"bucket_types": BUCKET_TYPES}},
            "aerospike": {"aerospike": {"namespaces": ["test"]}},
        }
        return make_gateway(
            *listeners,
            stores={
                name: section(kind) if isinstance(kind, str) else copy.deepcopy(kind)
                for name, kind in stores.items()
                if kind is not None
            },
            routes=[{"match": "*", "store": "old"}],
            **{key: value for name in listeners for key, value in sections.get(name, {}).items()},
        )

    return make
