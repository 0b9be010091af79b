"""Two ways to talk to the things listener: the Python package, and plain HTTP."""

import json
import secrets
import urllib.parse

from kvgate_things import Site

from tests.protocols.riak.client import Client


def open_site(gateway, name=None, **options):
    name = name or f"s{secrets.token_hex(6)}"
    return Site(f"http://127.0.0.1:{gateway.ports['things']}/{name}", **options)


class Api(Client):
    def __init__(self, gateway, site=None, headers=None):
        super().__init__(gateway, "things", headers)
        self.site = site or f"s{secrets.token_hex(6)}"

    def call(self, method, path, body=None, headers=None, **query):
        """The status, and the reply's JSON."""
        target = f"/{self.site}/{path}?{urllib.parse.urlencode(query, doseq=True)}"
        sent = body if isinstance(body, bytes | None) else json.dumps(body)
        reply = self.send(method, target, sent, headers)
        is_json = reply.headers.get_content_type() == "application/json"
        return reply.status, json.loads(reply.body) if is_json else None

    def done(self, method, path, body=None, **query):
        status, reply = self.call(method, path, body, **query)
        assert status < 300, reply
        return reply

    def refusal(self, method, path, body=None, headers=None, **query):
        status, reply = self.call(method, path, body, headers, **query)
        return status, reply["error"]["message"]

    def save(self, name, properties, kind="link", **members):
        return self.done(
            "PUT", f"things/{name}", {"kind": kind, "properties": properties, **members}
        )

    def names(self, **query):
        """Through all the pages."""
        found, page = [], {"next": None}
        while not found or page["next"]:
            page = self.done("POST", "query", {**query, "after": page["next"]})
            found += [thing["name"] for thing in page["things"]]
            if not page["things"]:
                break
        return found
