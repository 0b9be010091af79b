"""Clients of each protocol that write for as long as they are left to, and model what they wrote.

Each owns its keys. A step that fails may or may not have happened, so its client then reads until
it gets an answer, which must be the state before the step or the one after it.
"""

import json
import random
import threading
import time
from contextlib import closing

import aerospike
from tarantool.const import ITERATOR_LT

from tests.gateway.migration import fdb_client
from tests.gateway.migration.support import INIT, connect
from tests.protocols.aerospike.clients import connect as connect_aerospike
from tests.protocols.fdb import launch
from tests.protocols.riak.client import Client
from tests.support.gateway import START_TIMEOUT_S

KEYS = 40

SCHEMA = """
box.once('accounts', function()
    local accounts = box.schema.space.create('accounts')
    accounts:create_index('primary')
    accounts:create_index('by_badge', {parts = {3, 'unsigned'}, unique = %s})
    for id = 0, 39 do accounts:insert{id, 100, id} end
end)
function trade(a, b, amount)
    box.atomic(function()
        local accounts = box.space.accounts
        local first, second = accounts:delete(a), accounts:get(b)
        accounts:replace{b, second[2] + amount, first[3]}
        accounts:replace{a, first[2] - amount, second[3]}
    end)
end
"""
WITH_ACCOUNTS = INIT + SCHEMA % "true"
WITH_PLAIN_ACCOUNTS = INIT + SCHEMA % "false"


class Refused(Exception):
    """The gateway said that it cannot answer just now."""


class Workload(threading.Thread):
    def __init__(self, gateway, seed):
        super().__init__(daemon=True)
        self.gateway, self.chance = gateway, random.Random(seed)
        self.model, self.steps, self.errors = self.initial(), 0, []
        self.stopping, self.failure, self.client = False, None, None

    def initial(self):
        return {}

    def attempt(self, action):
        """Returns whether it was answered, and the answer."""
        try:
            self.client = self.client or self.connect()
            return True, action()
        except AssertionError:
            raise
        except Exception as error:
            self.errors.append(error)
            self.disconnect()
            time.sleep(0.02)
            return False, None

    def disconnect(self):
        if self.client is not None:
            self.client.close()
        self.client = None

    def read_patiently(self):
        deadline = time.monotonic() + START_TIMEOUT_S
        while not (found := self.attempt(self.read))[0]:
            assert time.monotonic() < deadline, self.errors[-1]
        return found[1]

    def run(self):
        try:
            while not self.stopping:
                after = dict(self.model)
                if self.attempt(self.plan(after))[0]:
                    self.model, self.steps = after, self.steps + 1
                    time.sleep(0.001)
                else:
                    found = self.read_patiently()
                    assert found in (self.model, after)
                    self.model = found
        except BaseException as failure:
            self.failure = failure

    def stop(self):
        self.stopping = True
        self.join()
        if self.failure is not None:
            raise self.failure

    def audit(self, gateway):
        self.disconnect()
        self.gateway = gateway
        assert self.read_patiently() == self.model
        self.disconnect()


class Counters(Workload):
    """Increments and deletes."""

    def plan(self, after):
        key, amount = self.chance.randrange(KEYS), self.chance.randrange(1, 10)
        if key in after and self.chance.random() < 0.25:
            del after[key]
            return lambda: self.delete(key)
        after[key] = after.get(key, 0) + amount
        return lambda: self.add(key, amount)


class TarantoolCounters(Counters):
    def connect(self):
        client = connect(self.gateway)
        client.reconnect_max_attempts = 0
        return client

    def add(self, key, amount):
        self.client.upsert("items", [key, amount], [("+", 1, amount)])

    def delete(self, key):
        self.client.delete("items", key)

    def read(self):
        return dict(self.client.select("items", [KEYS], iterator=ITERATOR_LT).data)


class TarantoolTrades(Workload):
    """Transactions that move money, and swap two values of an index."""

    connect = TarantoolCounters.connect

    def initial(self):
        return {key: (100, key) for key in range(KEYS)}

    def plan(self, after):
        (a, b), amount = self.chance.sample(range(KEYS), 2), self.chance.randrange(10)
        after[a], after[b] = (
            (after[a][0] - amount, after[b][1]),
            (after[b][0] + amount, after[a][1]),
        )
        return lambda: self.client.call("trade", [a, b, amount])

    def read(self):
        by_badge = self.client.select("accounts", index="by_badge").data
        assert [badge for _, _, badge in by_badge] == list(range(KEYS))
        return {key: (money, badge) for key, money, badge in by_badge}


