import fdb

from tests.protocols.fdb.clients.tools import counter, fails


def let_watches_fire(db):
    """The gateway reads due watches in order, so after this those that should fire have."""
    marker = db.set_and_watch(b"marker", b"0")
    db[b"marker"] = b"1"
    marker.wait()


def check_a_watch_fires_on_each_kind_of_change(db):
    for change in [
        lambda: db.set(b"k", b""),
        lambda: db.add(b"k", counter(1)),
        lambda: db.clear(b"k"),
        lambda: db.set(b"k", b"v"),
        lambda: db.clear_range(b"a", b"l"),
    ]:
        value, watch = db.get_and_watch(b"k")
        if value.present():
            db[b"k"] = value
        db[b"k\x00"] = b"a neighbour"
        let_watches_fire(db)
        assert not watch.is_ready()
        change()
        watch.wait()


def check_a_change_before_the_commit_is_not_missed(db):
    tr = db.create_transaction()
    watch = tr.watch(b"k")
    tr.get_read_version().wait()
    db[b"k"] = b"v"
    let_watches_fire(db)
    assert not watch.is_ready()
    tr.commit().wait()
    del tr
    watch.wait()


def check_own_writes_fire_at_once(db):
    db[b"k"] = b"v"
    tr = db.create_transaction()
    watch = tr.watch(b"k")
    tr[b"k"] = b"v"
    tr[b"other"].wait()
    assert not watch.is_ready()
    del tr[b"a":b"z"]
    watch.wait()
    early = tr.watch(b"zz")
    tr[b"zz"] = b"before its read is back"
    early.wait()


def check_a_watch_shares_the_fate_of_its_transaction(db):
    tr = db.create_transaction()
    watch = tr.watch(b"k")
    tr.reset()
    with fails(1025):
        watch.wait()

    watch = tr.watch(b"k")
    tr[b"other"] = b"%d" % tr.get_read_version().wait()
    db[b"k"] = b"a conflict"
    with fails(1020):
        tr.commit().wait()
    with fails(1020):
        watch.wait()

    tr.reset()
    tr.options.set_read_your_writes_disable()
    with fails(1034):
        tr.watch(b"k").wait()


def check_the_limit_counts_live_watches(db):
    tr = db.create_transaction()
    watches = [tr.watch(b"k%d" % number) for number in range(10_000)]
    with fails(1032):
        tr.watch(b"one more").wait()
    tr.commit().wait()
    for watch in watches[::2]:
        watch.cancel()
    let_watches_fire(db)

    tr.reset()
    for number in range(10_000):
        tr[b"k%d" % number] = b""
    tr.commit().wait()
    for watch in watches[1::2]:
        watch.wait()
    with fails(1101):
        watches[0].wait()


def check_a_watch_outlives_its_database(db):
    other = fdb.impl.create_database(None)
    _, watch = other.get_and_watch(b"k")
    del other
    db[b"k"] = b"v"
    watch.wait()
