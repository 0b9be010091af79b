"""Gateways on a redis store, seen through their Riak listeners, and a proxy that loses a reply."""

import contextlib
import json
import re
import select
import socket
import threading
from collections import Counter

import yaml

from tests.gateway.app.commands import request
from tests.support.gateway import ROOT, free_port


def gateway_on(make_gateway, section):
    """Not yet started. Buckets named local* stay in memory."""
    return make_gateway(
        "riak_http",
        stores={"main": section, "near": {"type": "memory", "durability": "none"}},
        routes=[{"match": "riak/*/local*", "store": "near"}, {"match": "*", "store": "main"}],
        riak={"bucket_types": {"counters": {"datatype": "counter"}}},
    )


def example(make_gateway, name, ports):
    """The gateway of a file in conf/, with `ports` in place of those of its store's address."""
    config = yaml.safe_load((ROOT / "conf" / name).read_text())
    section, left = config["stores"]["main"], iter(ports)
    moved = re.sub(r":\d+", lambda _: f":{next(left)}", json.dumps(section["address"]))
    section["address"] = json.loads(moved)
    return make_gateway(*config.pop("listen"), **config)


def _counter(gateway, method, key, body=None):
    path = f"/types/counters/buckets/b/datatypes/{key}"
    headers = {"Content-Type": "application/json"}
    return request(gateway.ports["riak_http"], method, path, body, headers)


def increment(gateway, key, by=1):
    """Returns "counted", "unknown", or "refused" with the reason."""
    status, body = _counter(gateway, "POST", key, str(by))
    assert status in (204, 503), body
    if status == 204:
        return "counted"
    return "unknown" if body.startswith(b"outcome unknown") else f"refused: {body.decode()}"


def count(gateway, key):
    """None while the store is out of service."""
    status, body = _counter(gateway, "GET", key)
    assert status in (200, 404, 503), body
    return {200: lambda: json.loads(body)["value"], 404: lambda: 0, 503: lambda: None}[status]()


class Incrementers:
    """Threads that increment each of `keys` in turn, three on each gateway, inside a `with`."""

    def __init__(self, gateways, keys):
        self.keys, self.log, self.failures = keys, [], []
        self.stopping = threading.Event()
        self.threads = [threading.Thread(target=self._run, args=(g,)) for g in gateways * 3]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        for thread in self.threads:
            thread.join()
        assert self.failures == []

    def _run(self, gateway):
        try:
            while True:
                for key in self.keys:
                    if self.stopping.is_set():
                        return
                    self.log.append((key, increment(gateway, key)))
        except Exception as failure:
            self.failures.append(failure)

    def tally(self, outcome):
        return Counter(key for key, seen in self.log if seen == outcome)

    def outcomes(self):
        return {outcome for _, outcome in self.log}


class ReplyLoser(contextlib.ExitStack):
    """A proxy. When a client sends `marker`, the server gets it and answers, and the client's
    connection is cut instead. That happens once, and `marked` counts how often it was sent."""

    def __init__(self, server, marker):
        super().__init__()
        self.server_port, self.marker, self.marked = server.port, marker, 0
        self.listener = self.enter_context(socket.create_server(("127.0.0.1", free_port())))
        self.callback(self.listener.shutdown, socket.SHUT_RDWR)
        self.address = "{}:{}".format(*self.listener.getsockname())
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        with contextlib.suppress(OSError):
            while client := self.listener.accept()[0]:
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client):
        server = socket.create_connection(("127.0.0.1", self.server_port))
        with contextlib.suppress(OSError), client, server:
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                (server if source is client else client).sendall(data)
                if source is client and b"EVALSHA" in data and self.marker in data:
                    self.marked += 1
                    if self.marked == 1:
                        server.recv(1)
                        return
