"""The listener's own checks and limits, and the cluster file that it writes."""

import struct

import pytest

from tests.protocols.fdb import launch
from tests.protocols.fdb import wire_client as wire
from tests.support.gateway import free_port

SET, CLEAR_RANGE, ADD, STAMPED_KEY = 0, 1, 2, 14


@pytest.fixture
def ungreeted(shared_gateway):
    connection = wire.Connection.to(shared_gateway.ports["fdb"])
    yield connection
    connection.close()


@pytest.fixture
def client(ungreeted, tmp_path):
    assert ungreeted.call(wire.HELLO, wire.hello(tmp_path.name.encode()))[0] == 0
    return ungreeted


def everything(client, max_rows=0):
    limits = struct.pack("<QBII", 0, 0, max_rows, 0)
    code, body = client.call(wire.RANGE, limits + wire.string(b"") + wire.string(b"\xff\xff"))
    assert code == 0
    return body[8], body[9:]


def test_a_bad_hello_is_refused(ungreeted):
    assert ungreeted.call(wire.HELLO, wire.hello(b"a/b"))[0] == 2104
    assert ungreeted.receive() is None


def test_a_later_library_is_served(ungreeted):
    assert ungreeted.call(wire.HELLO, wire.hello(version=7) + b"a field to come")[0] == 0
    assert ungreeted.call(40, b"a request to come")[0] == 2000
    assert ungreeted.call(wire.VERSION)[0] == 0


def test_another_library_is_pointed_out_in_the_log(shared_gateway, ungreeted):
    ungreeted.socket.sendall(struct.pack("<IQ", 40, 0x0FDB00B073000000) + bytes(40))
    assert ungreeted.receive() is None
    assert "kvgate's libfdb_c.so" in shared_gateway.log()


@pytest.mark.parametrize(
    ("mutations", "code"),
    [
        ([(SET, b"k" * 10_001, b"")], 2102),
        ([(SET, b"k", b"v" * 100_001)], 2103),
        ([(SET, b"\xff\xff", b"")], 2004),
        ([(CLEAR_RANGE, b"b", b"a")], 2005),
        ([(STAMPED_KEY, bytes(10) + b"\1\0\0\0", b"")], 2000),
        ([(50, b"k", b"")], 2018),
        ([(ADD, b"b", b"1"), (ADD, b"a", b"1")], 2000),
        ([(ADD, b"a", b"1"), (SET, b"b", b""), (ADD, b"a", b"1")], 2000),
        ([(SET, b"", b"")] * 210_000, 2101),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_a_bad_commit_writes_nothing(client, mutations, code):
    assert client.call(wire.COMMIT, wire.commit((SET, b"good", b""), *mutations))[0] == code
    assert everything(client) == (0, b"")


def test_a_malformed_request_spoils_no_other(client):
    whole = wire.commit((SET, b"k", b"v"))
    requests = [(wire.COMMIT, whole), (wire.COMMIT, whole[:-1]), (99, b""), (wire.GET, b"short")]
    requests += [(wire.HELLO, wire.hello()), (wire.RANGE, bytes(20)), (wire.VERSION, b"")]
    for number, request in enumerate(requests):
        client.send(number, *request)
    replies = [client.receive()[:2] for _ in requests]
    assert replies == list(enumerate([0, 2000, 2000, 2000, 2000, 2000, 0]))


def test_an_oversized_request_is_refused_at_its_header(client):
    client.socket.sendall(wire.HEADER.pack(10_000_009, 3, wire.COMMIT))
    assert client.receive()[:2] == (3, 2101)
    assert client.receive() is None


def test_a_page_is_bounded(client):
    sets = [(SET, b"%02d" % number, bytes(100_000)) for number in range(30)]
    assert client.call(wire.COMMIT, wire.commit(*sets))[0] == 0
    more, rows = everything(client, max_rows=2**32 - 1)
    assert more and len(rows) == 11 * 100_010


def test_watches_are_bounded_and_can_be_cancelled(client):
    body = wire.string(b"\xff" + bytes(29_999)) + b"\0"
    for number in range(4500):
        client.send(number, wire.WATCH, body)
    first_refused, code, _ = client.receive()
    assert code == 1032 and 4400 < first_refused < 4500
    for _ in range(first_refused + 1, 4500):
        client.receive()
    client.send(5, wire.UNWATCH)
    assert client.receive() == (5, 1101, b"")
    client.send(6, wire.WATCH, body)
    assert client.receive()[:2] == (6, 2000)


def test_the_cluster_file_follows_the_port_and_keeps_its_description(make_gateway):
    gateway = make_gateway("fdb").start()
    path, old_port, port = launch.cluster_file(gateway), gateway.ports["fdb"], free_port()
    text = path.read_text()
    assert text.startswith("kvgate:") and text.endswith(f"@127.0.0.1:{old_port}\n")
    gateway.stop()
    path.write_text(text := text.replace("kvgate:", "renamed:"))
    gateway.config["listen"]["fdb"] = f"127.0.0.1:{port}"
    gateway.start()
    assert path.read_text() == text.replace(f":{old_port}\n", f":{port}\n")


@pytest.mark.parametrize("text", ["prod:abc@db.invalid:4500\n", "a:b@db.invalid:1:tls", "notes"])
def test_someone_elses_file_is_left_alone(make_gateway, text):
    gateway = make_gateway("fdb", fdb={"cluster_file": "app.cluster"})
    (gateway.folder / "app.cluster").write_text(text)
    gateway.start()
    assert (gateway.folder / "app.cluster").read_text() == text
    assert f":{gateway.ports['fdb']}" in (gateway.folder / "app.cluster.kvgate").read_text()
    assert "app.cluster.kvgate" in gateway.log()


def test_a_file_that_names_the_gateway_is_kept(make_gateway):
    gateway = make_gateway("fdb", fdb={"cluster_file": "app.cluster"})
    text = f"# ours\ndocker:docker@127.0.0.1:{gateway.ports['fdb']}"
    (gateway.folder / "app.cluster").write_text(text)
    gateway.start()
    assert (gateway.folder / "app.cluster").read_text() == text
    assert not (gateway.folder / "app.cluster.kvgate").exists()


def test_a_cluster_file_that_cannot_be_written_stops_the_start(make_gateway):
    gateway = make_gateway("fdb", fdb={"cluster_file": "missing/fdb.cluster"})
    assert "cannot write the cluster file" in gateway.start_refused()
