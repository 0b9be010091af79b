import copy

import pytest

from tests.gateway.migration.support import INIT
from tests.protocols.riak.client import BUCKET_TYPES


@pytest.fixture
def section(request):
    """Makes the section of a new, empty store of a kind."""

    def make(kind, **keys):
        if kind in ("memory", "log"):
            return {"type": kind, **keys}
        return request.getfixturevalue(kind).store(**keys)

    return make


@pytest.fixture
def between(make_gateway, section, tmp_path):
    """Makes gateways, not yet started. `old` and `new` are kinds of store, or their sections."""

    def make(old, new, *listeners, init=INIT, **stores):
        script = tmp_path / f"init{hash(init)}.lua"
        script.write_text(init)
        stores |= {"old": old, "new": new}
        return make_gateway(
            *(listeners or ["tarantool"]),
            stores={
                name: section(kind) if isinstance(kind, str) else copy.deepcopy(kind)
                for name, kind in stores.items()
                if kind is not None
            },
            routes=[{"match": "*", "store": "old"}],
            tarantool={"init": str(script)},
            riak={"bucket_types": BUCKET_TYPES},
            aerospike={"namespaces": ["test"]},
        )

    return make
