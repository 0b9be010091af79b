"""TLS on the listeners, both those that frame their own bytes and those that speak HTTP."""

import os
import socket
import ssl
from contextlib import closing
from pathlib import Path

import pytest
import tarantool

from tests.protocols.fdb import launch
from tests.protocols.fdb.clients import secure
from tests.support.admin import Admin
from tests.support.gateway import open_http, until
from tests.support.tls import Authority

LISTENERS = ["tarantool", "riak_http", "fdb"]
INIT = "box.cfg{} box.schema.space.create('s'):create_index('primary')"


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def make_secure(make_gateway, authority):
    def make(**tls):
        gateway = make_gateway(
            *LISTENERS, tls=authority.issue() | tls, tarantool={"init": "init.lua"}
        )
        (gateway.folder / "init.lua").write_text(INIT)
        gateway.config["listen"]["admin"] = {"address": gateway.ports["admin"], "tls": False}
        return gateway

    return make


def shake_hands(port, context):
    connection = socket.create_connection(("127.0.0.1", port), 30)
    return context.wrap_socket(connection, server_hostname="localhost")


def answers(connection):
    """Tarantool greets whatever it is sent, and Riak answers this."""
    try:
        connection.sendall(b"GET /ping HTTP/1.1\r\nHost: localhost\r\n\r\n")
        return connection.recv(9) in (b"Tarantool", b"HTTP/1.1 ")
    except (ssl.SSLError, ConnectionError):
        return False


def admitted(gateway, context):
    found = set()
    for name in ("tarantool", "riak_http"):
        with shake_hands(gateway.ports[name], context) as connection:
            found.add(answers(connection))
    [both] = found
    return both


def test_large_values_pass_both_ways(make_secure, authority):
    gateway = make_secure().start()
    value = os.urandom(900_000)
    options = {"transport": "ssl", "ssl_ca_file": authority.path}
    with closing(
        tarantool.Connection("127.0.0.1", gateway.ports["tarantool"], **options)
    ) as client:
        for key in range(12):
            client.replace("s", [key, value])
        assert client.select("s").data == [[key, value] for key in range(12)]
        assert [one["tls"] for one in Admin(gateway).get("/api/clients")["clients"]] == [True]
    with closing(open_http(gateway.ports["riak_http"], authority.context())) as riak:
        riak.request("PUT", "/buckets/b/keys/k?returnbody=true", value * 9, {"Content-Type": "a/b"})
        assert riak.getresponse().read() == value * 9
    launch.run(gateway, secure.move_much, FDB_TLS_CA_FILE=authority.path)


def test_a_client_without_tls_gets_nothing_and_holds_up_no_stop(make_secure):
    gateway = make_secure().start()
    silent = [socket.create_connection(("127.0.0.1", gateway.ports[name])) for name in LISTENERS]
    for name in LISTENERS:
        with socket.create_connection(("127.0.0.1", gateway.ports[name]), 30) as plain:
            assert not answers(plain)
    until(lambda: "TLS failed with 127.0.0.1" in gateway.log())
    gateway.stop()
    for connection in silent:
        connection.close()


@pytest.mark.parametrize("demand", ["required", "optional"])
def test_client_certificates(make_secure, authority, tmp_path, demand):
    gateway = make_secure(client_ca=authority.path, client_certificates=demand).start()
    assert admitted(gateway, authority.context(authority.issue("client")))
    assert not admitted(gateway, authority.context(Authority(tmp_path).issue("client")))
    assert admitted(gateway, authority.context()) == (demand == "optional")


def test_the_fdb_library_checks_the_gateway_and_shows_its_own_certificate(
    make_secure, authority, tmp_path
):
    gateway = make_secure(**authority.issue("db.test"), client_ca=authority.path).start()
    identity = authority.issue("client")
    good = {
        "FDB_TLS_CA_FILE": authority.path,
        "FDB_TLS_CERTIFICATE_FILE": identity["certificate"],
        "FDB_TLS_KEY_FILE": identity["key"],
        "FDB_TLS_VERIFY_PEERS": "Check.Valid=1,S.CN=db.test",
    }
    launch.run(gateway, secure.write, **good)
    for change, code, cause in [
        ({"FDB_TLS_VERIFY_PEERS": ""}, 2107, "IP address mismatch"),
        ({"FDB_TLS_VERIFY_PEERS": "S.CN=other"}, 2107, "hostname mismatch"),
        ({"FDB_TLS_VERIFY_PEERS": "S.O=Example"}, 2108, "peer rules"),
        ({"FDB_TLS_CA_FILE": Authority(tmp_path).path}, 2107, "not trusted"),
        ({"FDB_TLS_KEY_FILE": "/none"}, 2107, "cannot use /none"),
    ]:
        assert cause in launch.run(gateway, secure.is_refused, code, **good | change)


def test_a_reload_changes_the_certificate_and_drops_no_connection(make_secure, authority):
    gateway = make_secure().start()
    ports = [gateway.ports[name] for name in ("tarantool", "riak_http")]

    def serials():
        with (
            shake_hands(ports[0], authority.context()) as a,
            shake_hands(ports[1], authority.context()) as b,
        ):
            return {a.getpeercert()["serialNumber"], b.getpeercert()["serialNumber"]}

    first = serials()
    kept = [shake_hands(port, authority.context()) for port in ports]
    files, renewed = gateway.config["tls"], authority.issue(days=3)
    Path(renewed["certificate"]).replace(files["certificate"])
    assert "the certificate's key" in gateway.reload() and serials() == first
    Path(renewed["key"]).replace(files["key"])
    assert "reloaded" in gateway.reload() and not serials() & first
    for connection in kept:
        with connection:
            assert answers(connection)
    assert "certificate expires in 3.0 days" in str(Admin(gateway).get("/api/status")["problems"])
    del gateway.config["tls"]
    assert "takes a restart" in gateway.reload()


@pytest.mark.parametrize(
    ("tls", "message"),
    [
        (True, "TLS needs files"),
        ({"certificate": "none.pem"}, "none.pem as a certificate, in PEM: No such file"),
        ({"cert": "a"}, "certificate"),
        ({"certificate": "a", "client_certificates": "required"}, "with client_ca"),
    ],
)
def test_mistakes(make_gateway, tls, message):
    assert message in make_gateway("riak_http", tls=tls).start_refused()
