"""Special keys, conflicting keys, sizes, locality and mapped ranges."""

import ctypes
import json
import os

import fdb

from tests.protocols.fdb.clients.c_api import Pointer
from tests.protocols.fdb.clients.tools import commit_fails, fails, pairs, stamped

OWN = b"\xff\xff/transaction/"


def spans(tr, name, **options):
    prefix = OWN + name + b"/"
    return [(k[len(prefix) :], v) for k, v in tr.get_range_startswith(prefix, **options)]


def edges(*bounds):
    return [(bound, b"0" if place % 2 else b"1") for place, bound in enumerate(bounds)]


def check_a_transaction_shows_its_conflict_ranges(db):
    for key in [b"m1", b"m2", b"m3"]:
        db[key] = b""
    tr = db.create_transaction()
    tr.add_read_conflict_range(b"a", b"c")
    tr.add_read_conflict_range(b"c", b"d")
    tr.snapshot[b"unseen"]
    under_way = tr.get_range(b"m", b"n", limit=2)
    wanted = edges(b"a", b"d", b"m", b"m2\0")
    assert spans(tr, b"read_conflict_range") == wanted
    assert spans(tr, b"read_conflict_range", reverse=True, limit=3) == wanted[:0:-1]
    assert spans(tr, b"read_conflict_range", streaming_mode=fdb.StreamingMode.small) == wanted
    assert tr[OWN + b"read_conflict_range/d"] == b"0"
    assert not tr[OWN + b"read_conflict_range/b"].present()
    assert len(list(under_way)) == 2

    tr[b"k"] = b"v"
    del tr[b"p":b"q"]
    tr.options.set_next_write_no_write_conflict_range()
    tr[b"quiet"] = b"v"
    assert spans(tr, b"write_conflict_range") == edges(b"k", b"k\0", b"p", b"q")
    tr.set_versionstamped_key(stamped(b"z"), b"")
    stamp = tr.get_versionstamp()
    (low, _), (high, _) = spans(tr, b"write_conflict_range")[-2:]
    tr.commit().wait()
    assert low <= b"z" + stamp.wait() < high


def check_conflicting_keys_are_reported_to_those_who_ask(db):
    for asks, wanted in [(True, edges(b"b", b"b\0", b"x", b"z")), (False, [])]:
        tr = db.create_transaction()
        if asks:
            tr.options.set_report_conflicting_keys()
        for key in [b"a", b"b", b"b\0", b"c"]:
            tr[key].wait()
        tr.add_read_conflict_range(b"x", b"z")
        db[b"b"] = db[b"y"] = b"rival"
        tr[b"own"] = b""
        with fails(1020):
            tr.commit().wait()
        assert spans(tr, b"conflicting_keys") == wanted
        tr.on_error(fdb.FDBError(1020)).wait()
        assert spans(tr, b"conflicting_keys") == []


def check_special_keys_keep_to_their_modules(db):
    tr = db.create_transaction()
    with fails(2113):
        tr[b"\xff\xff/nothing"].wait()
    with fails(2112):
        list(tr[OWN:b"\xff\xff/z"])
    with fails(2108):
        list(tr.get_range_startswith(b"\xff\xff/metrics/"))
    tr.options.set_special_key_space_relaxed()
    assert [key[3:] for key, _ in tr[b"\xff\xff":b"\xff\xff\xff"]] == [
        b"cluster_file_path",
        b"connection_string",
        b"status/json",
    ]

    tenants, allow = b"\xff\xff/management/tenant/map/", ("set_special_key_space_enable_writes",)
    commit_fails(db, 2114, ("clear_range", tenants, tenants + b"\xff"))
    commit_fails(db, 2136, allow, ("set", tenants + b"a", b""))
    commit_fails(db, 2108, allow, ("set", b"\xff\xff/management/db_locked", b""))
    tr.reset()
    tr.options.set_special_key_space_enable_writes()
    tr.clear_range_startswith(tenants)
    assert list(tr.get_range_startswith(tenants)) == []
    tr.commit().wait()


def check_status(db):
    db[b"key"] = b"v" * 1000
    status = json.loads(db[b"\xff\xff/status/json"])
    assert status["client"]["database_status"] == {"available": True, "healthy": True}
    assert 1003 <= status["cluster"]["data"]["total_kv_size_bytes"] < 1020
    [collection] = status["cluster"]["kvgate"]["collections"]
    assert (collection["store"], collection["keys"]) == ("main", 1)


def check_sizes_and_split_points(db):
    keys = [b"%04d" % number for number in range(3000)]
    tr = db.create_transaction()
    for key in keys:
        tr[key] = bytes(996)
    tr.commit().wait()
    tr.reset()
    assert tr.get_estimated_range_size_bytes(b"", b"\xff").wait() == 3_000_000
    assert tr.get_estimated_range_size_bytes(b"0100", b"0200").wait() == 100_000
    assert tr.get_estimated_range_size_bytes(b"x", b"y").wait() == 0
    assert tr.get_range_split_points(b"", b"9", 1_200_000).wait() == [b"", b"1199", b"2399", b"9"]
    assert tr.get_range_split_points(b"", b"9", 1_200_000, 1).wait() == [b"", b"1199", b"9"]
    assert tr.get_range_split_points(b"0000", b"0003", 1).wait() == keys[:4]
    with fails(2005):
        tr.get_range_split_points(b"b", b"a", 1).wait()


