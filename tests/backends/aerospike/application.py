"""An application that never stops, and knows exactly what the database should hold.

Each write carries its clerk's serial number, so one that was in doubt can be sent again."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import aerospike
from aerospike import exception as errors
from aerospike import predicates
from aerospike_helpers import expressions as exp
from aerospike_helpers.batch import records as batch
from aerospike_helpers.operations import operations

from tests.protocols.aerospike.clients import PATIENT, connect, create_index, register
from tests.support.gateway import until

CLERKS = ("a", "b", "c")
HITS, BALANCE, LEDGER = (("test", "totals", name) for name in ("hits", "balance", "ledger"))
MODULE = """
function book(rec, clerk, serial, amount)
    if rec[clerk] < serial then
        rec[clerk] = serial
        rec.total = rec.total + amount
        aerospike:update(rec)
    end
end
"""
PASSING = (errors.ClientError, errors.TimeoutError, errors.ClusterError, errors.QueryError)


def install(server):
    register(server, "books", MODULE)
    create_index(server, "by_clerk", "set=tickets;bin=clerk;type=string")
    with connect(server) as client:
        for key in (HITS, BALANCE, LEDGER):
            client.put(key, {"total": 0} | dict.fromkeys(CLERKS, 0))


class Clerk:
    def __init__(self, client, name):
        self.client, self.name = client, name
        self.serial, self.failures, self.tickets, self.doubtful = 0, 0, set(), set()

    def persist(self, call, *arguments):
        deadline = time.monotonic() + 120
        while True:
            try:
                return call(*arguments)
            except PASSING:
                assert time.monotonic() < deadline
                self.failures += 1
                self.doubtful.add(self.serial)
                time.sleep(0.02)

    def hit(self):
        is_new = exp.LT(exp.IntBin(self.name), self.serial).compile()
        steps = [operations.increment("total", 1), operations.write(self.name, self.serial)]
        try:
            self.client.operate(HITS, steps, policy={**PATIENT, "expressions": is_new})
        except errors.FilteredOut:
            assert self.serial in self.doubtful

    def deposit(self):
        while (found := self.client.get(BALANCE))[2][self.name] < self.serial:
            bins = {"total": found[2]["total"] + 2, self.name: self.serial}
            policy = {**PATIENT, "gen": aerospike.POLICY_GEN_EQ}
            try:
                return self.client.put(BALANCE, bins, {"gen": found[1]["gen"]}, policy)
            except errors.RecordGenerationError:
                continue
        assert self.serial in self.doubtful

    def ticket(self, serial):
        return ("test", "tickets", f"{self.name}{serial}")

    def issue(self, returned):
        steps = [operations.write("clerk", self.name), operations.write("serial", self.serial)]
        rows = [batch.Write(self.ticket(self.serial), steps, policy={"ttl": 7200})]
        rows += [batch.Remove(self.ticket(serial)) for serial in returned]
        done = self.client.batch_write(batch.BatchRecords(rows))
        if done.result not in (0, -16) or any(row.result not in (0, 2) for row in rows):
            raise errors.ClientError(-1, "a row has failed")

    def audit(self):
        query = self.client.query("test", "tickets").where(predicates.equals("clerk", self.name))
        assert sorted(bins["serial"] for *_, bins in query.results(PATIENT)) == sorted(self.tickets)

    def work(self):
        self.serial += 1
        self.persist(self.hit)
        self.persist(self.deposit)
        self.persist(self.client.apply, LEDGER, "books", "book", [self.name, self.serial, 3])
        # A write that was in doubt might yet arrive, after the delete.
        returned = set(sorted(self.tickets - self.doubtful)[:-20])
        self.persist(self.issue, returned)
        self.tickets = (self.tickets | {self.serial}) - returned
        if self.serial % 10 == 0:
            self.persist(self.audit)


class Application(ExitStack):
    def __init__(self, gateway):
        super().__init__()
        client = self.enter_context(connect(gateway, max_error_rate=0, tend_interval=250))
        self.clerks = [Clerk(client, name) for name in CLERKS]
        self.stopping = threading.Event()
        pool = self.enter_context(ThreadPoolExecutor(len(CLERKS)))
        self.callback(self.stopping.set)
        self.runs = [pool.submit(self.run, clerk) for clerk in self.clerks]

    def run(self, clerk):
        while not self.stopping.wait(0.005):
            clerk.work()

    def await_progress(self):
        """Until every clerk has made an audit since now."""
        goals = [clerk.serial + 12 for clerk in self.clerks]

        def is_there():
            for run in self.runs:
                assert not run.done(), run.result()
            return all(clerk.serial >= goal for clerk, goal in zip(self.clerks, goals, strict=True))

        until(is_there)

    def failures(self):
        return sum(clerk.failures for clerk in self.clerks)

    def stop(self):
        self.stopping.set()
        for run in self.runs:
            run.result()

    def check(self, server):
        serials = {clerk.name: clerk.serial for clerk in self.clerks}
        with connect(server) as client:
            for key, amount in ((HITS, 1), (BALANCE, 2), (LEDGER, 3)):
                assert client.get(key)[2] == {"total": amount * sum(serials.values()), **serials}
            tickets = client.query("test", "tickets").results(PATIENT)
        assert sorted((bins["clerk"], bins["serial"]) for *_, bins in tickets) == sorted(
            (clerk.name, serial) for clerk in self.clerks for serial in clerk.tickets
        )
        assert all(6000 < meta["ttl"] <= 7205 for _, meta, _ in tickets)
