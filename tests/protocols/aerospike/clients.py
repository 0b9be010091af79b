"""Two ways to talk to a gateway: the official client, and bytes on a socket."""

import base64
import socket
import struct
import time
from contextlib import closing

import aerospike
from aerospike_helpers.batch import records as batch
from aerospike_helpers.operations import operations

from tests.protocols.aerospike.oracle.replay import Connection
from tests.support.gateway import until

INFO, ADMIN, MESSAGE = 1, 2, 3
READ, ALL_BINS, WRITE, DELETE = 1 << 0, 1 << 1, 1 << 8, 1 << 9
PATIENT = {"total_timeout": 30000, "socket_timeout": 30000, "max_retries": 0}
EXPLAINED = {**PATIENT, "error_detail_verbosity": 2}

aerospike.set_log_level(aerospike.LOG_LEVEL_OFF)


def address_of(gateway):
    return ("127.0.0.1", gateway.ports["aerospike"])


def connect(gateway, **config):
    kinds = ("read", "write", "operate", "remove", "apply", "batch", "batch_parent_write")
    policies = {kind: PATIENT for kind in kinds} | {"info": {"timeout": 30000}}
    return closing(
        aerospike.client(
            {
                "hosts": [address_of(gateway)],
                "connect_timeout": 30000,
                "policies": policies,
                "lua": {"user_path": str(gateway.folder)},  # It keeps copies of its uploads there.
                **config,
            }
        )
    )


def await_reconnection(client, key):
    deadline = time.monotonic() + 30
    while True:
        try:
            return client.exists(key)
        except aerospike.exception.AerospikeError:
            assert time.monotonic() < deadline
            time.sleep(0.05)


def upload(client, folder, name, source):
    path = folder / f"{name}.lua"
    path.write_bytes(source if isinstance(source, bytes) else source.encode())
    client.udf_put(str(path))


def frame(kind, body):
    return bytes([2, kind]) + len(body).to_bytes(6, "big") + body


def field(kind, data):
    return struct.pack(">IB", len(data) + 1, kind) + data


def op(code, name=b"", particle_type=0, particle=b""):
    size = 4 + len(name) + len(particle)
    return struct.pack(">IBBxB", size, code, particle_type, len(name)) + name + particle


def message(flags, fields, ops=(), timeout_ms=0):
    head = b"\x16" + struct.pack("<I", flags)
    head += struct.pack(">9xIHH", timeout_ms, len(fields), len(ops))
    return frame(MESSAGE, head + b"".join(fields) + b"".join(ops))


def key_fields(set_name, key, named_set=None):
    digest = bytes(aerospike.calc_digest("test", set_name, key))
    named = set_name if named_set is None else named_set
    return [field(0, b"test"), field(1, named.encode()), field(4, digest)]


def raw(gateway):
    """A connection whose replies are decoded into lines of text."""
    connection = Connection(address_of(gateway))
    connection.sock = socket.create_connection(connection.address, 30)
    return closing(connection)


def info(gateway, command):
    with raw(gateway) as connection:
        [line] = connection.exchange(frame(INFO, f"{command}\n".encode()), None)
    return line.rstrip("\n").partition("\t")[2]


def ask(client, command):
    """An info command, through the official client."""
    return client.info_random_node(command).partition("\t")[2].rstrip("\n")


def offer(gateway, name, source):
    content = base64.b64encode(source.encode()).decode()
    arguments = f"filename={name}.lua;content={content};content-len={len(content)};udf-type=LUA;"
    return info(gateway, f"udf-put:{arguments}")


def register(gateway, name, source):
    """Quicker than upload(), after which the official client always waits two seconds."""
    assert offer(gateway, name, source) == "ok"


def put_all(client, set_name, records):
    """Each has its place in the list for its key."""
    writes = [
        batch.Write(("test", set_name, n), [operations.write(*pair) for pair in bins.items()])
        for n, bins in enumerate(records)
    ]
    written = client.batch_write(batch.BatchRecords(writes))
    assert {row.result for row in written.batch_records} == {0}


def create_index(gateway, name, definition):
    """Waits for it more closely than the official client does."""
    assert info(gateway, f"sindex-create:namespace=test;indexname={name};{definition}") == "ok"

    def is_built():
        answer = info(gateway, f"sindex-stat:namespace=test;indexname={name}")
        assert not answer.startswith("ERROR"), answer
        return "load_pct=100" in answer

    until(is_built)
