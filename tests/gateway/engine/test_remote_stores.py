"""What the engine does over any remote store: leases, standbys, sharing and identity."""

import copy
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import aerospike
import pytest
import tarantool

from tests.support.gateway import KVGATE, until

INIT = """
box.cfg{}
box.once('schema', function()
    box.schema.user.create('app', {password = 'secret'})
    box.schema.user.grant('app', 'super')
    local space = box.schema.space.create('items')
    space:create_index('primary')
    space:insert{0, 'made once'}
end)
function bump(key)
    local old = box.space.items:get(key)
    return box.space.items:replace{key, (old and old[2] or 0) + 1}
end
"""

every_kind = pytest.mark.parametrize("kind", ["redis", "postgres", "ring"])


@pytest.fixture
def gateway_on(make_gateway, tmp_path):
    """Makes gateways, each with a data folder of its own, on the given stores."""
    (tmp_path / "init.lua").write_text(INIT)

    def make(stores):
        section = {"init": str(tmp_path / "init.lua")}
        return make_gateway("tarantool", store=lambda: copy.deepcopy(stores), tarantool=section)

    return make


def connect(gateway):
    port = gateway.ports["tarantool"]
    return tarantool.Connection("127.0.0.1", port, user="app", password="secret")


@every_kind
def test_a_standby_takes_over_with_the_schema_users_and_data(gateway_on, remote_stores, kind):
    stores = remote_stores(kind, lease="1s")
    holder = gateway_on(stores).start()
    standby = gateway_on(stores).stand_by()
    client = connect(holder)
    client.eval("box.space.items:create_index('by_text', {parts = {2, 'string'}, unique = false})")
    client.insert("items", [1, "kept"])
    time.sleep(1.5)
    assert not standby.is_ready()

    holder.kill()
    until(standby.is_ready)
    assert connect(standby).select("items", index="by_text").data == [[1, "kept"], [0, "made once"]]

    # The first comes back as the standby, and is handed the store when the second stops.
    holder.log_path.unlink()
    holder.stand_by()
    connect(standby).eval("box.space.items:rename('things') box.space.things:delete(1)")
    standby.stop()
    until(holder.is_ready)
    assert connect(holder).select("things").data == [[0, "made once"]]


@pytest.mark.parametrize("kind", ["redis", "postgres", "ring", "cache"])
def test_a_holder_that_was_paused_and_replaced_can_do_nothing(gateway_on, remote_stores, kind):
    stores = remote_stores(kind, lease="500ms")
    holder = gateway_on(stores).start()
    standby = gateway_on(stores).stand_by()
    old = connect(holder)
    old.insert("items", [1, "old"])
    assert old.select("items", 1).data == [[1, "old"]]

    holder.process.send_signal(signal.SIGSTOP)
    try:
        until(standby.is_ready)
        new = connect(standby)
        new.replace("items", [1, "new"])
    finally:
        holder.process.send_signal(signal.SIGCONT)
    for attempt in (lambda: old.select("items", 1), lambda: old.replace("items", [1, "late"])):
        with pytest.raises(tarantool.DatabaseError, match="the store 'main'"):
            attempt()
    assert new.select("items", 1).data == [[1, "new"]]


def two_sharing(gateway_on, stores):
    return connect(gateway_on(stores).start()), connect(gateway_on(stores).start())


@every_kind
def test_sharing_gateways_see_each_others_changes_at_once(gateway_on, remote_stores, kind):
    one, two = two_sharing(gateway_on, remote_stores(kind, sharing="shared"))
    assert two.select("items").data == [[0, "made once"]]
    one.eval("box.space.items:create_index('by_text', {parts = {2, 'string'}, unique = false})")
    two.insert("items", [1, "indexed by the other"])
    assert one.select("items", "indexed by the other", index="by_text").rowcount == 1

    two.eval("box.space.items:truncate()")
    assert one.select("items", 1).data == []
    one.eval("box.schema.space.create('later'):create_index('primary')")
    two.insert("later", [5])
    assert one.select("later").data == [[5]]
    two.eval("box.space.later:drop()")
    with pytest.raises(tarantool.DatabaseError, match="not exist|no space"):
        one.insert("later", [6])

    one.eval("box.schema.user.revoke('app', 'super')")
    with pytest.raises(tarantool.DatabaseError, match="denied|no space"):
        two.select("items")


@every_kind
def test_sharing_gateways_lose_no_update(gateway_on, remote_stores, kind):
    stores = remote_stores(kind, sharing="shared")
    gateways = [gateway_on(stores).start() for _ in range(2)]

    def count(worker):
        client, done = connect(gateways[worker % 2]), 0
        for _ in range(60):
            try:
                if worker < 2:
                    client.call("bump", [7])
                else:
                    client.upsert("items", [7, 1], [("+", 1, 1)])
                done += 1
            except tarantool.DatabaseError as error:
                # A procedure's bare read and write are atomic, or raise a conflict.
                assert worker < 2 and error.code == 97
        return done

    with ThreadPoolExecutor(6) as pool:
        acknowledged = sum(pool.map(count, range(6)))
    assert acknowledged >= 240
    assert connect(gateways[0]).select("items", 7).data == [[7, acknowledged]]


