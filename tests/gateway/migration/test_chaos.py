"""Every pair of stores, under all four protocols, with a crash and an outage in every phase.

KVGATE_TEST_SEED picks the faults and the writes.
"""

import contextlib
import itertools
import os
import random
import time

import pytest
from tarantool.const import ITERATOR_GE

from tests.gateway.migration import workloads
from tests.gateway.migration.support import ask, await_none, await_status, connect, rows

SEED = int(os.environ.get("KVGATE_TEST_SEED", 1))
KINDS = ["memory", "log", "redis", "postgres"]
STILL_RECORDS = 600
COURSE = ["copying", "verified", "switched", None, "switched", "done"]


class Faults:
    def __init__(self, gateway, traffic, breakers, seed):
        self.gateway, self.traffic, self.breakers = gateway, traffic, breakers
        self.chance = random.Random(seed)

    def dither(self, most_s):
        time.sleep(self.chance.uniform(0, most_s))

    def crash(self):
        self.gateway.crash_and_restart()

    def outage(self):
        """Of a remote store, if there is one. A local one can only be full."""
        if not self.breakers:
            self.fill_a_store()
            return
        breaker = self.chance.choice(self.breakers)
        if self.chance.random() < 0.5:
            # So that commits are on their way when the line goes.
            breaker.freeze()
            self.dither(0.02)
        breaker.cut()
        self.dither(0.05)
        breaker.mend()

    def fill_a_store(self):
        section = self.gateway.config["stores"][self.chance.choice(["old", "new"])]
        section["max_memory"] = 1
        assert "refused" not in self.gateway.reload()
        self.dither(0.05)
        del section["max_memory"]
        assert "refused" not in self.gateway.reload()

    def go_through(self, course):
        for phase in course:
            ask(self.gateway, **{"until": phase, "rate": "5000/s"} if phase else {})
            # One fault comes on the way there, and the other once it has arrived.
            first, second = self.chance.sample([self.crash, self.outage], 2)
            self.dither(0.1)
            first()
            await_status(self.gateway, phase=phase) if phase else await_none(self.gateway)
            self.traffic.flow(5)
            second()
            self.traffic.flow(5)


def migrate_under_faults(gateway, kinds, breakers, seed):
    gateway.start()
    with contextlib.closing(connect(gateway)) as client:
        for key in range(1000, 1000 + STILL_RECORDS, 100):
            client.eval("for k = ..., ... + 99 do box.space.items:replace{k, k} end", [key])
    with workloads.Traffic(gateway, kinds, seed) as traffic:
        traffic.flow()
        Faults(gateway, traffic, breakers, seed).go_through(COURSE)
    assert await_status(gateway, phase="done")["mismatches"] == 0

    del gateway.config["stores"]["old"]
    ask(gateway, "new")
    traffic.audit(gateway.crash_and_restart())
    still = rows(gateway, key=1000, iterator=ITERATOR_GE)
    assert still == [[key, key] for key in range(1000, 1000 + STILL_RECORDS)]
    return traffic


@pytest.mark.parametrize(("old", "new"), list(itertools.product(KINDS, KINDS)))
def test_every_pair_ends_equal_to_the_acknowledged_writes(between, behind_breaker, old, new):
    sides = [(kind, None) if kind in KINDS[:2] else behind_breaker(kind) for kind in (old, new)]
    sections, breakers = [side[0] for side in sides], [side[1] for side in sides if side[1]]
    options = {"init": workloads.WITH_ACCOUNTS}
    gateway = between(*sections, *workloads.LISTENERS, **options)
    traffic = migrate_under_faults(gateway, workloads.EVERYTHING, breakers, f"{SEED} {old} {new}")

    if new in KINDS[2:]:
        gateway.stop()
        newcomer = between(None, sections[1], *workloads.LISTENERS, **options)
        newcomer.config["routes"][0]["store"] = "new"
        traffic.audit(newcomer.start())


def test_a_ring_grows_by_one_member(between, behind_breaker):
    names = ["a", "b", "c"]
    members = {name: behind_breaker("postgres" if "b" in name else "redis") for name in names}
    gateway = between(
        {"type": "ring", "members": names[:2]},
        {"type": "ring", "members": names},
        *workloads.LISTENERS[:3],
        init=workloads.WITH_PLAIN_ACCOUNTS,
        **{name: section for name, (section, _) in members.items()},
    )
    breakers = [breaker for _, breaker in members.values()]
    migrate_under_faults(gateway, workloads.WITHOUT_TRANSACTIONS, breakers, SEED)
