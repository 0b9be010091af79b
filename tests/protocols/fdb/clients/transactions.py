"""What the model does not reach: limits, errors, versions, options and large transactions."""

import json
import os
import struct
import time

import fdb

from tests.protocols.fdb.clients.tools import commit_fails, counter, fails, pairs, stamped


def check_size_limits(db):
    db[b"k" * 10_000] = b"v" * 100_000
    assert db[b"k" * 10_000] == b"v" * 100_000
    commit_fails(db, 2102, ("set", b"k" * 10_001, b""))
    commit_fails(db, 2103, ("set", b"k", b"v" * 100_001))
    commit_fails(db, 2103, ("add", b"k", b"v" * 100_001))

    assert db[b"k" * 50_000] is None
    del db[b"k" * 50_000]
    del db[b"k" * 50_000 : b"l" * 50_000]
    assert [row.key for row in db[b"j" * 50_000 : b"k" * 50_000]] == [b"k" * 10_000]

    sets = [("set", b"%03d" % number, b"v" * 100_000) for number in range(100)]
    commit_fails(db, 2101, *sets)
    commit_fails(db, 2101, ("set_size_limit", 1000), ("set", b"k", b"v" * 1000))
    commit_fails(db, 2006, ("set_size_limit", 31))
    tr = db.create_transaction()
    for _, key, value in sets[1:] * 2:  # Only the last write to a key counts.
        tr[key] = value
    assert tr.get_approximate_size().wait() > 19_800_000
    tr.commit().wait()
    assert len(db[b"0":b"1"]) == 99


def check_a_bad_write_fails_later_calls_and_writes_nothing(db):
    tr = db.create_transaction()
    tr[b"good"] = b"1"
    tr.clear_range(b"b", b"a")
    with fails(2005):
        tr[b"good"].wait()
    with fails(2005):
        tr.commit().wait()
    assert db[b"good"] is None
    commit_fails(db, 2018, ("_atomic_operation", 0, b"k", b"v"))
    commit_fails(db, 2000, ("set", b"k", b""), ("set_read_your_writes_disable",))
    commit_fails(db, 2023, ("set_read_lock_aware",), ("set", b"k", b""))


def check_system_keys(db):
    commit_fails(db, 2004, ("set", b"\xff\x02own", b""))
    commit_fails(db, 2004, ("clear_range", b"", b"\xff\x00"))
    commit_fails(db, 2004, ("set_read_system_keys",), ("set", b"\xff\x02own", b""))
    commit_fails(db, 2108, ("set_access_system_keys",), ("set", b"\xff/dbLocked", b""))
    commit_fails(db, 2114, ("set", b"\xff\xff/anything", b""))
    tr = db.create_transaction()
    tr.options.set_access_system_keys()
    tr[b"\xff\x02own"] = b"1"
    tr.commit().wait()

    tr.reset()
    with fails(2004):
        tr[b"\xff\x02own"].wait()
    with fails(2004):
        list(tr[b"":b"\xff\x03"])
    assert tr.get_key(fdb.KeySelector.first_greater_than(b"")) == b"\xff"
    tr.options.set_read_system_keys()
    assert pairs(tr[b"":b"\xff\x03"]) == [(b"\xff\x02own", b"1")]


def check_metadata_version(db):
    key = b"\xff/metadataVersion"
    commit_fails(db, 2000, ("set", key, b""))
    tr = db.create_transaction()
    tr.set_versionstamped_value(key, bytes(14))
    stamp = tr.get_versionstamp()
    tr.commit().wait()
    assert db[key] == stamp.wait()
    assert pairs(db[key : key + b"\x00"]) == [(key, stamp.wait())]


def check_what_is_not_supported_is_refused(db):
    tr = db.create_transaction()
    tr.options.set_read_system_keys()
    for call in [
        lambda: list(tr[b"\xff\xff/worker_interfaces/":b"\xff\xff/worker_interfaces0"]),
        lambda: tr.options.set_authorization_token("token"),
        db.options.set_transaction_automatic_idempotency,
    ]:
        with fails(2108):
            call()
    with fails(2007):
        tr._set_option(99999, None, 0)


def check_the_connection_describes_itself(db):
    path = os.environ["FDB_CLUSTER_FILE"]
    assert db[b"\xff\xff/cluster_file_path"] == os.path.realpath(path).encode()
    with open(path, "rb") as file:
        assert db[b"\xff\xff/connection_string"] == file.read().strip()
    db[b"k"] = b"v"
    assert json.loads(db.get_client_status().wait())["Healthy"]


def check_versions(db):
    tr = db.create_transaction()
    tr[b"k"] = b"old"
    tr.commit().wait()
    old = tr.get_committed_version()
    db[b"k"] = b"new"

    tr.reset()
    assert tr.get_read_version().wait() > old
    stamp = tr.get_versionstamp()
    tr.commit().wait()
    assert tr.get_committed_version() == -1
    with fails(2021):
        stamp.wait()

    tr.reset()
    tr.set_read_version(old)
    assert tr[b"k"] == b"old"
    for version, code in [(old - 101_000_000, 1007), (1, 1007), (2**62, 1009), (0, 2011)]:
        tr.reset()
        tr.set_read_version(version)
        with fails(code):
            tr[b"k"].wait()
    commit_fails(db, 2010, ("set_read_version", old), ("set_read_version", old))
    commit_fails(
        db, 1007, ("set_read_version", 1), ("add_read_conflict_key", b"k"), ("clear", b"k")
    )


