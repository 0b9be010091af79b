"""Routes that name a tuple prefix, and edits of them."""

import pytest

from tests.gateway.migration import support as migration
from tests.protocols.fdb import launch
from tests.protocols.fdb.clients import model, subspaces
from tests.support.admin import Admin
from tests.support.cluster import kvgate
from tests.support.gateway import until

STORES = {"main": {"type": "log"}, "hot": {"type": "memory"}}
SCORES, MANY = "fdb/kvgate/scores", 9000  # That is three steps of a move.


def routes(*names, store="hot", **keys):
    named = [{"match": name, "store": store, **keys} for name in names]
    return [*named, {"match": "*", "store": "main"}]


@pytest.fixture
def make(make_gateway):
    def make(*names, **sections):
        usual = {"stores": STORES, "routes": routes(*names), "fdb": {"transaction_window": "100s"}}
        return make_gateway("fdb", **{**usual, **sections})

    return make


def placement(gateway):
    found = Admin(gateway).get("/api/collections")["collections"]
    return {entry["name"]: (entry["store"], entry["records"]) for entry in found}


def keys_of(gateway, name):
    return [row["key"] for row in Admin(gateway).get("/api/records", collection=name)["records"]]


def test_each_key_goes_to_the_longest_prefix_that_a_route_names(make):
    gateway = make(f"{SCORES}/7", "fdb/*/scores", "fdb/kvgate/b'raw'", "fdb/other/raw").start()
    launch.run(gateway, subspaces.fill)
    launch.run(gateway.crash_and_restart(), subspaces.see_all)
    assert placement(gateway) == {
        "fdb/kvgate": ("main", 4),
        "fdb/kvgate/b'raw'": ("hot", 1),
        SCORES: ("hot", 4),
        f"{SCORES}/7": ("hot", 3),
    }
    assert keys_of(gateway, f"{SCORES}/7") == [
        '("scores", 7)',
        '("scores", 7, null)',
        '("scores", 7, "x")',
    ]
    found = Admin(gateway).get("/api/record", collection=SCORES, key='("scores","7",)')
    assert found["key"] == '("scores", "7")'
    admin = f"127.0.0.1:{gateway.ports['admin']}"
    assert '("scores", 6, "x")' in kvgate("scan", SCORES, "--admin", admin).stdout


def test_random_transactions_across_subspaces_agree_with_the_model(make):
    gateway = make("fdb/kvgate/a", "fdb/kvgate/c", "fdb/kvgate/c/1").start()
    launch.run(gateway, model.compare_on_tuples, 5, 800)
    assert len(placement(gateway)) == 4


@pytest.mark.parametrize("how", ["reload", "crash_and_restart"])
def test_a_new_route_takes_the_stored_keys_along(make, how):
    gateway = make(f"{SCORES}/7").start()
    launch.run(gateway, subspaces.fill, MANY)
    gateway.config["routes"] = routes(f"{SCORES}/7", SCORES)
    getattr(gateway, how)()
    launch.run(gateway, subspaces.see_all, MANY)
    until(lambda: f"{SCORES} has all its keys" in gateway.log())
    assert placement(gateway) == {
        "fdb/kvgate": ("main", 5),
        SCORES: ("hot", MANY + 4),
        f"{SCORES}/7": ("hot", 3),
    }
    launch.run(gateway.crash_and_restart(), subspaces.see_all, MANY)


def test_a_move_that_runs_out_of_room_hides_nothing_and_goes_on_later(make):
    gateway = make(stores={**STORES, "hot": {"type": "memory", "max_memory": "2MB"}}).start()
    launch.run(gateway, subspaces.fill, MANY)
    gateway.config["routes"] = routes(SCORES)
    gateway.reload()
    until(lambda: "cannot take its keys for now" in gateway.log())
    assert 0 < placement(gateway)[SCORES][1] < MANY
    launch.run(gateway, subspaces.see_all, MANY)
    launch.run(gateway.crash_and_restart(), subspaces.see_all, MANY)

    gateway.config["stores"] = STORES
    gateway.reload()
    until(lambda: "has all its keys" in gateway.log())
    launch.run(gateway, subspaces.see_all, MANY)


def test_a_dump_from_before_the_routes_is_loaded_into_the_subspaces(make, tmp_path):
    whole, divided = make().start(), make(f"{SCORES}/7", SCORES).start()
    launch.run(whole, subspaces.fill, MANY)
    launch.run(divided, subspaces.fill)
    divided.stop()
    assert kvgate("dump", whole.config_path, tmp_path / "dump").returncode == 0
    assert kvgate("load", divided.config_path, tmp_path / "dump").returncode == 0
    launch.run(divided.start(), subspaces.see_all, MANY)
    assert placement(divided)["fdb/kvgate"] == ("main", 5)


