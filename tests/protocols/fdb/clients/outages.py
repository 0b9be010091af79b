"""Gateways that go away, connections that are cut, and logins."""

import contextlib
import json
import os
import socket
import threading

import fdb

from tests.protocols.fdb import wire_client
from tests.protocols.fdb.clients.tools import ask_for, counter, fails, pairs


def wait_out_a_restart(db):
    db[b"k"] = b"before"
    _, watch = db.get_and_watch(b"k")
    old = db.create_transaction()
    assert not old[b"rival"].present()
    db[b"rival"] = b"wrote"
    ask_for("kill")

    hasty, patient = db.create_transaction(), db.create_transaction()
    hasty.options.set_timeout(100)
    read = patient[b"k"]
    with fails(1031):
        hasty[b"k"].wait()
    assert not read.is_ready() and not watch.is_ready()
    assert not json.loads(db.get_client_status().wait())["Healthy"]

    ask_for("start")
    assert read == b"before"
    db[b"k"] = b"after"
    watch.wait()
    old[b"k"] = b"stale"
    with fails(1007):  # The gateway no longer knows of the conflict, so it must refuse.
        old.commit().wait()
    assert db[b"k"] == b"after"


class Relay:
    """Stands between the library and the gateway, and cuts the library off at each commit."""

    def __init__(self, port, gateway_port):
        self.listener = socket.create_server(("127.0.0.1", port))
        self.gateway_port = gateway_port
        self.deliver = False
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        while True:
            library = wire_client.Connection(self.listener.accept()[0])
            gateway = wire_client.Connection.to(self.gateway_port)
            while (frame := library.receive())[1] != wire_client.COMMIT:
                gateway.send(*frame)
                library.send(*gateway.receive())
            if self.deliver:
                gateway.send(*frame)
                gateway.receive()
            self.held = gateway, frame
            library.close()


def lose_commits(db, folder, dead_port, relay_port, gateway_port):
    relay = Relay(relay_port, gateway_port)
    path = os.path.join(folder, "relayed.cluster")
    with open(path, "w") as file:
        file.write(f"kvgate:x@127.0.0.1:{dead_port},localhost:{relay_port}")
    tr = fdb.open(path).create_transaction()

    for relay.deliver, total in [(True, 1), (False, 1)]:
        tr.add(b"count", counter(1))
        with fails(1021):
            tr.commit().wait()
        # Whatever the old connection is sent now comes too late.
        gateway, frame = relay.held
        gateway.send(*frame)
        with contextlib.suppress(ConnectionResetError):
            assert gateway.receive() is None
        assert db[b"count"] == counter(total)
        tr.on_error(fdb.FDBError(1021)).wait()
        assert tr[b"count"] == counter(total)


def write(db):
    db[b"k"] = b"v"


def read_but_not_write(db, rows):
    assert pairs(db[:]) == rows
    with fails(6000):
        db[b"k"] = b"mine"


def watch_an_unwritten_database(db):
    _, watch = db.get_and_watch(b"k")
    print("watching", flush=True)
    watch.wait()


def be_refused(db):
    for attempt in [lambda: db[b"k"], lambda: db.set(b"k", b"v")] * 2:
        with fails(6000):
            attempt()


def begin_on_an_unwritten_database(db):
    old, early = db.create_transaction(), db.create_transaction()
    old.set_read_version(1)
    with fails(1007):
        old[b"k"].wait()
    assert not early[b"k"].present()
    db[b"k"] = b"v"
    assert pairs(early[:]) == []
    early[b"k"] = b"stale"
    with fails(1020):
        early.commit().wait()


def fill_the_store(db):
    with fails(1510):
        for number in range(10_000):
            db[b"%d" % number] = b"v" * 100_000
    assert db[b"0"] == b"v" * 100_000
