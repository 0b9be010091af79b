"""Framing, pipelining and their limits, on a bare socket."""

import struct
import zlib

import pytest

from tests.protocols.aerospike.clients import (
    ADMIN,
    ALL_BINS,
    DELETE,
    INFO,
    MESSAGE,
    READ,
    WRITE,
    frame,
    info,
    key_fields,
    message,
    op,
    raw,
)

ADD_ONE = op(5, b"n", 1, struct.pack(">q", 1))


def replies(connection, requests):
    first = connection.exchange(b"".join(requests), None)
    return first + [line for _ in requests[1:] for line in connection.exchange(b"", None)]


def test_a_pipeline_is_run_and_answered_in_order(gateway, set_name):
    fields, setless = key_fields(set_name, 1), key_fields(set_name, 1, named_set="")
    requests, expected = [], []
    for n in range(1, 151):
        requests += [message(WRITE, fields, [ADD_ONE]), message(READ | ALL_BINS, fields)]
        expected += [f"rc=0 gen={n} ttl=never", f"rc=0 gen={n} ttl=never | n={n}"]
        if n % 50 == 0:
            requests += [
                message(READ | ALL_BINS, setless),
                message(0, fields),
                frame(INFO, b"status\n"),
            ]
            expected += [expected[-1], "rc=4", "status\tok\n"]
    requests += [
        message(READ | ALL_BINS, setless),
        message(WRITE | DELETE, setless),
        message(READ, fields),
    ]
    expected += ["rc=0 gen=150 ttl=never | n=150", "rc=0", "rc=2"]
    with raw(gateway) as connection:
        assert replies(connection, requests) == expected


def test_the_generation_goes_from_65535_to_1(gateway, set_name):
    write = message(WRITE, key_fields(set_name, 1), [ADD_ONE])
    with raw(gateway) as connection:
        for _ in range(65534 // 4681):
            connection.sock.sendall(write * 4681)
            connection.sock.makefile("rb").read(30 * 4681)
        assert replies(connection, [write] * 2) == [
            "rc=0 gen=65535 ttl=never",
            "rc=0 gen=1 ttl=never",
        ]


def test_a_request_may_come_a_byte_at_a_time(gateway, set_name):
    request = message(WRITE, key_fields(set_name, 1), [ADD_ONE])
    with raw(gateway) as connection:
        for byte in request[:-1]:
            connection.sock.sendall(bytes([byte]))
        assert connection.exchange(request[-1:], None) == ["rc=0 gen=1 ttl=never"]


def test_a_message_that_is_cut_short_changes_nothing(gateway, set_name):
    fields = key_fields(set_name, 1)
    body = message(WRITE, fields, [ADD_ONE, ADD_ONE])[8:]
    with raw(gateway) as connection:
        cut = [frame(MESSAGE, body[:size]) for size in range(len(body))]
        assert set(replies(connection, cut)) == {"rc=4"}
        assert connection.exchange(message(READ, fields), None) == ["rc=2"]


@pytest.mark.parametrize(
    ("kind", "limit"), [(MESSAGE, 128 << 20), (INFO, 4 << 20), (ADMIN, 64 << 10)]
)
def test_an_oversized_frame_is_refused_before_it_is_sent(gateway, kind, limit):
    with raw(gateway) as connection:
        head = bytes([2, kind]) + (limit + 1).to_bytes(6, "big")
        assert connection.exchange(head, None) == ["rc=13"]
        assert connection.exchange(b"", None) == ["connection closed"]


def test_an_info_request_holds_up_to_1024_commands(gateway):
    with raw(gateway) as connection:
        *answered, last = connection.exchange(frame(INFO, b"status\n" * 2000), None)
    assert answered == ["status\tok\n"] * 1024
    assert last.startswith("status\tERROR:13:a request may hold at most 1024 commands")


def test_a_set_cannot_be_named_so_as_to_forge_info_replies(gateway):
    with raw(gateway) as connection:
        write = message(WRITE, key_fields("a:objects=9;\n", 1), [ADD_ONE])
        assert connection.exchange(write, None) == ["rc=4"]
    assert "objects=9" not in info(gateway, "sets")


def compressed(request, announced=None):
    return frame(4, (announced or len(request)).to_bytes(8, "big") + zlib.compress(request))


def test_requests_and_replies_may_be_compressed(gateway, set_name):
    text = b"ab" * 50_000
    put = message(WRITE, key_fields(set_name, 1), [op(2, b"t", 3, text)])
    get = message(READ | ALL_BINS | 0x80, key_fields(set_name, 1))
    with raw(gateway) as connection:
        assert connection.exchange(compressed(put), None) == ["rc=0 gen=1 ttl=never"]
        connection.sock.sendall(get)
        stream = connection.sock.makefile("rb")
        head = stream.read(8)
        body = stream.read(int.from_bytes(head[2:], "big"))
    assert head[1] == 4
    assert len(body) < 1000
    assert zlib.decompress(body[8:]).endswith(text)


def test_a_compressed_request_must_be_what_it_announces(gateway, set_name):
    put = message(WRITE, key_fields(set_name, 1), [op(2, b"t", 3, b"x" * 1000)])
    with raw(gateway) as connection:
        for bad in (
            compressed(put, len(put) - 1),
            compressed(put, len(put) + 1),
            compressed(compressed(put)),
            frame(4, compressed(put)[8:-5]),
            frame(4, b""),
        ):
            assert connection.exchange(bad, None) == ["rc=4"]
        assert connection.exchange(compressed(put, 1 << 40), None) == ["rc=13"]
        assert connection.exchange(message(READ, key_fields(set_name, 1)), None) == ["rc=2"]
