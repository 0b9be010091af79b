"""A site where visitors vote on stickers, on Tarantool's official Python client."""

import pytest
import tarantool
from tarantool.const import ITERATOR_LE

INIT = """
box.cfg {
    listen = 3311;
    slab_alloc_arena = 0.2;
}

local function rated(name, key_type)
    local space = box.schema.create_space(name)
    space:create_index('primary', {type = key_type[1], parts = {1, key_type[2]}})
    space:create_index('secondary', {type = 'TREE', unique = false, parts = {2, 'integer'}})
    return space
end

box.once('stickers-1', function()
    box.schema.user.create('good', {password = 'secret'})
    box.schema.user.grant('good', 'read,write,execute', 'universe')

    rated('stickers', {'TREE', 'unsigned'})
        :create_index('ternary', {type = 'HASH', parts = {3, 'string', 4, 'string'}})
    rated('packs', {'HASH', 'string'})
    rated('secret', {'HASH', 'string'})
    rated('sessions', {'HASH', 'string'})

    local server = box.schema.create_space('server')
    server:create_index('primary', {type = 'TREE', parts = {1, 'unsigned'}})
    server:insert{1, 0, 0, 0}
end)

function drop_space(name)
    box.session.su('admin', function() box.space[name]:drop() end)
end
"""

PACKS, STICKERS_IN_PACK = 400, 39  # 400 packs and 15,600 stickers: 16,000 rows.


def log_in(gateway, password="secret"):
    return tarantool.Connection(
        "127.0.0.1", gateway.ports["tarantool"], user="good", password=password
    )


def sticker(pack, number):
    return [0, f"pack{pack}", f"{number}.png", f"/stickers/{pack}/{number}", 0, 0]


def import_packs(client, packs):
    for pack in packs:
        client.upsert("packs", [f"pack{pack}", 0], [("=", 1, 0)])
        for number in range(STICKERS_IN_PACK):
            stored = client.call("box.space.stickers:auto_increment", [sticker(pack, number)])
            assert stored.data == [[pack * STICKERS_IN_PACK + number + 1, *sticker(pack, number)]]


def vote(client, winner, loser):
    pack = client.update("stickers", winner, [("+", 1, 1), ("+", 5, 1)])[0][2]
    client.update("stickers", loser, [("-", 1, 1), ("+", 6, 1)])
    client.update("packs", pack, [("+", 1, 1)])
    client.update("server", 1, [("+", 3, 1)])


def top(client, space, count):
    rows = client.select(space, [], index="secondary", iterator=ITERATOR_LE, limit=count)
    return [row[:2] for row in rows]


def test_the_sticker_site(make_gateway, store):
    gateway = make_gateway("tarantool", store=store, tarantool={"init": "gbu.lua"})
    (gateway.folder / "gbu.lua").write_text(INIT)
    gateway.start()

    with pytest.raises(tarantool.Error, match="credentials are invalid"):
        log_in(gateway, "wrong")
    guest = tarantool.Connection("127.0.0.1", gateway.ports["tarantool"])
    with pytest.raises(tarantool.DatabaseError, match="denied for user 'guest'"):
        guest.call("box.space.stickers:len")

    client = log_in(gateway)
    import_packs(client, range(PACKS // 2))
    for winner, loser in [(70, 1), (70, 2), (70, 2), (5, 2), (5, 1), (4000, 3)]:
        vote(client, winner, loser)
    for at, visitor in enumerate(["ann", "bob", "cyd"]):
        client.insert("sessions", [visitor, 1000 + at, 0, "127.0.0.1", "a browser"])
    client.insert("secret", ["token", 1000, 70, "/stickers/1/30"])

    gateway.crash_and_restart()
    client = log_in(gateway)
    import_packs(client, range(PACKS // 2, PACKS))

    assert client.call("box.space.stickers:len")[0] + client.call("box.space.packs:len")[0] == 16000
    assert top(client, "stickers", 3) == [[70, 3], [5, 2], [4000, 1]]
    assert top(client, "packs", 2) == [["pack1", 3], ["pack0", 2]]
    assert client.select("stickers", [], index="secondary", limit=1)[0][:2] == [2, -3]
    assert client.select("stickers", ["pack1", "30.png"], index="ternary")[0][0] == 70
    assert client.select("server").data == [[1, 0, 0, 6]]
    assert client.delete("secret", "token")[0][2] == 70
    with pytest.raises(tarantool.DatabaseError, match='unique index "ternary"'):
        client.call("box.space.stickers:auto_increment", [sticker(0, 0)])

    client.eval(
        "local s = box.space.sessions "
        "for _, t in s.index.secondary:pairs(..., {iterator = 'LT'}) do s:delete(t[1]) end",
        1002,
    )
    assert [row[0] for row in client.select("sessions")] == ["cyd"]

    client.call("box.space.stickers:truncate")
    client.call("drop_space", "packs")
    gateway.crash_and_restart()
    client = log_in(gateway)
    assert top(client, "stickers", 3) == []
    assert client.call("box.space.stickers:auto_increment", [sticker(0, 0)])[0][0] == 1
    with pytest.raises(tarantool.SchemaError):
        client.select("packs")
