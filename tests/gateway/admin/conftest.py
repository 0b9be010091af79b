from contextlib import closing

import pytest
import tarantool

from tests.protocols.aerospike import clients as aerospike_clients
from tests.protocols.riak.client import Client
from tests.support.admin import Admin
from tests.support.gateway import Gateway

INIT = """
box.cfg{}
local format = {{'id', 'unsigned'}, {'name', 'string'}}
box.schema.space.create('people', {format = format}):create_index('primary')
box.schema.space.create('pairs'):create_index('primary', {parts = {1, 'string', 2, 'integer'}})
"""


class Site:
    """A gateway that serves every protocol and lets anyone in, with a client for each."""

    def __init__(self, gateway, tarantool_client, aerospike_client, riak_client):
        self.gateway, self.admin = gateway, Admin(gateway)
        self.tarantool, self.aerospike, self.riak = tarantool_client, aerospike_client, riak_client


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    gateway = Gateway(
        tmp_path_factory.mktemp("site"),
        *("tarantool", "riak_http", "aerospike", "fdb"),
        tarantool={"init": "init.lua"},
        admin={"slow": "0"},
    )
    (gateway.folder / "init.lua").write_text(INIT)
    gateway.start()
    try:
        with (
            closing(tarantool.Connection("127.0.0.1", gateway.ports["tarantool"])) as first,
            aerospike_clients.connect(gateway) as second,
            closing(Client(gateway)) as third,
        ):
            yield Site(gateway, first, second, third)
    finally:
        gateway.stop()
