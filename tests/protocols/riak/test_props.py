"""Properties, and the configuration of bucket types."""

import time

import pytest

from tests.protocols.riak.client import Client, fresh_bucket


def test_shown_properties_can_be_sent_back(riak):
    bucket = fresh_bucket("sets")
    props = riak.get(f"{bucket}/props").json()["props"] | {"owner": {"team": "search"}}
    assert riak.set_props(bucket, **props).status == 204
    assert riak.get(f"{bucket}/props").json()["props"] == props


def test_n_val_bounds_quorums(riak):
    bucket = fresh_bucket()
    riak.set_props(bucket, n_val=5)
    assert [riak.put(f"{bucket}/keys/k?w={w}").status for w in (5, 6)] == [204, 400]


def test_a_bucket_with_hooks_refuses_writes(riak):
    bucket = fresh_bucket()
    riak.put(f"{bucket}/keys/k", "kept")
    riak.set_props(bucket, precommit=[{"mod": "validate", "fun": "json"}])
    for refused in (riak.put(f"{bucket}/keys/k"), riak.delete(f"{bucket}/keys/k")):
        assert (refused.status, "commit hooks" in refused.text) == (501, True)
    assert riak.get(f"{bucket}/keys/k").text == "kept"
    riak.set_props(bucket, precommit=[])
    assert riak.put(f"{bucket}/keys/k").status == 204


@pytest.mark.parametrize(
    ("props", "status", "cause"),
    [
        ({"search_index": "people"}, 501, "search"),
        ({"consistent": True}, 501, "consistent"),
        ({"allow_mult": "maybe"}, 400, "not_boolean"),
        ({"write_once": True}, 400, "write_once"),
        ({"note": "x" * 1024 * 1024}, 413, "1048576 bytes"),
    ],
)
def test_a_refused_change_sets_nothing(riak, props, status, cause):
    bucket = fresh_bucket()
    refused = riak.set_props(bucket, n_val=1, **props)
    assert (refused.status, cause in refused.text) == (status, True)
    assert riak.get(f"{bucket}/props").json()["props"]["n_val"] == 3


def test_layers_override_in_order_and_survive_a_crash(make_gateway):
    types = {"default": {"allow_mult": True}, "t": {"n_val": 1, "r": "ALL", "w": 1}}
    gateway = make_gateway("riak_http", riak={"bucket_types": types}).start()
    riak = Client(gateway)
    assert riak.set_props("/types/t", n_val=2, w=2, allow_mult="false").status == 204
    assert riak.set_props("/types/t/buckets/b", n_val=4).status == 204
    riak = Client(gateway.crash_and_restart())
    props = riak.get("/types/t/buckets/b/props").json()["props"]
    assert (props["r"], props["w"], props["n_val"]) == ("all", 2, 4)
    for path, status in (("/types/t/buckets/b/keys/k", 200), ("/buckets/b/keys/k", 300)):
        riak.put(path)
        riak.put(path)
        assert riak.get(path).status == status


def test_data_types_need_no_configuration(make_gateway):
    riak = Client(make_gateway("riak_http").start())
    reply = riak.post_json("/types/sets/buckets/b/datatypes/k?returnbody=true", {"add": "a"})
    assert reply.json()["value"] == ["a"]


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ({"bucket_types": {"t": {"alow_mult": True}}}, "allow_mult"),
        ({"bucket_types": {"t": {"datatype": "list"}}}, "not one of counter"),
        ({"bucket_types": {"t": {"datatype": "set", "allow_mult": False}}}, "must be true"),
        ({"bucket_types": {"t": {"search_index": "i"}}}, "search is not implemented"),
        ({"bucket_types": {"default": {"datatype": "set"}}}, "cannot have a datatype"),
        ({"bucket_types": {"a/b": {}}}, "no / or *"),
        ({"hosts": ["riak:8098"]}, "no scheme or port"),
    ],
)
def test_a_mistake_in_the_section_is_located(make_gateway, section, cause):
    said = make_gateway("riak_http", riak=section).start_refused()
    assert "kvgate.yaml:" in said
    assert cause in said


def test_a_type_that_has_data_cannot_be_removed_or_changed(make_gateway):
    types = {"tags": {"datatype": "set"}, "unused": {"datatype": "map"}}
    gateway = make_gateway("riak_http", riak={"bucket_types": types}).start()
    Client(gateway).post_json("/types/tags/buckets/b/datatypes/k", {"add": "a"})
    gateway.stop()
    for hiding in ({}, {"tags": {"datatype": "map"}}):
        gateway.config["riak"]["bucket_types"] = hiding
        assert "tags: {datatype: set}" in gateway.start_refused()
    gateway.config["riak"]["bucket_types"] = {"tags": {"datatype": "set"}}
    assert Client(gateway.start()).get("/types/tags/buckets/b/datatypes/k").json()["value"] == ["a"]


def test_a_routes_ttl_expires_objects_and_old_clocks_cover_nothing_new(make_gateway):
    routes = [{"match": "riak/*", "store": "main", "ttl": "1s"}]
    riak = Client(
        make_gateway("riak_http", routes=routes, riak={"bucket_types": {"t": {}}}).start()
    )
    key = "/types/t/buckets/b/keys/k"
    clock = riak.put(f"{key}?returnbody=true").headers["X-Riak-Vclock"]
    deadline = time.monotonic() + 30
    while riak.get(key).status != 404:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    riak.put(key, "unseen")
    assert riak.put(f"{key}?returnbody=true", "stale", {"X-Riak-Vclock": clock}).status == 300
