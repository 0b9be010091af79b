"""Edits of the schema and of the YAML that must neither stop a rollback nor lose data."""

import pytest

from tests.backends.tarantool.support import ITEMS, drive_to, run
from tests.gateway.migration import support as migration

DUMP = """
local all = {}
for _, row in box.space._space:pairs(512, {iterator = 'GE'}) do
    local space, fields, indexes = box.space[row[1]], {}, {}
    for at, field in ipairs(space:format()) do fields[at] = field.type end
    for id = 0, 2 do
        indexes[id + 1] = space.index[id] and {space.index[id].name, space.index[id]:select()} or 0
    end
    all[space.name] = {space.id, space.engine, fields, indexes}
end
return all
"""
SCRIPT = (
    ITEMS
    + """
box.once('more', function()
    for _, name in ipairs{'left', 'right', 'rekeyed', 'retyped', 'remade'} do
        local space = box.schema.space.create(name)
        space:format{{'a', 'unsigned'}, {'b', 'unsigned'}}
        space:create_index('primary')
        space:create_index('one', {parts = {'b'}})
        space:create_index('other', {parts = {'b', 'a'}})
        space:insert{space.id, 1}
    end
    box.schema.user.grant('guest', 'read', 'space', 'items')
end)
"""
)
CHANGE = """
local space = box.space
space.left:rename('spare')
space.right:rename('left')
space.spare:rename('right')
space.left.index.one:rename('spare')
space.left.index.other:rename('one')
space.left.index.spare:rename('other')

space.rekeyed:truncate()
space.rekeyed:format{}
space.rekeyed.index.other:drop()
space.rekeyed.index.primary:alter{parts = {1, 'string'}}
space.rekeyed:insert{'key', 2}

space.retyped.index.other:drop()
space.retyped:format{}
space.retyped.index.one:alter{parts = {2, 'scalar'}}
space.retyped:update(space.retyped.id, {{'=', 2, 'text'}})
space.retyped.index.one:alter{parts = {2, 'string'}}
space.retyped:format{{'a', 'unsigned'}, {'b', 'string'}}

local id = space.remade.id
space.remade:drop()
box.schema.space.create('remade', {id = id, engine = 'vinyl'}):create_index('primary')
space.remade:insert{3}
"""


def test_changes_that_the_server_cannot_make_in_one_step_flow_back(real, before):
    server = real(SCRIPT)
    gateway = before(server, SCRIPT).start()
    drive_to(gateway, "switched")
    server.kill()  # So that it is shown only where they have ended.
    run(gateway, CHANGE)
    expected = run(gateway, DUMP)
    server.start()
    drive_to(gateway, "verified")
    assert server.eval(DUMP) == expected


def test_a_user_whose_name_the_file_takes_stays_on_the_server(real, before):
    server = real(SCRIPT)
    gateway = before(server, SCRIPT).start()
    drive_to(gateway, "switched")
    grants = {"tarantool/*": "read"}
    gateway.config["users"] = {
        "app": {"password": "other", "grants": grants},
        "anonymous": {"grants": grants},
    }
    drive_to(gateway, "verified")
    assert server.eval("return box.schema.user.exists('app')") == [True]


def test_tuples_with_a_ttl_flow_back_without_it(real, before):
    server = real(ITEMS)
    gateway = before(server, ITEMS).start()
    gateway.config["routes"][0]["ttl"] = "1h"
    drive_to(gateway, "switched")
    run(gateway, "box.space.items:replace{1, 'for an hour'}")
    drive_to(gateway, "verified")
    assert server.eval("return box.space.items:get(1)") == [[1, "for an hour"]]


@pytest.mark.parametrize("other", ["new", "third"])
def test_no_route_leads_to_the_copy_before_the_switch(real, before, other):
    gateway = before(real(ITEMS), ITEMS)
    gateway.config["stores"]["third"] = {"type": "memory"}
    drive_to(gateway.start(), "verified")
    advice = "store: old, migrate: { to: new, until: done }"
    assert advice in migration.refusal(gateway, other)
    gateway.stop()
    assert advice in gateway.start_refused()
