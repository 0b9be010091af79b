"""A live application moves off a Riak, back, and off again, with crashes on the way."""

import http.client
import itertools
import json
import os
import threading
import time

from tests.backends.riak.support import QUIET
from tests.gateway.migration.support import ask, await_status
from tests.protocols.riak.client import Client, PbClient, RefusedError

# Each round of verification has to read all that the clerks have written so far.
REST_S = 0.25 if "KVGATE_RIAK" in os.environ else 0.02


class FailedError(Exception):
    pass


FAILURES = (OSError, http.client.HTTPException, RefusedError, FailedError)


def page_of(order):
    return f"ledger{int(order.split('-')[1]) // 8}"


class Clerk(threading.Thread):
    """Takes orders. Each is stored, entered in a ledger that all clerks share, queued in a set,
    counted, and in time cancelled. A step that fails is done again, but for counting: that would
    count twice, so the clerk starts a new tally."""

    def __init__(self, site, number, stopping):
        super().__init__()
        self.site, self.number, self.stopping = site, number, stopping
        self.orders, self.cancelled = [], []
        self.tallies = [0]
        self.failures = []
        self.crash = None
        self.web = self.pb = None

    def attempt(self, step, *arguments):
        try:
            self.web = self.web or Client(self.site.gateway)
            self.pb = self.pb or PbClient(self.site.gateway)
            step(*arguments)
        except FAILURES as failure:
            self.failures.append(repr(failure))
            self.hang_up()
            time.sleep(0.02)
            return False
        return True

    def insist(self, step, *arguments):
        deadline = time.monotonic() + 120
        while not self.attempt(step, *arguments):
            assert time.monotonic() < deadline, self.failures[-1]

    def hang_up(self):
        for client in filter(None, (self.web, self.pb)):
            client.close()
        self.web = self.pb = None

    def update(self, datatype, key, change):
        reply = self.web.post_json(f"{self.site.path(datatype)}/datatypes/{key}", change)
        if reply.status != 204:
            raise FailedError(reply.text)

    def store(self, order):
        content = {"value": order, "indexes": [{"key": "clerk_int", "value": str(self.number)}]}
        self.pb.put(self.site.name, order, content)

    def enter(self, order):
        where = {"bucket": self.site.name, "key": page_of(order), "type": "siblings"}
        found = self.pb.ask("Get", **where)
        entries = {order}.union(*(json.loads(each["value"]) for each in found.get("content", [])))
        seen = {"vclock": found["vclock"]} if found else {}
        self.pb.ask("Put", **where, **seen, content={"value": json.dumps(sorted(entries))})

    def count(self):
        key = f"{self.number}-{len(self.tallies) - 1}"
        self.update("maps", key, {"update": {"orders_counter": 1, "items_counter": 3}})

    def cancel(self, order):
        """A context from the other side of a rollback may remove nothing, so it looks again."""
        self.pb.ask("Del", bucket=self.site.name, key=order)
        while True:
            reply = self.web.get(f"{self.site.path('sets')}/datatypes/queue")
            if reply.status != 200:
                raise FailedError(reply.text)
            if order not in reply.json()["value"]:
                return
            self.update("sets", "queue", {"remove": order, "context": reply.json()["context"]})

    def take(self, order):
        self.insist(self.store, order)
        self.insist(self.enter, order)
        self.insist(self.update, "sets", "queue", {"add": order})
        if self.attempt(self.count):
            self.tallies[-1] += 1
        else:
            self.tallies.append(0)
        self.orders.append(order)
        if len(self.orders) % 3 == 0:
            self.cancelled.append(self.orders[len(self.orders) // 3])
            self.insist(self.cancel, self.cancelled[-1])

    def run(self):
        try:
            for serial in itertools.count():
                if self.stopping.wait(REST_S):
                    break
                self.take(f"{self.number}-{serial}")
        except BaseException as crash:
            self.crash = crash
        self.hang_up()


def check_books(site, clerks, pb, old_keys):
    name = site.name
    orders = {order for clerk in clerks for order in clerk.orders}
    standing = orders - {order for clerk in clerks for order in clerk.cancelled}
    assert {order for order in orders if pb.values(name, order) == [order]} == standing
    assert all(pb.values(name, key) == ["old"] for key in old_keys)
    pages = set(map(page_of, orders))
    ledger = [sibling for page in pages for sibling in pb.values(name, page, type="siblings")]
    assert set().union(*map(json.loads, ledger)) == orders
    queue = pb.ask("DtFetch", bucket=name, key="queue", type="sets")["value"]["set_value"]
    assert set(queue) == standing
    for clerk in clerks:
        for number, counted in enumerate(clerk.tallies):
            found = pb.ask("DtFetch", bucket=name, key=f"{clerk.number}-{number}", type="maps")
            fields = found.get("value", {}).get("map_value", [])
            totals = {each["field"]["name"]: each["counter_value"] for each in fields}
            # A tally was left when one step's outcome was unknown.
            possible = [counted] if number == len(clerk.tallies) - 1 else [counted, counted + 1]
            assert totals.get("orders", 0) in possible
            assert totals.get("items", 0) == 3 * totals.get("orders", 0)
    return standing


def test_off_back_and_off_again(site):
    gateway, stopping = site.gateway, threading.Event()
    old_keys = [f"old{number}" for number in range(300)]
    site.direct().put_many(site.name, {key: {"value": "old"} for key in old_keys})
    clerks = [Clerk(site, number, stopping) for number in range(3)]

    def work():
        before = [len(clerk.orders) for clerk in clerks]
        deadline = time.monotonic() + 60
        while any(len(clerk.orders) <= had + 3 for clerk, had in zip(clerks, before, strict=True)):
            assert time.monotonic() < deadline, [(c.crash, c.failures[-1:]) for c in clerks]
            time.sleep(0.01)

    def reach(phase):
        ask(gateway, until=phase, **QUIET)
        await_status(gateway, phase=phase)
        work()

    for clerk in clerks:
        clerk.start()
    try:
        work()
        for phase in ("switched", "verified"):
            reach(phase)
        assert [clerk.failures for clerk in clerks] == [[], [], []]

        gateway.crash_and_restart()
        site.riak.crash_and_restart()
        ask(gateway, until="switched", **QUIET)
        gateway.crash_and_restart()
        reach("switched")
        site.riak.crash_and_restart()
        work()
        gateway.crash_and_restart()
        reach("verified")
        reach("switched")
        gateway.crash_and_restart()
        work()
    finally:
        stopping.set()
        for clerk in clerks:
            clerk.join()
    assert [clerk.crash for clerk in clerks] == [None] * 3

    site.drive_to("switched")
    check_books(site, clerks, site.direct(), old_keys)
    site.drive_to("done")
    standing = check_books(site, clerks, site.pb(), old_keys)
    assert (
        set(site.http().get(f"/buckets/{site.name}/index/clerk_int/0/9").json()["keys"]) == standing
    )
