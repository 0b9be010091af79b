"""Clients of a gateway that stands before a real Tarantool, and the steps of leaving it."""

from contextlib import closing

import tarantool

from tests.gateway.migration import support as migration
from tests.support.tarantool_server import LOGIN

QUIET = "200ms"
APP = {"user": "app", "password": "secret"}
ITEMS = """
box.once('items', function()
    box.schema.user.create('app', {password = 'secret'})
    box.schema.user.grant('app', 'super')
    box.schema.space.create('items'):create_index('primary')
    for key = 1, 100 do box.space.items:insert{key, 'v' .. key} end
end)
function double(number) return 2 * number end
"""


def connect(gateway, **login):
    return closing(
        tarantool.Connection(
            "127.0.0.1",
            gateway.ports["tarantool"],
            socket_timeout=60,
            reconnect_max_attempts=0,
            **(login or LOGIN),
        )
    )


def run(gateway, code, *arguments):
    with connect(gateway) as client:
        return client.eval(code, arguments).data


def ask(gateway, until, **keys):
    migration.ask(gateway, until=until, **{"quiet": QUIET, **keys})


def drive_to(gateway, phase, **keys):
    ask(gateway, phase, **keys)
    return migration.await_status(gateway, phase=phase, error=None)


def await_blocker(gateway, kind, text):
    def is_shown(status):
        return any(one["kind"] == kind and text in one["text"] for one in status["blockers"])

    return migration.await_status(gateway, is_shown)
