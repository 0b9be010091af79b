"""Migration from a real Tarantool: what comes along, what blocks the switch, and the way back."""

import json
import threading

import pytest
import tarantool

from tests.backends.tarantool.support import APP, ITEMS, ask, await_blocker, connect, drive_to, run
from tests.gateway.app.commands import kvgate
from tests.gateway.migration import support as migration
from tests.support.gateway import until

LT, GT = 3, 6
ODD = """
box.once('odd', function()
    local function make(name, parts, options, kind)
        local space = box.schema.space.create(name, options)
        space:create_index('primary', {parts = parts, type = kind})
        return space
    end
    make('named', {{1, 'string', collation = 'unicode_ci'}}, {id = 900}):insert{'Ann', 1}
    make('numbers', {{1, 'number'}, {2, 'integer'}}):insert{1.5, -7}
    make('nested', {{1, 'unsigned', path = 'id'}}):insert{{id = 1}}
    make('hashed', {{1, 'unsigned'}}, {}, 'hash')
    make('fleeting', {{1, 'unsigned'}}, {temporary = true}):insert{1}
    make('own', {{1, 'unsigned'}}, {is_local = true}):insert{1}
    make('cold', {{1, 'unsigned'}}, {engine = 'vinyl'}):insert{1}
    local counted = box.schema.space.create('counted')
    counted:create_index('primary', {sequence = true})
    counted:create_index('tags', {unique = false, parts = {{2, 'string', path = '[*]'}}})
    counted:insert{box.NULL, {'a', 'b'}}
    counted:delete(counted:insert{box.NULL, {}}[1])
    box.begin()
    for key = 1, 5000 do box.space.hashed:insert{key} end
    box.commit()
    box.schema.func.create('triple', {body = 'function(n) return 3 * n end'})
    box.schema.role.create('readers')
    box.schema.role.grant('readers', 'read', 'space', 'items')
    box.schema.user.create('reader', {password = 'words'})
    box.schema.user.grant('reader', 'readers')
    box.schema.user.grant('reader', 'execute', 'function', 'triple')
end)
"""
SPACES = ["items", "named", "numbers", "nested", "hashed", "fleeting", "own", "cold", "counted"]
CHANGE = """
local space, n = box.space, ...
space.named:delete('ANN' .. (n - 1))
space.named:insert{'ann' .. n}
space.numbers:delete{n - 0.5, -7}
space.numbers:insert{n + 0.5, -7, 'x'}
space.nested:delete(n - 1)
space.nested:replace{{id = n}}
space.hashed:delete(n)
space.items:update(n, {{'=', 2, 'changed'}})
for _, name in ipairs{'fleeting', 'own', 'cold'} do
    space[name]:delete(n - 1)
    space[name]:upsert({n}, {})
end
return space.counted:insert{box.NULL, {'t' .. n}}[1]
"""
DUMP = """
local all = {}
for _, name in ipairs{...} do all[name] = {box.space[name].id, box.space[name]:select()} end
return all
"""


def settled(dump):
    return {name: (id, sorted(map(repr, rows))) for name, (id, rows) in dump[0].items()}


def test_all_that_the_server_has_comes_along_and_flows_back(real, before):
    server = real(ITEMS + ODD)
    gateway = before(server, ITEMS + ODD).start()
    with connect(gateway, **APP) as client:
        client.replace("items", [0, 1.0, b"\xff", 2**64 - 1])
    drive_to(gateway, "verified")
    assert run(gateway, CHANGE, 2) == [3]
    assert server.eval(CHANGE, 3) == [4]  # It bypasses the gateway.
    expected = settled(server.eval(DUMP, *SPACES))
    drive_to(gateway, "switched")
    assert run(gateway, "return _TARANTOOL") == ["3.3.0"]
    assert settled(run(gateway, DUMP, *SPACES)) == expected
    with connect(gateway, user="reader", password="words") as reader:
        assert reader.call("triple", 2).data == [6]
        assert reader.select("items", 1).data == [[1, "v1"]]
        with pytest.raises(tarantool.DatabaseError, match="denied"):
            reader.replace("items", [1])

    assert run(gateway, CHANGE, 4) == [5]
    gateway.crash_and_restart()
    assert run(gateway, CHANGE, 5) == [6]
    run(gateway, "box.space.counted:delete(6)")
    with connect(gateway, **APP) as client:
        client.replace("items", [0, 2.0, b"\xfe"])
    expected = settled(run(gateway, DUMP, *SPACES))
    drive_to(gateway, "verified")
    assert settled(server.eval(DUMP, *SPACES)) == expected
    assert run(gateway, CHANGE, 6) == [7]
    assert migration.status(gateway)["mismatches"] == 0
    migration.call_off(gateway)
    assert run(gateway, "return box.space.items:len()") == [101]


