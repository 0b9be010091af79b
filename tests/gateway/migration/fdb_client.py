"""Seeded FoundationDB transactions, and the state that the first so many of them lead to."""

import itertools
import random
import select
import struct
import sys
import time

import fdb

STORE_IS_FULL = 1510
KEYS = [b"k%02d" % number for number in range(40)]


def steps(seed):
    chance = random.Random(seed)
    while True:
        yield chance.sample(KEYS, 3), chance.randrange(1, 10)


def number(value):
    return struct.unpack("<q", bytes(value))[0] if value.present() else 0


def take_step(tr, count, keys, amount):
    # After error 1021 this runs again, though the first try may have committed.
    if number(tr[b"progress"]) >= count:
        return
    tr[keys[0]] = struct.pack("<q", number(tr[keys[0]]) + number(tr[keys[1]]))
    del tr[keys[1]]
    tr.add(keys[2], struct.pack("<q", amount))
    tr[b"progress"] = struct.pack("<q", count)


def insist(db, *step):
    while True:
        try:
            return fdb.transactional(take_step)(db, *step)
        except fdb.FDBError as error:
            assert error.code == STORE_IS_FULL
            time.sleep(0.02)


def work(db, seed):
    """Until its input ends."""
    db.options.set_transaction_max_retry_delay(50)
    for count, step in enumerate(steps(seed), 1):
        insist(db, count, *step)
        print(count, flush=True)
        if select.select([sys.stdin], [], [], 0.001)[0]:
            return


def audit(db, seed, count):
    model = {b"progress": count}
    for (gainer, loser, other), amount in itertools.islice(steps(seed), count):
        model[gainer] = model.get(gainer, 0) + model.pop(loser, 0)
        model[other] = model.get(other, 0) + amount
    assert {key: struct.unpack("<q", value)[0] for key, value in db[b"":b"\xff"]} == model


def straddle(db):
    """Two transactions that are open until a line comes in. Only the one whose read is outdated by
    then may fail."""
    db[b"a"] = db[b"b"] = b"0"
    sound, outdated = db.create_transaction(), db.create_transaction()
    sound[b"c"] = sound[b"a"] + b"1"
    outdated[b"d"] = outdated[b"b"] + b"1"
    print("open", flush=True)
    input()
    db[b"b"] = b"changed"
    assert outdated[b"b"] == b"0" and sound.snapshot[b"b"] == b"0"
    sound.commit().wait()
    try:
        outdated.commit().wait()
    except fdb.FDBError as error:
        assert error.code == 1020
    assert (db[b"c"], db[b"d"]) == (b"01", None)
    del db[b"c"]
