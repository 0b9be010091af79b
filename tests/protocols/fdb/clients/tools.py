"""What the clients share."""

import contextlib
import struct

import fdb


@contextlib.contextmanager
def fails(code):
    try:
        yield
    except fdb.FDBError as error:
        assert error.code == code, f"error {error.code} in place of {code}"
    else:
        raise AssertionError(f"no error {code}")


def ask_for(action):
    """Has the test call this method of its gateway, and waits for that."""
    print(f"gateway.{action}", flush=True)
    input()


def counter(number):
    return struct.pack("<q", number)


def pairs(rows):
    return [(row.key, row.value) for row in rows]


def stamped(before, after=b""):
    """A key or value with room for a versionstamp, as API 520 and later take it."""
    return before + b"?" * 10 + after + struct.pack("<I", len(before))


def commit_fails(db, code, *steps):
    """A transaction that takes these steps, each a method's name and arguments, cannot commit."""
    tr = db.create_transaction()
    for name, *arguments in steps:
        getattr(tr.options if hasattr(tr.options, name) else tr, name)(*arguments)
    with fails(code):
        tr.commit().wait()
