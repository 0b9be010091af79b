"""Sick stores, other gateways, and what becomes of the source."""

import shutil

import pytest

from tests.gateway.app.commands import kvgate
from tests.gateway.migration import workloads
from tests.gateway.migration.support import (
    ask,
    await_none,
    await_status,
    call_off,
    connect,
    drive_to,
    finish,
    refusal,
    route,
    rows,
    status,
    stored_records,
)
from tests.support.gateway import free_port, until
from tests.support.redis_servers import RedisServer

TEN = [[key, f"v{key}"] for key in range(1, 11)]


def with_ten(gateway):
    connect(gateway.start()).call("fill", ["items", 1, 10])
    return gateway


def is_waiting(found):
    return found["error"] is not None and not found["in_step"]


@pytest.mark.parametrize("kind", ["redis", "postgres"])
def test_a_sick_target_fails_no_write_and_gets_what_it_missed(between, behind_breaker, kind):
    target, line = behind_breaker(kind)
    gateway = between("memory", target, *workloads.LISTENERS, init=workloads.WITH_ACCOUNTS)
    line.cut()
    with workloads.Traffic(route(gateway, to="new").start(), workloads.EVERYTHING) as traffic:
        await_status(gateway, is_waiting, phase="copying")
        traffic.flow()
        line.mend()
        await_status(gateway, phase="verified")

        line.freeze()
        traffic.flow(50)
        connect(gateway).eval("box.schema.space.create('new'):create_index('primary')")
        line.cut()
        ask(gateway, until="switched")
        traffic.flow(50)
        await_status(gateway, is_waiting, phase="verified")
        line.mend()
        assert await_status(gateway, phase="switched")["mismatches"] == 0
    assert traffic.errors() == []
    traffic.audit(gateway)


def test_a_target_that_is_slow_in_the_pause_lets_the_writers_go_on(between, behind_breaker):
    target, line = behind_breaker("redis", timeout="10m", lease="10m")
    gateway = between("memory", target).start()
    drive_to(gateway, "verified")
    with workloads.Traffic(gateway, [workloads.TarantoolCounters]) as traffic:
        line.delay_s = 0.15
        traffic.flow()
        ask(gateway, until="switched")
        until(lambda: "will try the switch again" in gateway.log())
        line.delay_s = 0
        await_status(gateway, phase="switched")
    assert traffic.errors() == []
    traffic.audit(gateway)


def test_a_target_that_comes_back_empty_is_filled_again(between):
    with RedisServer(free_port) as server:
        target = server.store()
        gateway = with_ten(between("memory", target))
        drive_to(gateway, "verified")
        server("FLUSHALL")
        connect(gateway).delete("items", 10)
        drive_to(gateway, "switched")
        assert rows(gateway) == TEN[:9]
        finish(gateway)
        gateway.stop()
        newcomer = route(between(None, target), "new").start()
        assert rows(newcomer) == TEN[:9]
        newcomer.stop()


def test_a_dead_source_holds_up_a_rollback_but_not_done(between, behind_breaker):
    source, line = behind_breaker("redis")
    gateway = with_ten(between(source, "log"))
    drive_to(gateway, "switched")
    line.cut()
    connect(gateway).delete("items", 10)
    ask(gateway)
    await_status(gateway, is_waiting, phase="switched")
    assert rows(gateway.crash_and_restart()) == TEN[:9]

    ask(gateway, until="done")
    await_status(gateway, phase="done")
    del gateway.config["stores"]["old"]
    ask(gateway, "new")
    await_none(gateway)
    assert rows(gateway.crash_and_restart()) == TEN[:9]


def test_more_writes_than_can_be_noted_are_found_by_comparing(between, behind_breaker):
    target, line = behind_breaker("redis", timeout="10m", lease="10m")
    gateway = with_ten(between("memory", target))
    client = connect(gateway)
    client.eval("box.schema.space.create('long'):create_index('primary', {parts = {1, 'string'}})")
    drive_to(gateway, "verified")
    line.freeze()
    client.replace("items", [1, "holds the follower up"])
    until(lambda: status(gateway)["lag"] > 0)
    # 75 MB of keys, and the last write is not among those that fit.
    client.eval("for n = 1, 2500 do box.space.long:replace{string.rep('k', 30000), n} end")
    client.delete("items", 10)
    line.mend()
    assert drive_to(gateway, "switched")["mismatches"] == 0
    assert len(rows(gateway)) == 9 and rows(gateway, "long")[0][1] == 2500