class RiakCounters(Counters):
    """Buckets appear as it goes."""

    def connect(self):
        return Client(self.gateway)

    def send(self, method, key, body=None):
        path = f"/types/counters/buckets/b{key % 8}/{'keys' if method == 'DELETE' else 'datatypes'}"
        reply = self.client.send(
            method, f"{path}/{key}", body, {"Content-Type": "application/json"}
        )
        if reply.status in (503, 507):
            raise Refused(reply.text)
        assert reply.status in (200, 204) or (method, reply.status) == ("GET", 404), reply
        return reply

    def add(self, key, amount):
        self.send("POST", key, json.dumps({"increment": amount}))

    def delete(self, key):
        self.send("DELETE", key)

    def read(self):
        replies = {key: self.send("GET", key) for key in range(KEYS)}
        return {key: reply.json()["value"] for key, reply in replies.items() if reply.status == 200}


class AerospikeCounters(Counters):
    """It models generations too."""

    def connect(self):
        return connect_aerospike(self.gateway).thing

    def plan(self, after):
        counts = {key: count for key, (count, _) in after.items()}
        before, action = dict(counts), super().plan(counts)
        for key in before.keys() - counts.keys():
            del after[key]
        for key, count in counts.items() - before.items():
            after[key] = (count, after.get(key, (0, 0))[1] + 1)
        return action

    def add(self, key, amount):
        self.client.increment(("test", "counts", key), "n", amount)

    def delete(self, key):
        self.client.remove(("test", "counts", key))

    def read(self):
        found = {}
        for key in range(KEYS):
            try:
                _, header, bins = self.client.get(("test", "counts", key))
                found[key] = (bins["n"], header["gen"])
            except aerospike.exception.RecordNotFound:
                pass
        return found


class FdbTransfers(threading.Thread):
    """The official binding, in a process of its own."""

    errors = ()

    def __init__(self, gateway, seed):
        super().__init__(daemon=True)
        self.seed, self.steps, self.said, self.failure = seed, 0, [], None
        self.process = launch.spawn(gateway, fdb_client.work, seed)

    def run(self):
        with closing(self.process.stdout) as lines:
            for line in lines:
                if line.strip().isdigit():
                    self.steps = int(line)
                else:
                    self.said.append(line)
        if self.process.wait() != 0:
            self.failure = AssertionError("".join(self.said))

    def stop(self):
        self.process.stdin.close()
        self.join()
        if self.failure is not None:
            raise self.failure

    def audit(self, gateway):
        launch.run(gateway, fdb_client.audit, self.seed, self.steps)


class Traffic:
    """Runs the workloads inside a `with`."""

    def __init__(self, gateway, kinds, seed=1):
        self.gateway = gateway
        self.workloads = [kind(gateway, seed) for kind in kinds]

    def __enter__(self):
        for workload in self.workloads:
            workload.start()
        return self

    def __exit__(self, failure, *_):
        for workload in self.workloads:
            if failure is None:
                workload.stop()
            elif isinstance(workload, FdbTransfers):
                workload.process.kill()
            workload.stopping = True

    def flow(self, steps=10):
        """Until each has had so many more writes acknowledged."""
        deadline = time.monotonic() + START_TIMEOUT_S
        for workload, goal in [(each, each.steps + steps) for each in self.workloads]:
            while workload.steps < goal:
                if workload.failure is not None:
                    raise workload.failure
                assert time.monotonic() < deadline, (workload.errors[-3:], self.gateway.log())
                time.sleep(0.002)

    def errors(self):
        return [error for workload in self.workloads for error in workload.errors]

    def audit(self, gateway):
        for workload in self.workloads:
            workload.audit(gateway)


WITHOUT_TRANSACTIONS = [TarantoolCounters, RiakCounters, AerospikeCounters]
EVERYTHING = [*WITHOUT_TRANSACTIONS, TarantoolTrades, FdbTransfers]
LISTENERS = ["tarantool", "riak_http", "aerospike", "fdb"]
