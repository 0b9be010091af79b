"""A gateway whose one route can be migrated from the store `old` to the store `new`."""

import json
import time

import tarantool

from tests.gateway.app.commands import request
from tests.support.gateway import START_TIMEOUT_S

INIT = """
box.cfg{}
box.once('schema', function()
    box.schema.user.create('app', {password = 'secret'})
    box.schema.user.grant('app', 'super')
    box.schema.space.create('items'):create_index('primary')
end)
function fill(space, first, last, text)
    for key = first, last, 500 do
        box.begin()
        for at = key, math.min(key + 499, last) do
            box.space[space]:replace{at, text or 'v' .. at}
        end
        box.commit()
    end
end
"""


def statuses(gateway):
    status, body = request(gateway.ports["admin"], "GET", "/api/migrations")
    assert status == 200, body
    return json.loads(body)


def status(gateway):
    [only] = statuses(gateway)
    return only


def await_status(gateway, condition=lambda _: True, **wanted):
    """Until the one migration has these members, and meets the condition."""
    deadline = time.monotonic() + START_TIMEOUT_S
    while True:
        found = statuses(gateway)
        if len(found) == 1 and wanted.items() <= found[0].items() and condition(found[0]):
            return found[0]
        assert time.monotonic() < deadline, f"{found}\n{gateway.log()}"
        time.sleep(0.005)


def await_none(gateway):
    deadline = time.monotonic() + START_TIMEOUT_S
    while found := statuses(gateway):
        assert time.monotonic() < deadline, f"{found}\n{gateway.log()}"
        time.sleep(0.005)


def route(gateway, store="old", **migrate):
    """Rewrites the last route, for the next start or reload."""
    last = gateway.config["routes"][-1]
    last["store"] = store
    last.pop("migrate", None)
    if migrate:
        last["migrate"] = {"to": "new", **migrate}
    return gateway


def ask(gateway, store="old", **migrate):
    said = route(gateway, store, **migrate).reload()
    assert "reload refused" not in said, said


def refusal(gateway, store="old", **migrate):
    said = route(gateway, store, **migrate).reload()
    assert "reload refused" in said, said
    return said


def drive_to(gateway, phase, **migrate):
    ask(gateway, until=phase, **migrate)
    return await_status(gateway, phase=phase, activity="finished" if phase == "done" else "in step")


def call_off(gateway):
    ask(gateway)
    await_none(gateway)


def finish(gateway):
    """Goes through to the end, and takes `migrate` away."""
    drive_to(gateway, "done")
    ask(gateway, "new")
    await_none(gateway)


def connect(gateway):
    port = gateway.ports["tarantool"]
    return tarantool.Connection("127.0.0.1", port, user="app", password="secret")


def rows(gateway, space="items", **options):
    client = connect(gateway)
    try:
        return client.select(space, **options).data
    finally:
        client.close()


def redis_hash(redis, section):
    """The key of the hash that has a standalone redis store's records."""
    [key] = redis("KEYS", f"*{section['prefix']}[^0-9]*records")
    return key


def stored_records(redis, section, holding):
    """Its fields and values, for the values that hold that text."""
    flat = redis("HGETALL", redis_hash(redis, section))
    return {
        field: value for field, value in zip(flat[::2], flat[1::2], strict=True) if holding in value
    }


def copied_past(records):
    return lambda found: found["copied"] >= records


def pause_partway(gateway, records, **migrate):
    """Leaves the copy paused, past so many records and short of the end."""
    ask(gateway, rate="1000/s", **migrate)
    await_status(gateway, copied_past(records))
    ask(gateway, paused=True, **migrate)
    return await_status(gateway, activity="paused", phase="copying")