@pytest.mark.parametrize("kind", ["redis", "postgres"])
def test_a_target_with_other_data_is_refused_and_left_whole(between, behind_breaker, kind):
    target, line = behind_breaker(kind)
    owner = with_ten(between(target, None))
    owner.stop()
    gateway = between("memory", None).start()
    gateway.config["stores"]["new"] = target
    assert "already holds other data, in " in refusal(gateway, to="new")
    gateway.stop()
    assert "already holds other data" in gateway.start_refused()

    line.cut()
    route(gateway, until="done").start()
    line.mend()
    await_status(gateway, lambda found: "other data" in (found["error"] or ""), phase="copying")
    connect(gateway).eval("box.space.items:drop() box.schema.space.create('items')")
    call_off(gateway)
    gateway.stop()
    assert rows(owner.start()) == TEN


@pytest.mark.parametrize("sharing", ["exclusive", "shared"])
def test_a_second_gateway_is_refused(between, section, sharing):
    source, target = section("redis", sharing=sharing), section("postgres", sharing=sharing)
    gateway = between(source, target)
    connect(gateway.start()).eval("for k = 1, 10 do box.space.items:insert{k, 'v' .. k} end")
    running = between(source, None)
    running.start() if sharing == "shared" else running.stand_by()

    drive_to(gateway, "switched")
    until(lambda: "another gateway is running a migration" in running.log())
    until(lambda: not running.is_ready())
    for section in (source, target):
        assert "another gateway is running a migration" in between(section, None).start_refused()

    finish(gateway)
    gateway.stop()
    until(lambda: "restart this one" in running.log())
    assert not running.is_ready()
    assert rows(route(between(None, target), "new").start()) == TEN
    if sharing == "shared":
        running.stop()
        running.spawn()
        until(lambda: "away from it" in running.log())
        assert not running.is_ready()


def test_a_lost_gateways_store_can_be_released(between, section):
    source = section("redis", lease="200ms")
    lost = with_ten(between(source, "memory"))
    drive_to(lost, "verified")
    lost.kill()
    successor = between(source, None)
    assert "kvgate migrate release" in successor.start_refused()

    release = ["migrate", "release", successor.config_path, "old"]
    assert "add --yes" in kvgate(*release).stderr
    assert "another gateway" in successor.start_refused()
    assert kvgate(*release, "--yes").returncode == 0
    assert rows(successor.start()) == TEN
    assert "no other gateway's migration" in kvgate(*release, "--yes").stderr


def test_after_done_the_source_is_left_alone_and_whole(between, behind_breaker, redis):
    source, line = behind_breaker("redis", lease="200ms")
    gateway = with_ten(between(source, "log"))
    drive_to(gateway, "switched")
    connect(gateway).delete("items", 10)
    drive_to(gateway, "done")
    # It is free once the lease has been given up, which is the last that the gateway says to it.
    reader = between(source | {"address": redis.address, "lease": "1m"}, None).start()

    sent = line.bytes_to_server
    connect(gateway).delete("items", 9)
    ask(gateway.crash_and_restart(), "new")
    await_none(gateway)
    ask(gateway, "new")
    assert rows(gateway.crash_and_restart()) == TEN[:8]
    gateway.stop()
    assert line.bytes_to_server == sent
    assert rows(reader) == TEN[:9] and "was migrated away" in reader.log()


def test_old_copies_stay_until_they_are_erased(between, section, redis):
    source = section("redis")
    gateway = between(source, "log")
    gateway.config["routes"].insert(0, {"match": "tarantool/stays", "store": "old"})
    connect(with_ten(gateway)).eval("box.schema.space.create('stays'):create_index('primary')")
    connect(gateway).insert("stays", [1, "kept"])
    finish(gateway)
    erase = ["migrate", "erase", "old", "--config", gateway.crash_and_restart().config_path]
    assert "add --yes" in kvgate(*erase).stdout
    assert stored_records(redis, source, "v10")

    assert "Erased" in kvgate(*erase, "--yes").stdout
    until(lambda: not stored_records(redis, source, "v10"))
    assert "no finished migration" in kvgate(*erase, "--yes").stderr
    assert rows(gateway.crash_and_restart()) == TEN and rows(gateway, "stays") == [[1, "kept"]]


def test_a_local_source_keeps_its_copy_until_that_is_erased(between):
    gateway = between({"type": "memory", "max_memory": "1500KB"}, "log")
    gateway.config["routes"].insert(0, {"match": "tarantool/stays", "store": "old"})
    client = connect(gateway.start())
    client.eval("box.schema.space.create('stays'):create_index('primary')")
    client.insert("items", [1, "x" * 1_000_000])
    finish(gateway)

    def has_room():
        write = "return (pcall(box.space.stays.replace, box.space.stays, {1, ('x'):rep(1e6)}))"
        return connect(gateway).eval(write).data[0]

    gateway.crash_and_restart()
    assert not has_room()
    assert (
        kvgate("migrate", "erase", "old", "--yes", "--config", gateway.config_path).returncode == 0
    )
    until(has_room)
    assert len(rows(gateway)) == 1