def test_an_index_is_whole_though_another_gateway_writes_during_its_build(
    gateway_on, remote_stores
):
    one, two = two_sharing(gateway_on, remote_stores("redis", sharing="shared"))
    one.eval("for key = 1, 1500 do box.space.items:insert{key, 'before'} end")
    with ThreadPoolExecutor(1) as pool:
        parts = "{parts = {2, 'string'}, unique = false}"
        build = pool.submit(one.eval, f"box.space.items:create_index('by_text', {parts})")
        key = 0
        while not build.done():
            key += 1
            two.replace("items", [key * 7 % 3000, "during"])
        build.result()
    indexed = two.select("items", index="by_text").data
    assert sorted(indexed) == two.select("items").data
    assert indexed == sorted(indexed, key=lambda row: (row[1], row[0]))


@pytest.mark.parametrize(
    ("kind", "sharing", "code", "refusal"),
    [
        ("redis", "shared", "box.atomic(box.space.items.delete, box.space.items, 1)", "shared"),
        ("ring", "exclusive", "box.atomic(box.space.items.delete, box.space.items, 1)", "shards"),
        (
            "ring",
            "exclusive",
            "box.space.items:create_index('u', {parts = {2, 'string'}})",
            "unique",
        ),
    ],
)
def test_what_cannot_be_sound_is_refused_and_foretold(
    gateway_on, remote_stores, kind, sharing, code, refusal
):
    gateway = gateway_on(remote_stores(kind, sharing=sharing)).start()
    with pytest.raises(tarantool.DatabaseError, match=refusal):
        connect(gateway).eval(code)
    told = subprocess.run([KVGATE, "check", gateway.config_path], capture_output=True, text=True)
    assert "refuses transactions across records" in told.stdout
    assert ("refuses unique secondary indexes" in told.stdout) == (kind == "ring")
    gateway.stop()
    gateway.config["listen"]["fdb"] = "127.0.0.1:0"
    assert "fdb needs transactions" in gateway.start_refused()


@pytest.mark.parametrize("kind", ["redis", "postgres"])
def test_settings_that_lead_to_another_store_are_refused(gateway_on, remote_stores, kind):
    ours, empty, theirs = (remote_stores(kind) for _ in range(3))
    gateway_on(theirs).start().stop()
    gateway = gateway_on(ours).start()
    gateway.config["stores"] = empty
    assert "reload refused" in gateway.reload()
    gateway.stop()
    assert "an empty store" in gateway.start_refused()
    gateway.config["stores"] = theirs
    assert "another store's data" in gateway.start_refused()
    gateway.config["stores"] = ours
    assert connect(gateway.start()).select("items").rowcount == 1


def test_a_rings_share_cannot_be_served_alone(gateway_on, remote_stores):
    stores = remote_stores("ring")
    gateway_on(stores).start().stop()
    share = stores["redis"] | {"prefix": f"{stores['redis']['prefix']}/main"}
    assert "member of a ring" in gateway_on({"main": share}).start_refused()


def test_a_transaction_cannot_mix_a_remote_store_with_another(gateway_on, remote_stores):
    gateway = gateway_on({**remote_stores("redis"), "hot": {"type": "memory"}})
    gateway.config["routes"].insert(0, {"match": "tarantool/near", "store": "hot"})
    client = connect(gateway.start())
    client.eval("box.schema.space.create('near'):create_index('primary')")
    with pytest.raises(tarantool.DatabaseError, match="commit separately"):
        client.eval("box.atomic(function() box.space.near:insert{1} box.space.items:insert{1} end)")
    assert client.select("near").data == []


def test_sharing_gateways_run_each_others_udfs(make_gateway, remote_stores, tmp_path):
    stores = remote_stores("redis", sharing="shared")
    gateways = [make_gateway("aerospike", store=lambda: stores).start() for _ in range(2)]
    lua = {"user_path": str(gateways[0].folder)}  # It keeps copies of its uploads there.
    one, two = (
        aerospike.client({"hosts": [("127.0.0.1", g.ports["aerospike"])], "lua": lua})
        for g in gateways
    )
    for answer in (1, 2):
        (tmp_path / "module.lua").write_text(f"function answer(record) return {answer} end")
        one.udf_put(str(tmp_path / "module.lua"))
        assert two.apply(("test", "set", 1), "module", "answer", []) == answer
    two.udf_remove("module.lua")
    assert one.udf_list() == []
    one.close()
    two.close()
