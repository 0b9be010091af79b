"""A site where visitors vote on stickers, on Tarantool's official Python client."""

from concurrent.futures import ThreadPoolExecutor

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
IMPORTERS = 20


def log_in(gateway, password="secret"):
    return tarantool.Connection(
        "127.0.0.1", gateway.ports["tarantool"], user="good", password=password
    )


def sticker(pack, number):
    return [0, f"pack{pack}", f"{number}.png", f"/stickers/{pack}/{number}", 0, 0]


def import_packs(gateway, packs):
    """From several importers at once. Returns the ids that the stickers were given."""

    def import_share(share):
        client, ids = log_in(gateway), []
        for pack in packs[share::IMPORTERS]:
            client.upsert("packs", [f"pack{pack}", 0], [("=", 1, 0)])
            for number in range(STICKERS_IN_PACK):
                stored = client.call("box.space.stickers:auto_increment", [sticker(pack, number)])
                assert stored[0][1:] == sticker(pack, number)
                ids.append(stored[0][0])
        return ids

    with ThreadPoolExecutor(IMPORTERS) as pool:
        return [each for ids in pool.map(import_share, range(IMPORTERS)) for each in ids]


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
    ids = import_packs(gateway, range(PACKS // 2))
    first, second, third, worst, other = (
        client.select("stickers", [f"pack{pack}", "30.png"], index="ternary")[0][0]
        for pack in range(5)
    )
    for winner, loser in [(first, worst)] * 3 + [(second, other)] * 2 + [(third, worst)]:
        vote(client, winner, loser)
    for at, visitor in enumerate(["ann", "bob", "cyd"]):
        client.insert("sessions", [visitor, 1000 + at, 0, "127.0.0.1", "a browser"])
    client.insert("secret", ["token", 1000, first, "/stickers/0/30"])

    gateway.crash_and_restart()
    client = log_in(gateway)
    ids += import_packs(gateway, range(PACKS // 2, PACKS))

    assert sorted(ids) == list(range(1, PACKS * STICKERS_IN_PACK + 1))
    assert client.call("box.space.stickers:len")[0] + client.call("box.space.packs:len")[0] == 16000
    assert top(client, "stickers", 3) == [[first, 3], [second, 2], [third, 1]]
    assert top(client, "packs", 2) == [["pack0", 3], ["pack1", 2]]
    assert client.select("stickers", [], index="secondary", limit=1)[0][:2] == [worst, -4]
    assert client.select("stickers", ["pack1", "30.png"], index="ternary")[0][0] == second
    assert client.select("server").data == [[1, 0, 0, 6]]
    assert client.delete("secret", "token")[0][2] == first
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