def test_changes_of_schema_follow_both_ways(real, before):
    server = real(ITEMS + ODD)
    gateway = before(server, ITEMS + ODD).start()
    drive_to(gateway, "verified")
    run(
        gateway,
        """
        box.space.hashed:truncate()
        box.space.fleeting:truncate()
        box.space.numbers:drop()
        box.space.named:drop()
        box.schema.space.create('named', {id = 900}):create_index('primary',
            {parts = {{1, 'string', collation = 'unicode_ci'}}})
        box.space.nested:rename('deep')
        box.space.items:create_index('text', {parts = {2, 'string'}})""",
    )
    drive_to(gateway, "switched")
    assert run(
        gateway,
        """
        local space = box.space
        return space.hashed:len(), space.fleeting:len(), space.numbers == nil, space.named:len(),
            space.deep:len(), space.items.index.text:get('v7')""",
    ) == [0, 0, True, 0, 1, [7, "v7"]]
    run(
        gateway,
        """
        box.once('v2', function()
            local fresh = box.schema.space.create('fresh', {format = {{'id', 'unsigned'}}})
            fresh:create_index('primary', {sequence = true})
            fresh:insert{box.NULL}
            box.space.items.index.text:drop()
            box.space.items:replace{8, 'v7'}
            box.space.cold:truncate()
            box.space.deep:drop()
            box.schema.func.create('half', {body = 'function(n) return n / 2 end'})
            box.schema.user.create('new', {password = 'comer'})
            box.schema.user.grant('new', 'execute', 'function', 'half')
            box.schema.user.grant('new', 'read', 'space', 'fresh')
            box.schema.user.drop('reader')
            box.schema.user.passwd('app', 'changed')
        end)""",
    )
    drive_to(gateway, "verified")
    assert server.eval("""
        local space = box.space
        return space.fresh:insert{box.NULL}, space.items.index.text == nil, space.items:get(8),
            space.cold:count(), space.deep == nil, box.schema.user.exists('reader'),
            space._schema:get('oncev2') ~= nil, box.schema.space.create('next').id > space.fresh.id
        """) == [[2], True, [8, "v7"], 0, True, False, True, True]
    newcomer = server.connect(user="new", password="comer")
    assert (newcomer.call("half", 8).data, newcomer.select("fresh", 1).data) == ([4], [[1]])
    server.connect(user="app", password="changed")


def test_tuples_that_have_swapped_unique_values_far_apart_flow_back(real, before):
    script = (
        ITEMS
        + "box.space.items:create_index('text', {parts = {2, 'string'}, if_not_exists = true})"
    )
    server = real(script)
    gateway = before(server, script).start()
    drive_to(gateway, "switched")
    turn = """
        box.begin()
        for key = 1, 1000 do box.space.items:delete(key) end
        for key = 1, 1000 do box.space.items:insert{key, 'v' .. (key + ...) % 1000} end
        box.commit()"""
    for by in 0, 500:
        run(gateway, turn, by)
        until(lambda: server.eval(DUMP, "items") == run(gateway, DUMP, "items"))


def test_the_application_runs_on_one_side_at_a_time(real, before):
    script = (
        ITEMS
        + """
        ticking = true
        require('fiber').create(function()
            require('fiber').self():name('ticker')
            while true do
                local items = box.space.items
                if ticking then pcall(items.upsert, items, {0, 1}, {{'+', 2, 1}}) end
                pcall(require('fiber').sleep, 0.01)
            end
        end)"""
    )
    server = real(script)
    gateway = before(
        server, script + "local f = io.open('starts', 'a') f:write('x') f:close()"
    ).start()
    starts, ticks = gateway.folder / "starts", "return box.space.items:get(0)[2]"
    ask(gateway, "switched", quiet="1h", override=True)
    assert await_blocker(gateway, "writes", "the fiber 'ticker' writes to the space 'items'")
    assert not starts.exists()
    [last] = server.eval("ticking = false " + ticks)
    drive_to(gateway, "switched")
    assert starts.read_text() == "x"
    until(lambda: server.eval(ticks)[0] > last)

    drive_to(gateway, "verified")
    [last] = server.eval(ticks)
    drive_to(gateway, "switched")
    assert starts.read_text() == "xx"
    tickers = """local n = 0
        for _, f in pairs(require('fiber').info()) do n = n + (f.name == 'ticker' and 1 or 0) end
        return n"""
    assert run(gateway, tickers) == [1]
    assert run(gateway, ticks)[0] > last


def test_an_init_script_that_fails_rolls_the_switch_back(real, before):
    server = real(ITEMS)
    gateway = before(server, ITEMS + "box.space.items:replace{1, 'half way'} error('oops')").start()
    ask(gateway, "switched")
    migration.await_status(
        gateway, lambda status: "oops" in (status["error"] or ""), phase="verified"
    )
    assert run(gateway, "return _TARANTOOL:sub(1, 1), box.space.items:get(1)") == [
        "2",
        [1, "half way"],
    ]
    (gateway.folder / "init.lua").write_text(ITEMS)
    drive_to(gateway, "switched")


