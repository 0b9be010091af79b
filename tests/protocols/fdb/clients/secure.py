"""Applications for the tests of TLS, logins and limits."""

import os

import fdb

from tests.protocols.fdb.clients.tools import fails


def write(db, size=1):
    db[b"a\\b\x00\xff"] = b"\x00" * size


def is_refused(db, code, size=1):
    with fails(code):
        write(db, size)


def move_much(db):
    values = [os.urandom(90_000) for _ in range(40)]
    fdb.transactional(lambda tr: [tr.set(bytes([i]), value) for i, value in enumerate(values)])(db)
    assert [row.value for row in db.get_range(b"", b"\xff")] == values


def print_allowed(db):
    actions = {
        "get": lambda tr: tr[b"k"].wait(),
        "scan": lambda tr: list(tr[b"a":b"z"]),
        "put": lambda tr: tr.set(b"k", b"v"),
        "edit": lambda tr: tr.add(b"n", b"\x01"),
        "delete": lambda tr: tr.clear_range(b"x", b"y"),
    }
    for name, action in actions.items():
        try:
            fdb.transactional(lambda tr, action=action: action(tr))(db)
            print("allowed", name)
        except fdb.FDBError as error:
            assert error.code == 6000