def check_reads_that_start_together_share_one_version(db):
    for number in range(50):
        db[b"a"] = db[b"b"] = counter(number)
        tr, rival = db.create_transaction(), db.create_transaction()
        rival[b"a"] = rival[b"b"] = b"changed"
        abandoned, first = tr[b"c"], tr[b"a"]
        committed = rival.commit()
        second = tr[b"b"]
        abandoned.cancel()
        assert first.value == second.value
        committed.wait()


def check_versionstamps(db):
    tr = db.create_transaction()
    tr.set_versionstamped_key(stamped(b"gone/"), b"")
    del tr[b"gone/":b"gone0"]
    tr.set_versionstamped_key(stamped(b"log/", b"/1"), b"replaced")
    tr.set_versionstamped_key(stamped(b"log/", b"/1"), b"one")
    tr.set_versionstamped_key(stamped(b"log/", b"/2"), b"two")
    tr.set_versionstamped_value(b"last", stamped(b"v" * 300, b"!"))
    assert pairs(tr[b"a":b"h"]) == []
    future = tr.get_versionstamp()
    tr.commit().wait()
    stamp = future.wait()
    assert stamp == struct.pack(">QH", tr.get_committed_version(), 0)
    assert pairs(db[:]) == [
        (b"last", b"v" * 300 + stamp + b"!"),
        (b"log/" + stamp + b"/1", b"one"),
        (b"log/" + stamp + b"/2", b"two"),
    ]
    commit_fails(db, 2000, ("set_versionstamped_key", stamped(b"k")[:-5] + b"\1\0\0\0", b""))
    commit_fails(db, 2108, ("set_versionstamped_value", b"k", stamped(b"")), ("add", b"k", b"1"))


def check_what_awaits_a_versionstamp_is_unreadable(db):
    db.set_versionstamped_key(stamped(b"log/"), b"earlier")
    tr = db.create_transaction()
    tr.get_read_version().wait()
    tr.set_versionstamped_key(stamped(b"log/"), b"")
    tr.set_versionstamped_value(b"value", stamped(b""))
    assert [row.value for row in tr.get_range(b"log/", b"log0", limit=1)] == [b"earlier"]
    for read in [lambda: list(tr[b"log/":b"log0"]), lambda: list(tr[b"v":b"w"]), tr[b"value"].wait]:
        with fails(1036):
            read()
    tr.options.set_bypass_unreadable()
    assert tr[b"value"] == stamped(b"")
    with fails(1036):  # A failed read dooms the commit.
        tr.commit().wait()


def check_a_stamped_key_conflicts_where_it_lands(db):
    reader = db.create_transaction()
    assert list(reader[b"log/":b"log0"]) == []
    reader[b"seen"] = b"nothing"
    db.set_versionstamped_key(stamped(b"log/"), b"")
    stamp = reader.get_versionstamp()
    with fails(1020):
        reader.commit().wait()
    with fails(2020):
        stamp.wait()


def check_snapshot_reads_can_ignore_own_writes(db):
    db[b"k"] = b"stored"
    db.options.set_snapshot_ryw_disable()
    tr = db.create_transaction()
    tr[b"k"] = b"own"
    assert (tr[b"k"], tr.snapshot[b"k"]) == (b"own", b"stored")
    tr.options.set_snapshot_ryw_enable()
    assert tr.snapshot[b"k"] == b"own"


def check_streaming_modes(db):
    rows = [(b"%05d" % number, b"v" * 95) for number in range(20_000)]
    tr = db.create_transaction()
    for key, value in rows:
        tr[key] = value
    tr.commit().wait()

    tr.reset()
    modes = fdb.StreamingMode
    bounds = map(fdb.KeySelector.first_greater_or_equal, [b"", b"\xff"])
    begin, end = bounds
    for mode, limit, iteration, count in [
        (modes.small, 0, 1, 3),
        (modes.medium, 0, 1, 10),
        (modes.large, 0, 1, 41),
        (modes.want_all, 0, 1, 1200),
        (modes.iterator, 0, 1, 41),
        (modes.iterator, 0, 99, 1200),
        (modes.exact, 19_000, 1, 19_000),  # More than one page of the gateway's.
    ]:
        batch, _, more = tr._get_range(begin, end, limit, mode, iteration, False).wait()
        assert (pairs(batch), more) == (rows[:count], 1)
    assert pairs(db.get_range(b"", b"\xff", reverse=True)) == rows[::-1]
    assert db.get_key(begin + 19_999) == rows[-1][0]
    with fails(2210):
        list(tr.get_range(b"", b"\xff", streaming_mode=modes.exact))
    with fails(2012):
        list(tr.get_range(b"", b"\xff", limit=-2))


