"""A gateway whose routes keep history, with accounts, and the calls that read and revert it."""

import json
from contextlib import closing

import tarantool

from tests.protocols.riak.client import Client
from tests.support.admin import Admin, basic

INIT = """
box.cfg{}
local format = {{'id', 'unsigned'}, {'name', 'string'}, {'visits', 'integer'}}
local people = box.schema.space.create('people', {format = format, if_not_exists = true})
people:create_index('primary', {if_not_exists = true})
"""
USERS = {
    "root": {"password": "secret", "grants": {"*": "admin"}},
    "alice": {"password": "secret", "grants": {"*": "write"}},
    "mallory": {"password": "secret", "grants": {"*": "write"}},
}
SECTIONS = {"users": USERS, "tarantool": {"init": "init.lua"}}
PEOPLE, PAGES = "tarantool/people", "riak/default/pages"


def prepare(gateway, history=True):
    (gateway.folder / "init.lua").write_text(INIT)
    gateway.config["routes"][-1]["history"] = history
    return gateway


def tarantool_as(gateway, user):
    port = gateway.ports["tarantool"]
    return closing(tarantool.Connection("127.0.0.1", port, user=user, password="secret"))


def riak_as(gateway, user):
    return closing(Client(gateway, headers=basic(user, "secret")))


class History(Admin):
    def __init__(self, gateway, user="root"):
        super().__init__(gateway, basic(user, "secret") if user else None)

    def post(self, path, **body):
        reply = self.send("POST", path, json.dumps(body))
        assert reply.status == 200, reply.body
        return reply.body

    def versions(self, collection, key, limit=100):
        """Oldest first."""
        found, page = [], {"next": None}
        while not found or page["next"]:
            before = {"before": page["next"]} if found else {}
            query = {"collection": collection, "key": key, "limit": limit, **before}
            page = self.get("/api/record/versions", **query)
            if not page["versions"]:
                break
            found += page["versions"]
        return found[::-1]

    def story(self, collection, key):
        return [
            (one["user"], one.get("value", one["action"])) for one in self.versions(collection, key)
        ]

    def at(self, collection, key, time):
        reply = self.send("GET", "/api/record/version", collection=collection, key=key, at=time)
        assert reply.status in (200, 404), reply.body
        return reply.body.get("value")

    def revert(self, user, since=0, **options):
        done = self.post("/api/records/revert", user=user, since=since, **options)
        return {one["key"]: one["outcome"] for one in done["records"]}


def person(number, name, visits=0):
    return {"id": number, "name": name, "visits": visits}
