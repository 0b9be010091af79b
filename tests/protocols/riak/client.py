"""Small clients of the Riak listeners, which change nothing that they send or get."""

import http.client
import json
import secrets
import socket
from dataclasses import dataclass

from tests.protocols.riak.oracle.replay import REQUEST_CODES, PbConnection, encode

BUCKET_TYPES = {
    "counters": {"datatype": "counter"},
    "sets": {"datatype": "set"},
    "gsets": {"datatype": "gset"},
    "maps": {"datatype": "map"},
    "hlls": {"datatype": "hll"},
    "siblings": {"allow_mult": True},
    "lww": {"last_write_wins": True, "allow_mult": False, "dvv_enabled": False},
}


def fresh_name():
    return f"b{secrets.token_hex(6)}"


def fresh_bucket(bucket_type=None):
    prefix = f"/types/{bucket_type}" if bucket_type else ""
    return f"{prefix}/buckets/{fresh_name()}"


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    def json(self):
        assert self.status == 200, self.body
        return json.loads(self.body)


class Client:
    """One connection. `headers` go with every request."""

    def __init__(self, gateway, listener="riak_http", headers=None):
        self.connection = http.client.HTTPConnection("127.0.0.1", gateway.ports[listener], 30)
        self.headers = headers or {}

    def send(self, method, path, body=None, headers=None):
        typed = {} if body is None else {"Content-Type": "text/plain"}
        self.connection.request(method, path, body, typed | self.headers | (headers or {}))
        response = self.connection.getresponse()
        return Reply(response.status, response.headers, response.read())

    def get(self, path, headers=None):
        return self.send("GET", path, None, headers)

    def put(self, path, body="v", headers=None):
        return self.send("PUT", path, body, headers)

    def delete(self, path, headers=None):
        return self.send("DELETE", path, None, headers)

    def post_json(self, path, document):
        return self.send("POST", path, json.dumps(document), {"Content-Type": "application/json"})

    def set_props(self, path, **props):
        body = json.dumps({"props": props})
        return self.put(f"{path}/props", body, {"Content-Type": "application/json"})

    def close(self):
        self.connection.close()


class RefusedError(Exception):
    pass


class PbClient(PbConnection):
    """One Protocol Buffers connection. Messages are dicts, as in the oracle's cases."""

    def __init__(self, gateway):
        super().__init__(("127.0.0.1", gateway.ports["riak_pb"]))
        self.sock = socket.create_connection(self.address, 30)

    def reply(self):
        name, message = self.receive()
        if name == "RpbErrorResp":
            raise RefusedError(message["errmsg"])
        return message

    def send_request(self, name, /, **message):
        request = f"{name}Req" if name.startswith("Dt") else f"Rpb{name}Req"
        self.send(REQUEST_CODES[request], encode(request, message))

    def ask(self, name, /, **message):
        self.send_request(name, **message)
        return self.reply()

    def stream(self, name, /, **message):
        pieces = [self.ask(name, **message)]
        while not pieces[-1].get("done"):
            pieces.append(self.reply())
        return pieces

    def put(self, bucket, key, value="v", **options):
        content = value if isinstance(value, dict) else {"value": value}
        return self.ask("Put", bucket=bucket, key=key, content=content, **options)

    def put_many(self, bucket, contents):
        """In one pipeline. `contents` is by key."""
        for key, content in contents.items():
            self.send_request("Put", bucket=bucket, key=key, content=content)
        assert [self.reply() for _ in contents] == [{}] * len(contents)

    def values(self, bucket, key, **options):
        reply = self.ask("Get", bucket=bucket, key=key, **options)
        return [content["value"] for content in reply.get("content", [])]

    def start_tls(self, context):
        self.send(255, b"")
        assert self.reply() == {}
        self.sock = context.wrap_socket(self.sock, server_hostname="localhost")
        return self

    def log_in(self, user, password):
        assert self.ask("Auth", user=user, password=password) == {}
        return self
