"""A live application leaves a real Tarantool, goes back and leaves again, and no count is off."""

import collections
import itertools
import random
import threading
import time
from pathlib import Path

import pytest
import tarantool

from tests.backends.tarantool.support import APP, ask, connect, drive_to, run
from tests.gateway.migration import support as migration
from tests.support.gateway import until

SHOP = (Path(__file__).parent / "shop.lua").read_text()
OUTCOME_UNKNOWN, OUT_OF_SERVICE = 78, 116
DUMP = """
local all = {}
for _, name in ipairs{'accounts', 'tasks', 'orders', 'paid', 'counts'} do
    all[name] = box.space[name]:select()
end
return all
"""


class Shoppers:
    """Threads that order, pay, count and swap names. A request that is lost is sent again."""

    def __init__(self, gateway):
        self.gateway, self.stopping = gateway, threading.Event()
        self.orders, self.task_ids, self.steps = {}, {}, collections.Counter()
        self.counted = self.maybe_counted = 0
        self.lost, self.faults = [], []
        work = [self.order, self.order, self.pay, self.pay, self.count, self.swap, self.read]
        self.threads = [
            threading.Thread(target=self.keep_on, args=(step, random.Random(at)))
            for at, step in enumerate(work)
        ]
        self.names = itertools.count()
        self.unanswered = threading.local()

    def keep_on(self, step, chance):
        while not self.stopping.is_set() or getattr(self.unanswered, "order", None):
            try:
                with connect(self.gateway, **APP) as client:
                    while not self.stopping.is_set() or getattr(self.unanswered, "order", None):
                        step(client, chance)
                        self.steps[step.__name__] += 1
                        time.sleep(0.002)
            except tarantool.DatabaseError as error:
                is_lost = isinstance(error, tarantool.NetworkError) or error.code in (
                    OUTCOME_UNKNOWN,
                    OUT_OF_SERVICE,
                )
                (self.lost if is_lost else self.faults).append(error)
                if not is_lost:
                    return
                time.sleep(0.02)

    def order(self, client, chance):
        fresh = f"order {next(self.names)}", chance.randint(1, 20)
        name, account = self.unanswered.order = getattr(self.unanswered, "order", None) or fresh
        [self.task_ids[name]] = client.call("order", name, account).data
        self.orders[name], self.unanswered.order = account, None

    def pay(self, client, _):
        for task in client.call("take", 0.1).data:
            client.call("pay", task)

    def count(self, client, _):
        self.maybe_counted += 1
        client.upsert("counts", ["clicks", 1], [("+", 1, 1)])
        self.counted += 1

    def swap(self, client, chance):
        client.call("swap_names", *chance.sample(range(1, 21), 2))

    def read(self, client, chance):
        assert len(client.select("accounts", f"account {chance.randint(1, 20)}", index="name")) == 1

    def await_work(self):
        before = self.steps.copy()
        until(
            lambda: (
                self.faults
                or all(
                    self.steps[name] > before[name] + 5
                    for name in ("order", "pay", "count", "swap", "read")
                )
            )
        )
        assert self.faults == []

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        for thread in self.threads:
            thread.join(60)


def side(gateway):
    with connect(gateway, **APP) as client:
        return client.call("side").data[0]


def check_counts(gateway, shoppers):
    with connect(gateway, **APP) as client:
        while client.select("tasks", limit=1).data:
            shoppers.pay(client, None)
    [held] = run(gateway, DUMP)
    assert dict(held["orders"]) == shoppers.task_ids
    assert len(set(shoppers.task_ids.values())) == len(shoppers.orders)
    assert sorted(name for [name] in held["paid"]) == sorted(shoppers.orders)
    balances = {account: balance for account, _, balance in held["accounts"] if balance}
    assert balances == collections.Counter(shoppers.orders.values())
    assert sorted(name for _, name, _ in held["accounts"]) == sorted(
        f"account {account}" for account in range(1, 21)
    )
    counts = dict(held["counts"])
    assert counts["once"] == 1
    assert shoppers.counted <= counts["clicks"] <= shoppers.maybe_counted
    return {name: sorted(rows) for name, rows in held.items()}


def test_off_back_and_off_again_with_crashes(real, before):
    server = real(SHOP)
    gateway = before(server, SHOP, new={"type": "log"}).start()
    with Shoppers(gateway) as shoppers:
        shoppers.await_work()
        ask(gateway, "verified", rate="200 records/s")
        migration.await_status(gateway, lambda status: status["copied"] > 0)
        gateway.crash_and_restart()
        drive_to(gateway, "verified")
        server.kill()
        server.start()
        shoppers.await_work()
        for phase, where in (
            ("switched", "kvgate"),
            ("verified", "tarantool"),
            ("switched", "kvgate"),
        ):
            # The first try is cut short, wherever it has got to.
            ask(gateway, phase)
            gateway.crash_and_restart()
            migration.await_status(gateway, phase=phase, error=None)
            assert side(gateway) == where
            shoppers.await_work()
            gateway.crash_and_restart()
            shoppers.await_work()
    held = check_counts(gateway, shoppers)
    assert migration.status(gateway)["mismatches"] == 0
    until(lambda: {name: sorted(rows) for name, rows in server.eval(DUMP)[0].items()} == held)
    migration.finish(gateway)
    server.kill()
    assert check_counts(gateway.crash_and_restart(), shoppers) == held


@pytest.mark.parametrize("target", ["memory", "redis"])
def test_no_client_sees_an_error_or_loses_its_connection(real, before, remote_stores, target):
    server = real(SHOP)
    new = remote_stores(target)["main"] if target == "redis" else None
    gateway = before(server, SHOP, new=new).start()
    with Shoppers(gateway) as shoppers:
        for phase, where in ("switched", "kvgate"), ("verified", "tarantool"), ("done", "kvgate"):
            shoppers.await_work()
            drive_to(gateway, phase)
            assert side(gateway) == where
        shoppers.await_work()
    assert shoppers.lost == []
    assert shoppers.counted == shoppers.maybe_counted
    check_counts(gateway, shoppers)
