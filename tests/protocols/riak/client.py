"""A small HTTP client for the Riak listener, which changes nothing that it sends or gets."""

import http.client
import json
import secrets
from dataclasses import dataclass

BUCKET_TYPES = {
    "counters": {"datatype": "counter"},
    "sets": {"datatype": "set"},
    "gsets": {"datatype": "gset"},
    "maps": {"datatype": "map"},
    "hlls": {"datatype": "hll"},
    "siblings": {"allow_mult": True},
    "lww": {"last_write_wins": True, "allow_mult": False, "dvv_enabled": False},
}


def fresh_bucket(bucket_type=None):
    prefix = f"/types/{bucket_type}" if bucket_type else ""
    return f"{prefix}/buckets/b{secrets.token_hex(6)}"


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
