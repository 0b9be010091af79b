"""The two ends of a copy."""

import struct

import fdb

from tests.protocols.fdb.clients.tools import commit_fails, pairs, stamped

LEAST_VERSION = b"\xff/minRequiredCommitVersion"
FAR_AHEAD = 2**60
ROWS = [(b"", b"")] + [(b"k%05d" % n, bytes([n % 256]) * (n % 900)) for n in range(6000)]


def append(tr, entry):
    tr.set_versionstamped_key(stamped(b"log/"), entry)


def fill_source(db):
    tr = db.create_transaction()
    tr.options.set_access_system_keys()
    tr[LEAST_VERSION] = struct.pack("<q", FAR_AHEAD)
    for key, value in ROWS:
        tr[key] = value
    append(tr, b"old")
    tr.commit().wait()
    assert tr.get_committed_version() > FAR_AHEAD


def carry_on_in_target(db):
    fdb.transactional(append)(db, b"new")
    assert pairs(db[:b"l"]) == ROWS
    assert [value for _, value in db[b"l":]] == [b"old", b"new"]


def be_refused_a_version(db, version, code):
    advance = ("set", LEAST_VERSION, struct.pack("<q", version))
    commit_fails(db, code, ("set_access_system_keys",), advance)
    tr = db.create_transaction()
    assert tr.get_read_version().wait() < FAR_AHEAD
