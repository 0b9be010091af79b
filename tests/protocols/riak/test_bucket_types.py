"""Bucket types that are created while the gateway runs."""

import json

import pytest

from tests.gateway.app.commands import kvgate
from tests.protocols.riak.client import Client, PbClient
from tests.support.admin import Admin, basic

SET = '{"props": {"datatype": "set"}}'
TAGS = "/types/tags/buckets/b/datatypes/k"


def command(gateway, *words):
    return kvgate("bucket-type", *words, "--admin", str(gateway.ports["admin"]))


def test_a_created_type_serves_at_once_and_lasts(make_gateway, store):
    gateway = make_gateway("riak_http", "riak_pb", store=store).start()
    assert Client(gateway).post_json(TAGS, {"add": "a"}).status == 404
    assert "no bucket type `tags`" in command(gateway, "activate", "tags").stderr
    assert command(gateway, "create", "tags", SET).stdout == "tags (active, set, created)\n"
    assert command(gateway, "activate", "tags").returncode == 0
    assert Client(gateway).post_json(TAGS, {"add": "a"}).status == 204
    assert command(gateway, "update", "tags", '{"props": {"n_val": 5}}').returncode == 0
    gateway.crash_and_restart()
    pb = PbClient(gateway)
    assert pb.ask("DtFetch", bucket="b", key="k", type="tags")["value"] == {"set_value": ["a"]}
    assert pb.ask("GetBucketType", type="tags")["props"]["n_val"] == 5
    pb.ask("SetBucketType", type="tags", props={"n_val": 4})
    assert "\n  n_val: 4\n" in command(gateway, "status", "tags").stdout
    listed = command(gateway, "list").stdout.splitlines()
    assert (listed[0], listed[-1]) == (
        "default (active, configured)",
        "tags (active, set, created)",
    )


def test_the_configuration_takes_a_type_over_but_hides_nothing(make_gateway):
    gateway = make_gateway("riak_http", riak={"bucket_types": {"old": {"datatype": "hll"}}}).start()
    command(gateway, "create", "tags", SET)
    assert Client(gateway).post_json(TAGS, {"add": "a"}).status == 204
    assert Client(gateway).set_props("/types/old", n_val=7).status == 204
    assert Client(gateway).set_props("/types/old/buckets/b", datatype="hll").status == 204
    gateway.stop()
    gateway.config["riak"] = {"bucket_types": {"tags": {"datatype": "map"}}}
    assert "tags: {datatype: set}" in gateway.start_refused()
    gateway.config["riak"] = {"bucket_types": {"tags": {"datatype": "set"}}}
    assert Client(gateway.start()).get(TAGS).json()["value"] == ["a"]
    assert Admin(gateway).get("/api/riak/bucket-types/tags")["configured"]
    assert json.loads(command(gateway, "create", "old", "--json").stdout)["props"]["n_val"] == 3
    assert "datatype" not in Client(gateway).get("/types/old/buckets/b/props").json()["props"]


def test_the_api_takes_the_grants_that_it_would_through_riak(make_gateway):
    users = {"owner": {"password": "p", "grants": {"riak/mine/*": "admin"}}}
    gateway = make_gateway("riak_http", users=users).start()
    anyone, owner = Admin(gateway), Admin(gateway, basic("owner", "p"))
    for admin, path, status in [
        (anyone, "mine/create", 403),
        (anyone, "sets/update", 403),
        (owner, "sets/update", 403),
        (owner, "mine/create", 200),
    ]:
        assert admin.send("POST", f"/api/riak/bucket-types/{path}").status == status
    assert anyone.refusal("GET", "/api/riak/bucket-types/mine")[0] == 403
    assert [item["name"] for item in owner.get("/api/riak/bucket-types")] == ["mine"]


@pytest.mark.parametrize(
    ("path", "body", "status", "said"),
    [
        ("sets/create", {}, 409, "exists already"),
        ("made/create", {}, 409, "exists already"),
        ("a%2Fb/create", {}, 400, "no / or *"),
        ("t/create", {"datatype": "set"}, 400, '{"props": {...}}'),
        ("t/create", {"props": {"datatype": "tree"}}, 400, "datatype"),
        ("t/create", {"props": {"datatype": "set", "allow_mult": False}}, 400, "allow_mult"),
        ("t/create", {"props": {"active": False}}, 400, "inactive"),
        ("t/create", {"props": {"consistent": True}}, 501, "consistent"),
        ("made/update", {"props": {"datatype": "set"}}, 400, "set once"),
        ("t/update", {}, 404, "no bucket type"),
    ],
)
def test_refusals(gateway, path, body, status, said):
    admin = Admin(gateway)
    admin.send("POST", "/api/riak/bucket-types/made/create")
    found, message = admin.refusal("POST", f"/api/riak/bucket-types/{path}", json.dumps(body))
    assert (found, said in message) == (status, True), message
    assert "t" not in [item["name"] for item in admin.get("/api/riak/bucket-types")]
