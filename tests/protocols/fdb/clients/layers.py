"""The patterns that FoundationDB applications are built from, each under contention."""

import concurrent.futures
import random

import fdb

from tests.protocols.fdb.clients.tools import counter

THREADS = 6


def in_threads(work):
    with concurrent.futures.ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(work, range(THREADS)))


def check_directories_get_distinct_prefixes(db):
    def create(thread):
        paths = [("app", f"t{thread}", str(number)) for number in range(25)]
        return [fdb.directory.create_or_open(db, path).key() for path in paths]

    prefixes = sorted(sum(in_threads(create), []))
    assert not any(b.startswith(a) for a, b in zip(prefixes, prefixes[1:], strict=False))

    db[fdb.directory.open(db, ("app", "t0", "7"))["row"]] = b"kept"
    fdb.directory.move(db, ("app", "t0"), ("moved",))
    assert db[fdb.directory.open(db, ("moved", "7"))["row"]] == b"kept"
    assert fdb.directory.list(db, ("app",)) == [f"t{thread}" for thread in range(1, THREADS)]
    fdb.directory.remove(db, ("moved",))
    assert not any(row.value == b"kept" for row in db[:])


def check_a_queue_delivers_each_item_once_and_in_order(db):
    queue, count = fdb.Subspace(("queue",)), 40

    @fdb.transactional
    def push(tr, item):
        key = queue.pack_with_versionstamp((fdb.tuple.Versionstamp(),))
        tr.set_versionstamped_key(key, fdb.tuple.pack(item))
        tr.add(b"pushes", counter(1))

    @fdb.transactional
    def pop_or_watch(tr):
        for key, value in tr.get_range(queue.range().start, queue.range().stop, limit=1):
            del tr[key]
            return fdb.tuple.unpack(value), None
        return None, tr.watch(b"pushes")

    def work(thread):
        taken = []
        if thread % 2:
            for number in range(count):
                push(db, (thread, number))
        while not thread % 2 and len(taken) < count:
            item, watch = pop_or_watch(db)
            taken.append(item) if item else watch.wait()
        return taken

    takings = in_threads(work)
    producers = range(1, THREADS, 2)
    assert sorted(sum(takings, [])) == [(t, number) for t in producers for number in range(count)]
    for taken in takings:
        for producer in producers:
            numbers = [number for thread, number in taken if thread == producer]
            assert numbers == sorted(numbers)


def check_counters_never_conflict(db):
    def count(_):
        for _ in range(100):
            tr = db.create_transaction()
            tr.snapshot[b"hits"].wait()
            tr.add(b"hits", counter(1))
            tr.commit().wait()

    in_threads(count)
    assert db[b"hits"] == counter(100 * THREADS)


def check_transfers_keep_the_total(db):
    accounts = [b"account%d" % number for number in range(8)]
    for account in accounts:
        db[account] = b"100"

    @fdb.transactional
    def transfer(tr, source, target):
        assert sum(int(row.value) for row in tr.snapshot[:]) == 800
        tr[source] = b"%d" % (int(tr[source].value) - 7)
        tr[target] = b"%d" % (int(tr[target].value) + 7)

    def work(thread):
        chance = random.Random(thread)
        for _ in range(50):
            transfer(db, *chance.sample(accounts, 2))

    in_threads(work)
    assert sum(int(row.value) for row in db[:]) == 800
