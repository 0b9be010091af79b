import pytest

from tests.support.tarantool_server import TarantoolServer


@pytest.fixture
def real(tmp_path):
    """Starts real servers, and kills them after the test."""
    made = []

    def start(script="", settings=""):
        made.append(TarantoolServer(tmp_path / f"tarantool{len(made)}", script, settings))
        return made[-1].start()

    yield start
    for server in made:
        server.kill()


@pytest.fixture
def before(real, make_gateway):
    """Makes a gateway, not yet started, whose store `old` is the server. It may move to `new`.

    It takes `real` so that the gateways stop first.
    """

    def make(server, init=None, new=None, **sections):
        gateway = make_gateway(
            "tarantool",
            stores={
                "old": server if isinstance(server, dict) else server.store(),
                "new": new or {"type": "memory"},
            },
            routes=[{"match": "tarantool/*", "store": "old"}],
            **sections,
        )
        if init is not None:
            (gateway.folder / "init.lua").write_text(init)
            gateway.config["tarantool"] = {"init": "init.lua"}
        return gateway

    return make