@pytest.mark.parametrize("phase", ["verified", "switched"])
def test_a_follower_that_loses_its_last_writes_gets_them_again(between, phase):
    """The lease is long, so the store's head and epoch come back as they were."""
    with RedisServer(free_port, appendonly="no") as server:
        far = server.store(durability="none", lease="10m")
        gateway = with_ten(between(*(("log", far) if phase == "verified" else (far, "log"))))
        drive_to(gateway, phase)
        server("SAVE")
        connect(gateway).eval("box.space.items:delete(1) box.space.items:insert{11, 'v11'}")
        until(lambda: stored_records(server, far, "v11"))
        server.kill()
        server.start()
        drive_to(gateway, "switched" if phase == "verified" else "verified")
        assert rows(gateway) == [*TEN[1:], [11, "v11"]]
        gateway.stop()


def test_a_leader_that_loses_its_last_writes_is_reported(between):
    with RedisServer(free_port, appendonly="no") as server:
        gateway = with_ten(between(server.store(durability="none", lease="10m"), "log"))
        drive_to(gateway, "verified")
        server("SAVE")
        connect(gateway).replace("items", [1, "lost"])
        await_status(gateway, in_step=True)
        server.kill()
        server.start()
        await_status(gateway, mismatches=1, in_step=True)
        assert "has lost the last writes" in gateway.log()
        gateway.stop()


def test_a_full_follower_recovers_once_the_records_would_fit(between):
    gateway = between({"type": "memory", "max_memory": "3MB"}, "log").start()
    client = connect(gateway)
    client.call("fill", ["items", 101, 120, "x" * 100_000])
    drive_to(gateway, "switched")
    client.call("fill", ["items", 1, 20, "y" * 100_000])
    await_status(gateway, lambda found: "'old' has no room" in (found["error"] or ""))
    client.eval("for key = 101, 120 do box.space.items:delete(key) end")
    call_off(gateway)
    assert [key for key, _ in rows(gateway)] == list(range(1, 21))


@pytest.mark.parametrize(
    ("phase", "lost", "kept"), [("switched", "new", "old"), ("verified", "old", "new")]
)
@pytest.mark.parametrize("other", ["log", "postgres"])
def test_the_other_side_serves_once_a_lost_store_is_abandoned(
    between, section, other, phase, lost, kept
):
    with RedisServer(free_port) as server:
        gateway = with_ten(between(**{lost: server.store(), kept: section(other)}))
        drive_to(gateway, phase)
        gateway.stop()
        server("FLUSHALL")
        assert "kvgate migrate abandon" in gateway.start_refused()
        assert "migrate abandon" in kvgate("forget", gateway.config_path, "*", "--yes").stderr
        abandon = ["migrate", "abandon", gateway.config_path]
        assert "no migration depends" in kvgate(*abandon, kept, "--yes").stderr
        assert "add --yes" in kvgate(*abandon, lost).stderr
        assert kvgate(*abandon, lost, "--yes").stdout.startswith("The migration has ended")
    del gateway.config["stores"][lost]
    assert rows(route(gateway, kept).start()) == TEN
    assert rows(gateway.crash_and_restart()) == TEN


@pytest.mark.parametrize("old", ["log", "redis"])
def test_a_copy_of_the_folder_from_before_the_switch_is_refused(between, old):
    gateway = with_ten(between(old, "postgres"))
    drive_to(gateway, "verified")
    gateway.stop()
    data = gateway.folder / "data"
    shutil.copytree(data, data.with_name("copy"))
    drive_to(gateway.start(), "done")
    gateway.stop()
    shutil.rmtree(data)
    data.with_name("copy").rename(data)
    assert "a migration has switched since this data_dir" in gateway.start_refused()


def test_a_target_that_cannot_be_cleaned_up_is_a_problem_until_it_is_abandoned(between):
    gateway = with_ten(between("log", "redis"))
    drive_to(gateway, "verified")
    gateway.stop()
    del gateway.config["stores"]["new"]
    await_none(route(gateway).start())
    overview = ["status", "--config", gateway.config_path]
    until(lambda: "'new' keeps its copy" in kvgate(*overview).stdout)
    gateway.stop()
    assert kvgate("migrate", "abandon", gateway.config_path, "new", "--yes").returncode == 0
    assert rows(gateway.start()) == TEN and "keeps its copy" not in kvgate(*overview).stdout


def test_the_counts_need_no_target(between, behind_breaker):
    target, line = behind_breaker("redis")
    gateway = with_ten(between("log", target))
    line.cut()
    ask(gateway, to="new")
    await_status(gateway, lambda found: found["records"] >= 10 and found["lag"] > 0, copied=0)
