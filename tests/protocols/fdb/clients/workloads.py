"""Three workloads whose invariants only strict serializability keeps, run through failures.

Their keys are spread over the subspaces "a" and "b" and the rest of the database.
"""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import fdb

from tests.protocols.fdb.clients.tools import ask_for, counter
from tests.support.breaker import Breaker
from tests.support.gateway import until

NODES, OPENING_BALANCE = 12, 100


def key(workload, number):
    return fdb.tuple.pack(("abc"[number % 3], workload, number))


def read(tr, workload, number):
    return int.from_bytes(tr[key(workload, number)].value, "little", signed=True)


def write(tr, workload, number, value):
    tr[key(workload, number)] = counter(value)


def transact(db, body, *arguments):
    return fdb.transactional(lambda tr: body(tr, *arguments))(db)


def set_up(tr):
    for number in range(NODES):
        write(tr, "cycle", number, (number + 1) % NODES)
        write(tr, "bank", number, OPENING_BALANCE)


def audit(tr):
    node, visited = 0, set()
    while node not in visited:
        visited.add(node)
        node = read(tr, "cycle", node)
    assert (node, len(visited)) == (0, NODES)
    # By one range read, which spans the subspaces.
    rows = [(fdb.tuple.unpack(k), v) for k, v in tr[b"":b"\xff"]]
    balances = [int.from_bytes(v, "little", signed=True) for k, v in rows if k[1] == "bank"]
    assert min(balances) >= 0 and sum(balances) == NODES * OPENING_BALANCE


def swap_neighbours(tr, first):
    second = read(tr, "cycle", first)
    third = read(tr, "cycle", second)
    fourth = read(tr, "cycle", third)
    for node, follower in [(first, third), (third, second), (second, fourth)]:
        write(tr, "cycle", node, follower)


def pay(tr, payer, payee, amount):
    if read(tr, "bank", payer) >= amount:
        tr.add(key("bank", payer), counter(-amount))
        tr.add(key("bank", payee), counter(amount))


def count_once(tr, number):
    """Error 1021 makes it run again, which must then see whether the first try happened."""
    if not tr[key("sideband", number)].present():
        write(tr, "sideband", number, number)
        tr.add(key("count", 0), counter(1))


class Run:
    def __init__(self, cut_off, direct):
        self.cut_off, self.direct = cut_off, direct
        self.stopping, self.acknowledged = threading.Event(), 0

    def cycle(self, chance):
        transact(self.cut_off, swap_neighbours, chance.randrange(NODES))

    def bank(self, chance):
        transact(self.cut_off, pay, *chance.sample(range(NODES), 2), chance.randrange(80))

    def auditor(self, _):
        transact(self.direct, audit)

    def sideband(self, _):
        """What one connection has been told is committed, another must see."""
        transact(self.cut_off, count_once, self.acknowledged)
        assert transact(self.direct, read, "sideband", self.acknowledged) == self.acknowledged
        self.acknowledged += 1

    def repeat(self, step, seed, done):
        chance = random.Random(seed)
        while not self.stopping.is_set():
            step(chance)
            done[seed] += 1


def survive(db, folder, port, failures):
    """A failure is "cut", or what to do to the gateway."""
    transact(db, set_up)
    with Breaker(port) as line, ThreadPoolExecutor(6) as pool:
        with open(f"{folder}/cut.cluster", "w") as file:
            file.write(f"kvgate:x@{line.address}")
        run = Run(fdb.open(file.name), db)
        steps = [run.cycle, run.cycle, run.bank, run.bank, run.sideband, run.auditor]
        done = [0] * len(steps)
        workers = [pool.submit(run.repeat, step, seed, done) for seed, step in enumerate(steps)]

        def let_all_work():
            goals = [count + 3 for count in done]
            until(lambda: any(w.done() for w in workers) or all(map(int.__ge__, done, goals)))

        try:
            for failure in failures:
                let_all_work()
                if failure == "cut":
                    line.cut()
                    line.mend()
                else:
                    ask_for(failure)
            let_all_work()
        finally:
            run.stopping.set()
        for worker in workers:
            worker.result()
    transact(db, audit)
    assert transact(db, read, "count", 0) == run.acknowledged
    for number in range(run.acknowledged):
        assert transact(db, read, "sideband", number) == number