def test_triggers_block_the_switch_and_are_passed_over_once_overridden(real, before):
    script = (
        ITEMS
        + """
        box.schema.space.create('audit', {if_not_exists = true})
            :create_index('primary', {if_not_exists = true})
        box.space.items:on_replace(function()
            box.space.audit:upsert({1, 1}, {{'+', 2, 1}})
            fired = true
        end)"""
    )
    server = real(script)
    gateway = before(server, script).start()
    ask(gateway, "switched")
    await_blocker(gateway, "triggers", "the space 'items' would fire again")
    migration.await_status(
        gateway, lambda status: "triggers" in (status["error"] or ""), phase="verified"
    )
    assert "would fire again" in kvgate("migrate", "plan", gateway.config_path).stdout
    drive_to(gateway, "switched", override=["triggers"])
    run(gateway, "box.space.items:replace{1, 'once'}")
    drive_to(gateway, "verified")
    assert server.eval("return box.space.audit:get(1), rawget(_G, 'fired')") == [[1, 1], None]


def test_what_kvgate_would_answer_otherwise_or_not_at_all_blocks_the_switch(real, before):
    server = real(
        ITEMS
        + ODD
        + """
        function forgotten() end
        box.schema.space.create('bag')
            :create_index('primary', {type = 'hash', parts = {1, 'string'}})
        for key = 1, 100 do box.space.bag:insert{'k' .. key} end"""
    )
    gateway = before(server, ITEMS + ODD).start()
    drive_to(gateway, "verified")
    with connect(gateway, **APP) as client:
        client.call("double", 1)
        client.call("triple", 1)
        client.call("box.space.items:len")
        client.eval("return double(box.space.items:len())")
        with pytest.raises(tarantool.DatabaseError):
            client.call("mistyped")
        client.select("items", 50, iterator=LT, limit=5)
        client.select("hashed", limit=5)
        client.select("counted", "a", index="tags")
        status = migration.await_status(gateway, lambda status: status["sampled_reads"] >= 3)
        assert status["blockers"] == []

        client.select("bag", "k1", iterator=GT)
        client.call("forgotten")
        client.eval("return require('fio').cwd()")
        client.execute("select 1")
    await_blocker(gateway, "differences", "GT on the index 'primary' of 'bag'")
    for text in "a call of 'forgotten'", "no module 'fio'", "SQL":
        await_blocker(gateway, "unserved", text)
    ask(gateway, "switched", override=["differences"])
    gateway.crash_and_restart()
    status = migration.await_status(gateway, lambda status: "(unserved)" in (status["error"] or ""))
    assert status["phase"] == "verified"
    assert {(one["kind"], one["overridden"]) for one in status["blockers"]} == {
        ("differences", True),
        ("unserved", False),
    }
    shown = kvgate("migrate", "status", "--config", gateway.config_path).stdout
    assert "BLOCKED  (unserved) a call of 'forgotten'" in shown
    assert drive_to(gateway, "copying")["blockers"] == []
    drive_to(gateway, "switched")


def test_a_call_that_never_ends_is_waited_for_and_shown(real, before):
    script = ITEMS + "gate = require('fiber').channel() function wait() return gate:get() end"
    server = real(script)
    gateway = before(server, script).start()
    with connect(gateway, **APP) as waiter, connect(gateway, **APP) as other:
        got = []
        thread = threading.Thread(target=lambda: got.extend(waiter.call("wait").data))
        thread.start()
        until(lambda: server.eval("return gate:has_readers()") == [True])
        ask(gateway, "switched")
        await_blocker(gateway, "running", "has not ended")
        assert other.select("items", 1).data == [[1, "v1"]]
        server.eval("gate:put('at last')")
        thread.join()
        assert got == ["at last"]
        migration.await_status(gateway, phase="switched")


def test_one_space_can_leave_by_itself_with_its_sequence(real, before):
    server = real(ITEMS + ODD)
    gateway = before(server)
    gateway.config["routes"].insert(0, {"match": "tarantool/counted", "store": "old"})
    gateway.config["routes"][0]["migrate"] = {"to": "new", "until": "switched", "quiet": "200ms"}
    migration.await_status(gateway.start(), phase="switched")
    with connect(gateway, **APP) as client:
        assert [client.insert("counted", [None, []])[0][0] for _ in range(3)] == [3, 4, 5]
        client.replace("items", [1, "still there"])
    until(lambda: server.eval("return box.space.counted:len()") == [4])
    assert server.eval("return box.space.items:get(1)") == [[1, "still there"]]


def test_the_plan_counts_the_servers_tuples_and_names_what_the_file_lacks(real, before):
    gateway = before(real(ITEMS, "memtx_max_tuple_size = 2^22"))
    migration.route(gateway, until="verified").write_config()
    [plan] = json.loads(kvgate("migrate", "plan", gateway.config_path, "--json").stdout)
    assert (plan["collections"], plan["records"], plan["obstacles"]) == (1, 100, [])
    assert ["memtx_max_tuple_size" in plan["notes"][0], "init" in plan["notes"][1]] == [True, True]