def check_locality(db):
    assert list(fdb.locality.get_boundary_keys(db, b"", b"\xff")) == [b""]
    assert list(fdb.locality.get_boundary_keys(db, b"a", b"z")) == []
    with open(os.environ["FDB_CLUSTER_FILE"], "rb") as file:
        address = file.read().strip().partition(b"@")[2]
    assert fdb.locality.get_addresses_for_key(db.create_transaction(), b"k").wait() == [address]


class Bytes(ctypes.Structure):
    _pack_ = 4
    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_int))

    def read(self):
        return ctypes.string_at(self.data, self.size)


class MappedRow(ctypes.Structure):
    _fields_ = (
        ("key", Bytes),
        ("value", Bytes),
        ("selectors", ctypes.c_char * 40),
        ("found", ctypes.POINTER(Bytes)),
        ("count", ctypes.c_int),
        ("rest", ctypes.c_char * 36),
    )


def start_mapped(tr, prefix, mapper, limit=0, snapshot=False, reverse=False):
    """The Python binding has no call for it."""
    call = ctypes.CDLL("libfdb_c.so").fdb_transaction_get_mapped_range
    call.restype = Pointer
    span = fdb.tuple.range(prefix)
    mapper = mapper if isinstance(mapper, bytes) else fdb.tuple.pack(mapper)
    bounds = [span.start, len(span.start), 0, 1, span.stop, len(span.stop), 0, 1]
    future = call(
        Pointer(tr.tpointer), *bounds, mapper, len(mapper), limit, 0, -2, 0, snapshot, reverse
    )
    return fdb.impl.FutureVoid(future.value)


def mapped(tr, *arguments, **options):
    """The last element of each row's key, with the values that the row led to."""
    future = start_mapped(tr, *arguments, **options)
    future.wait()
    rows, count, more = ctypes.POINTER(MappedRow)(), ctypes.c_int(), ctypes.c_int()
    get = ctypes.CDLL("libfdb_c.so").fdb_future_get_mappedkeyvalue_array
    assert get(Pointer(future.fpointer), *map(ctypes.byref, (rows, count, more))) == 0
    assert bool(more) == (count.value == options.get("limit"))
    return [
        (
            fdb.tuple.unpack(row.key.read())[-1],
            [row.found[2 * n + 1].read() for n in range(row.count)],
        )
        for row in rows[: count.value]
    ]


def check_mapped_ranges(db):
    pack = fdb.tuple.pack
    for number in range(3):
        db[pack(("index", (None, "x"), number))] = pack(("{tag}", number))
        for part in range(number):
            db[pack(("record", number, part))] = b"%d.%d" % (number, part)
    db[pack(("{tag}", 1))] = b"tagged"
    scan = ("record", "{K[2]}", "{...}")
    tr = db.create_transaction()
    assert mapped(tr, ("index",), scan) == [(0, []), (1, [b"1.0"]), (2, [b"2.0", b"2.1"])]
    assert mapped(tr, ("index",), scan, limit=1, reverse=True) == [(2, [b"2.0", b"2.1"])]
    assert mapped(tr, ("nothing",), scan) == []
    for single in [("{V[0]}", "{V[1]}"), ("{{tag}}", "{K[2]}")]:
        assert mapped(tr, ("index",), single) == [(0, []), (1, [b"tagged"]), (2, [])]

    for code, prefix, mapper in [
        (2030, "index", ("{K[3]}",)),
        (2030, "index", ("{K[one]}",)),
        (2032, "index", ("{...}", "x")),
        (2042, "record", ("{V[0]}",)),
        (2043, "index", b"\x35"),
    ]:
        with fails(code):
            mapped(tr, (prefix,), mapper)
    with fails(2108):
        mapped(tr, ("index",), scan, snapshot=True)

    db[pack(("record", 0, 9))] = b"in a range that only a lookup read"
    tr[b"own"] = b""
    with fails(1020):
        tr.commit().wait()

    for written in [("index", 5), ("record", 2, 7)]:
        tr.reset()
        tr[pack(written)] = b""
        with fails(2039):
            mapped(tr, ("index",), scan)
    tr.commit().wait()
    assert pairs(db[pack(written) : pack(written) + b"\0"]) == [(pack(written), b"")]


def check_a_mapped_range_can_be_given_up_at_any_point(db):
    tr = db.create_transaction()
    for number in range(200):
        tr[fdb.tuple.pack(("index", number))] = b""
    tr.commit().wait()
    for turn in range(300):
        tr.reset()
        future = start_mapped(tr, ("index",), ("index", "{K[1]}"))
        for _ in range(turn % 3):
            tr[b"a round trip"].wait()
        if turn % 2:
            future.cancel()
    tr.reset()
    assert mapped(tr, ("index",), ("index", "{K[1]}")) == [(n, [b""]) for n in range(200)]
