"""Applications on a database whose subspaces are collections of their own."""

import fdb

from tests.protocols.fdb.clients.tools import ask_for, fails, pairs
from tests.support.gateway import until

# Around the edges of the subspaces "scores", "scores"/7 and b"raw".
EDGES = [
    ("score",),
    ("scores",),
    ("scores", 6, "x"),
    ("scores", 7),
    ("scores", 7, None),
    ("scores", 7, "x"),
    ("scores", 8),
    ("scores", "7"),
    ("scores\0",),
    ("scoresheet",),
    (b"raw", 1),
    ("raw", 1),
]


def contents(count):
    tuples = EDGES + [("scores", 1000 + number) for number in range(count)]
    return sorted((fdb.tuple.pack(key), repr(key).encode().ljust(200)) for key in tuples)


def fill(db, count=0):
    tr = db.create_transaction()
    for key, value in contents(count):
        tr[key] = value
    tr.commit().wait()


def see_all(db, count=0):
    wanted = contents(count)
    assert pairs(db[:]) == wanted
    assert pairs(db.get_range(b"", b"\xff", limit=9, reverse=True)) == wanted[::-1][:9]
    for key, value in wanted[:8] + wanted[-8:]:
        assert db[key] == value


def be_told_nothing_wrong(db):
    with fails(1000):
        db[fdb.tuple.pack(("scores", 8))]


def straddle_a_reload(db):
    """What began before keys moved either retries or goes on, and misses nothing."""
    fill(db)
    present, absent = fdb.tuple.pack(("scores", 8)), fdb.tuple.pack(("scores", 9))
    watches = [db.get_and_watch(key)[1] for key in (present, absent)]
    reader, writer, elsewhere = (db.create_transaction() for _ in range(3))
    for tr, key in [(reader, b"other"), (writer, present), (elsewhere, b"other")]:
        tr[key].wait()
        tr[b"own"] = b""
    ask_for("reload")

    with fails(1007):
        reader[present].wait()
    elsewhere.commit().wait()
    assert not any(watch.is_ready() for watch in watches)
    db[present] = db[absent] = b"new"
    with fails(1007):
        writer.commit().wait()
    for watch in watches:
        watch.wait()


def log_with_versionstamps(db):
    for number in range(3):
        for name in ["scores", "unrouted"]:
            tr = db.create_transaction()
            key = fdb.tuple.pack_with_versionstamp((name, fdb.tuple.Versionstamp()))
            tr.set_versionstamped_key(key, b"%d" % number)
            tr.commit().wait()
    assert [value for _, value in db[:]] == [b"0", b"1", b"2"] * 2


def keep_to_scores(db):
    db[fdb.tuple.pack(("scores", 7, "mine"))] = db[fdb.tuple.pack(("scores", 1))] = b"v"
    assert len(db[fdb.tuple.range(("scores",))]) >= 2
    for attempt in [lambda: db[b"k"], lambda: db[:], lambda: db.clear_range(b"", b"\xff")]:
        with fails(6000):
            attempt()


def mix_stores(db):
    score = fdb.tuple.pack(("scores", 8))
    tr = db.create_transaction()
    tr[score] = tr[b"k"] = b"both"
    with fails(2108):
        tr.commit().wait()
    assert db[b"k"] is None and db[score] != b"both"


def present_version(db):
    tr = db.create_transaction()
    return tr.get_read_version().wait()


def find_too_old(db, age_us):
    db[b"k"] = b"v"
    tr = db.create_transaction()
    began = tr.get_read_version().wait()
    until(lambda: present_version(db) > began + age_us)
    with fails(1007):
        tr[b"k"].wait()


def outlive_five_seconds(db):
    db[b"k"] = b"old"
    tr = db.create_transaction()
    began = tr.get_read_version().wait()
    db[b"k"] = b"new"
    until(lambda: present_version(db) > began + 5_600_000)
    assert tr[b"k"] == b"old"
