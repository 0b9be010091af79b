"""Sends the same seeded requests to kvgate and to the real Tarantool, and compares the replies.

python -m tests.protocols.tarantool.differential [--operations N] [--seed N] [--store TYPE]
"""

import argparse
import contextlib
import socket
import sys
import tempfile
from collections import Counter
from pathlib import Path

import msgpack

from tests.protocols.tarantool.generator import Round
from tests.protocols.tarantool.oracle.replay import DATA, ERROR_FLAG, ERROR_MESSAGE
from tests.protocols.tarantool.support import tarantool_gateway
from tests.support.tarantool_server import TarantoolServer

ROUND_OPERATIONS, BATCH = 500, 100
DUPLICATE, KEY_CHANGED, BAD_RECTANGLE = 3, 94, 101
# A write with both of a pair of faults may be refused for either.
INTERCHANGEABLE = [{DUPLICATE, KEY_CHANGED}, {DUPLICATE, BAD_RECTANGLE}]


class Server:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), 60)
        self.socket.recv(128, socket.MSG_WAITALL)
        self.unpacker = msgpack.Unpacker(
            strict_map_key=False,
            unicode_errors="surrogateescape",
            object_pairs_hook=lambda pairs: dict(sorted(pairs, key=lambda pair: pair[0])),
        )

    def read_value(self):
        while True:
            with contextlib.suppress(msgpack.OutOfData):
                return self.unpacker.unpack()
            self.unpacker.feed(self.socket.recv(1 << 20) or sys.exit("a server has hung up"))

    def replies(self, count):
        """Each is (error code or 0, data or message), in the order of the requests."""
        replies = {}
        for _ in range(count):
            _, header, body = self.read_value(), self.read_value(), self.read_value()
            replies[header[1]] = header[0] & ~ERROR_FLAG, body.get(DATA, body.get(ERROR_MESSAGE))
        return [replies[sync] for sync in range(count)]


def comparable(request, reply):
    """Text, so that 1, 1.0 and true differ. Messages are left out, as most have been reworded."""
    code, data = reply
    if code != 0:
        return code
    rows = [repr(row) for row in data]
    return sorted(rows) if request.unordered else rows


def first_difference(servers, requests, outcomes):
    packets = b"".join(request.packed(sync) for sync, request in enumerate(requests))
    for server in servers:
        server.socket.sendall(packets)
    for request, ours, real in zip(
        requests, *(s.replies(len(requests)) for s in servers), strict=True
    ):
        outcomes[request.op, "refused" if real[0] else "rows" if real[1] else "nothing"] += 1
        differs = comparable(request, ours) != comparable(request, real)
        if differs and {ours[0], real[0]} not in INTERCHANGEABLE:
            return f"{request}\n  kvgate:    {ours}\n  Tarantool: {real}"
    return None


def compare(folder, operations, seed=0, store="memory"):
    """Returns the differences, at most one for each round, and a count of the real outcomes."""
    gateway = tarantool_gateway(folder / "kvgate", store=store, users={})
    differences, outcomes = [], Counter()
    real = TarantoolServer(
        folder / "real", "box.schema.user.grant('guest', 'super')", "wal_mode = 'none'"
    )
    with real, contextlib.ExitStack() as stack:
        stack.callback(gateway.start().stop)
        servers = [Server(gateway.ports["tarantool"]), Server(real.port)]
        for number in range(seed, seed + operations // ROUND_OPERATIONS):
            round_ = Round(number)
            found = first_difference(servers, [round_.setup()], outcomes)
            for _ in range(ROUND_OPERATIONS // BATCH):
                requests = [round_.request() for _ in range(BATCH)]
                found = found or first_difference(servers, requests, outcomes)
            if found:
                differences.append(f"seed {number}: {round_.indexes}\n  {found}")
    return differences, outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first round")
    parser.add_argument("--store", choices=["memory", "log"], default="memory")
    with tempfile.TemporaryDirectory() as folder:
        differences, outcomes = compare(Path(folder), **vars(parser.parse_args()))
    print(*differences, sep="\n")
    for (op, outcome), count in sorted(outcomes.items()):
        print(f"{op:8}{outcome:8}{count:8}")
    print(f"{outcomes.total()} operations, {len(differences)} differences")
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