def check_transactions_of_many_mutations(db):
    """Were any of these quadratic, it would not end within the test's time-out."""
    count = 100_000
    tr = db.create_transaction()
    del tr[:]
    for number in range(count):
        tr[b"%05d" % (number * 7919 % count)] = b""
    tr.commit().wait()
    assert db.get_key(fdb.KeySelector.first_greater_or_equal(b"") + count - 1) == b"99999"

    tr.reset()
    for number in range(count):
        tr.append_if_fits(b"x%d" % (number % 2), b"ab")
        tr.add(b"count", counter(1))
    assert tr[b"count"] == counter(count)
    tr.commit().wait()
    assert (db[b"x0"], db[b"count"]) == (b"ab" * (count // 2), counter(count))

    tr.reset()
    for number in range(count // 2):
        tr.set_versionstamped_key(stamped(b"y", b"%d" % number), b"")
        tr.add_read_conflict_key(b"%05d" % (2 * number))
    tr.commit().wait()
    assert db.get_key(fdb.KeySelector.last_less_than(b"z") - (count // 2)) == b"x1"


def check_emptying_a_queue_key_by_key(db):
    """Were each read to pass all the keys cleared so far, the transaction would get too old."""
    keys = [b"%04d" % number for number in range(6000)]
    tr = db.create_transaction()
    for key in keys:
        tr[key] = b""
    tr.commit().wait()

    tr.reset()
    for number in range(len(keys) // 2):
        (first,) = tr.get_range(b"", b"z", limit=1)
        last = tr.snapshot.get_key(fdb.KeySelector.last_less_than(b"z"))
        assert (first.key, last) == (keys[number], keys[-1 - number])
        del tr[first.key], tr[last.value]
    tr[b"0007"] = b"again"
    assert pairs(tr[b"":b"z"]) == [(b"0007", b"again")]
    tr.set_versionstamped_key(stamped(b"1"), b"")
    with fails(1036):
        list(tr[b"0008":b"z"])


def check_a_range_conflicts_though_a_snapshot_read_found_it_empty(db):
    tr = db.create_transaction()
    tr[b"own"] = b""
    assert list(tr.snapshot[b"a":b"b"]) == list(tr[b"a":b"b"]) == []
    db[b"a"] = b""
    with fails(1020):
        tr.commit().wait()


def check_use_during_commit(db):
    tr = db.create_transaction()
    tr[b"k"] = b"v"
    tr.commit().wait()
    with fails(2017):
        tr[b"k"].wait()
    with fails(2017):
        tr.commit().wait()
    tr.reset()
    assert tr[b"k"] == b"v"


def check_retry_limits_and_cancelling(db):
    conflict = fdb.FDBError(1020)
    tr = db.create_transaction()
    tr.options.set_retry_limit(2)
    for _ in range(2):
        tr[b"k"] = b"forgotten"
        tr.on_error(conflict).wait()
        assert not tr[b"k"].present()
    with fails(1020):
        tr.on_error(conflict).wait()
    with fails(1025):
        tr.commit().wait()

    tr.reset()
    with fails(2102):
        tr.on_error(fdb.FDBError(2102)).wait()
    tr.reset()
    tr[b"k"] = b"cancelled"
    tr.cancel()
    with fails(1025):
        tr.on_error(conflict).wait()
    with fails(1025):
        tr.commit().wait()
    assert db[b"k"] is None
    assert fdb.predicates.is_maybe_committed(fdb.FDBError(1021))
    assert not fdb.predicates.is_retryable_not_committed(fdb.FDBError(1021))


def check_timeouts(db):
    db.options.set_transaction_timeout(60_000)
    transactions = [db.create_transaction() for _ in range(40)]
    watches = [tr.watch(b"never") for tr in transactions]
    for number, tr in enumerate(transactions):
        if number % 3:
            tr.options.set_timeout(300 - number * 7)
    for number, watch in enumerate(watches):
        if number % 3:
            with fails(1031):
                watch.wait()
    assert not any(watch.is_ready() for watch in watches[::3])

    tr = transactions[1]
    with fails(1031):
        tr.on_error(fdb.FDBError(1020)).wait()
    tr.reset()
    time.sleep(0.02)
    tr.on_error(fdb.FDBError(1020)).wait()
    tr.options.set_timeout(10)  # It counts from the reset, so it has passed.
    with fails(1031):
        tr.commit().wait()


def behave_as_510(db):
    tr = db.create_transaction()
    tr.set_versionstamped_key(b"k" + bytes(10) + b"\x01\x00", b"")
    tr.set_versionstamped_value(b"v", bytes(10) + b"tail")
    future = tr.get_versionstamp()
    tr.commit().wait()
    assert pairs(db[:]) == [(b"k" + future.wait(), b""), (b"v", future.wait() + b"tail")]

    tr.reset()
    tr.options.set_retry_limit(1)
    for _ in range(2):  # Each retry forgets the limit.
        tr.on_error(fdb.FDBError(1020)).wait()
    with fails(2102):
        tr.on_error(fdb.FDBError(2102)).wait()
    assert tr[b"v"].present()