def test_transactions_and_watches_straddle_a_move(make):
    gateway = make().start()
    gateway.config["routes"] = routes(SCORES)
    launch.run(gateway, subspaces.straddle_a_reload)


def test_taking_a_route_away_hides_nothing(make):
    gateway = make(SCORES).start()
    launch.run(gateway, subspaces.fill)
    gateway.config["routes"] = routes()
    assert f'- {{ match: "{SCORES}", store: hot }}' in gateway.reload()
    gateway.stop()
    assert f'- {{ match: "{SCORES}", store: hot }}' in gateway.start_refused()

    gateway.config["routes"] = routes(SCORES, migrate={"to": "main", "until": "done"})
    migration.await_status(gateway.start(), phase="done", activity="finished")
    gateway.config["routes"] = routes()
    assert "refused" not in gateway.reload()
    assert placement(gateway)[SCORES] == ("main", 7)
    launch.run(gateway, subspaces.see_all)
    launch.run(gateway.crash_and_restart(), subspaces.see_all)


def test_a_subspace_can_go_to_another_server(make, remote_stores):
    gateway = make(stores={**STORES, "far": remote_stores("redis")["main"]}).start()
    launch.run(gateway, subspaces.fill)
    gateway.config["routes"] = routes(SCORES, store="far")
    gateway.reload()
    launch.run(gateway, subspaces.see_all)
    until(lambda: "has all its keys" in gateway.log())
    assert placement(gateway) == {"fdb/kvgate": ("main", 5), SCORES: ("far", 7)}
    assert "commit separately" in launch.run(gateway, subspaces.mix_stores)


def test_a_fresh_gateway_does_not_pass_over_a_subspace_that_its_routes_miss(make, remote_stores):
    stores = {**STORES, "far": remote_stores("redis")["main"]}
    first = make(stores=stores, routes=routes(SCORES, "fdb/kvgate", store="far")).start()
    launch.run(first, subspaces.fill)
    first.stop()
    second = make(stores=stores, routes=routes("fdb/kvgate", store="far")).start()
    assert SCORES in launch.run(second, subspaces.be_told_nothing_wrong)
    second.config["routes"] = routes("fdb/kvgate*", store="far")
    second.reload()
    launch.run(second, subspaces.see_all)


def test_a_subspace_has_its_own_ttl(make):
    gateway = make(routes=routes(SCORES, ttl="1ms")).start()
    launch.run(gateway, subspaces.fill)
    until(lambda: keys_of(gateway, SCORES) == [])
    assert len(keys_of(gateway, "fdb/kvgate")) == 5


def test_a_versionstamped_key_goes_to_its_subspace(make):
    gateway = make(SCORES).start()
    launch.run(gateway, subspaces.log_with_versionstamps)
    assert placement(gateway) == {"fdb/kvgate": ("main", 3), SCORES: ("hot", 3)}


def test_a_grant_covers_what_is_inside_and_no_more(make):
    users = {
        "owner": {"password": "p", "grants": {"fdb/kvgate": "write"}},
        "scorer": {"password": "p", "grants": {SCORES: "write"}},
    }
    gateway = make(f"{SCORES}/7", SCORES, users=users).start()
    launch.run(gateway, subspaces.fill, KVGATE_FDB_USER="owner", KVGATE_FDB_PASSWORD="p")
    launch.run(gateway, subspaces.keep_to_scores, KVGATE_FDB_USER="scorer", KVGATE_FDB_PASSWORD="p")


@pytest.mark.parametrize("name", [f"{SCORES}*", f"{SCORES}/*", f"{SCORES}/", "fdb/kvgate//a"])
def test_a_pattern_that_names_no_subspace_is_refused(make, name):
    assert "a subspace is named in full" in make(name).start_refused()


def test_the_window_is_a_setting(make):
    assert "from 1s to 100s" in make(fdb={"transaction_window": "2m"}).start_refused()
    short, usual, long = make(fdb={"transaction_window": "1s"}), make(fdb={}), make()
    clients = [
        launch.spawn(short.start(), subspaces.find_too_old, 1_000_000),
        launch.spawn(usual.start(), subspaces.find_too_old, 5_000_000),
        launch.spawn(long.start(), subspaces.outlive_five_seconds),
    ]
    for gateway, client in zip([short, usual, long], clients, strict=True):
        launch.finish(gateway, client)
