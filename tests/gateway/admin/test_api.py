"""/api. The client checks each reply against the OpenAPI file."""

import json

import pytest

from tests.gateway.app.commands import request
from tests.protocols.fdb import launch
from tests.protocols.fdb.clients import secure
from tests.support.admin import SPEC, SPEC_PATH, Admin, check_against_spec
from tests.support.gateway import free_port, until
from tests.support.redis_servers import RedisServer


def test_the_openapi_file_describes_every_endpoint_and_its_grant(site):
    served = {(one["method"].lower(), one["path"], one["grant"]) for one in site.admin.get("/api")}
    described = {
        (method, path, operation["x-grant"])
        for path, methods in SPEC["paths"].items()
        for method, operation in methods.items()
        if operation.get("security") != []
    }
    assert served == described
    assert site.admin.get("/api/openapi.yaml") == SPEC_PATH.read_text()
    for method, path, grant in described:
        if (method, grant) == ("get", "read"):
            status = site.admin.send("GET", path.replace("{name}", "default")).status
            assert status == (400 if "record" in path else 200), path


def test_what_is_not_an_endpoint(site):
    for method, path, status in [("GET", "/api/nothing", 404), ("GET", "/api/reload", 405)]:
        with site.admin.open(method, path) as response:
            assert response.status == status
    assert site.admin.refusal("POST", "/api/reload", "[1]")[0] == 400
    assert site.admin.refusal("POST", "/api/reload", " " * 2**21)[0] == 413
    assert site.admin.refusal("GET", "/api/history", seconds=0) == (
        400,
        "seconds takes a number from 1 to 3600",
    )


def test_each_protocols_records_are_shown_and_found_by_the_key_that_is_shown(site):
    site.tarantool.replace("people", [2**64 - 1, "Ada"])
    site.tarantool.replace("pairs", ["é", -5, {1: 0.1 + 0.2}, float("inf")])
    site.aerospike.put(("test", "s", "42"), {"a": [1, "x"], "b": b"\x01"}, policy={"key": 1})
    site.aerospike.put(("test", "numbered", -7), {"m": {"k": True}})
    site.riak.put("/buckets/notes%FF/keys/a%2Fb%FE", "text")
    site.riak.post_json("/types/sets/buckets/tags/datatypes/t", {"add": "red"})
    launch.run(site.gateway, secure.write, 2)
    digest = site.aerospike.exists(("test", "numbered", -7))[0][3].hex()
    for collection, key, value in [
        ("tarantool/people", str(2**64 - 1), {"id": str(2**64 - 1), "name": "Ada"}),
        ("tarantool/pairs", '["é", -5]', ["é", -5, {"$pairs": [[1, 0.1 + 0.2]]}, "inf"]),
        ("aerospike/test/s", '"42"', {"a": [1, "x"], "b": {"$hex": "01"}}),
        ("aerospike/test/numbered", f"digest:{digest}", {"m": {"k": True}}),
        ("riak/default/notes\\xff", "a/b\\xfe", {"content_type": "text/plain", "value": "text"}),
        ("riak/sets/tags", "t", {"type": "set", "value": ["red"]}),
        ("fdb/kvgate", "a\\\\b\\x00\\xff", {"$hex": "0000"}),
    ]:
        assert collection in [
            one["name"] for one in site.admin.get("/api/collections")["collections"]
        ]
        [record] = site.admin.get("/api/records", collection=collection)["records"]
        assert (record["key"], record["value"]) == (key, value)
        assert site.admin.get("/api/record", collection=collection, key=key) == record
        assert site.admin.get("/api/record", collection=collection, id=record["id"]) == record
    assert site.admin.get("/api/record", collection="aerospike/test/numbered", key=-7)["bytes"] > 0
    assert site.admin.refusal("GET", "/api/record", collection="aerospike/test/s", key=42)[0] == 404
    assert (
        site.admin.refusal("GET", "/api/record", collection="tarantool/people", key="x")[0] == 400
    )
    assert site.admin.refusal("GET", "/api/records", collection="riak/default/none")[0] == 404


def pages(admin, path, member, **query):
    page = {"next": None}
    while True:
        page = admin.get(path, **query, **({"after": page["next"]} if page["next"] else {}))
        yield from page[member]
        if page["next"] is None:
            return


def test_listings_come_in_pages(site):
    names = [f"{i:03}" for i in range(7)]
    for name in ["", *names]:
        site.riak.put(f"/buckets/paged{name}/keys/k")
    for name in names:
        site.riak.put(f"/buckets/paged/keys/{name}", name * 100)
    found = pages(site.admin, "/api/collections", "collections", containing="paged0", limit=3)
    assert [one["name"] for one in found] == [f"riak/default/paged{name}" for name in names]
    query = {"collection": "riak/default/paged", "from": "002", "limit": 2, "max_value_bytes": 100}
    records = list(pages(site.admin, "/api/records", "records", **query))
    assert [(one["key"], "value" in one) for one in records] == [
        *((name, False) for name in names[2:]),
        ("k", True),
    ]


def test_activity_names_the_hot_key_the_client_and_what_was_refused(site):
    def is_hottest():
        for _ in range(200):
            site.tarantool.select("pairs", ["hot", 1])
        return site.admin.get("/api/hot-keys")[0]["key"] == '["hot", 1]'

    until(is_hottest)
    slow = site.admin.get("/api/slow")[0]
    assert (slow["operation"], slow["collection"], slow["key"]) == (
        "get",
        "tarantool/pairs",
        '["hot", 1]',
    )

    [client] = [
        one for one in site.admin.get("/api/clients")["clients"] if one["listener"] == "tarantool"
    ]
    assert client["operations"] >= 200 and client["address"] == slow["client"]

    job = {"inputs": "b", "query": [{"map": {"language": "javascript", "source": "function() {}"}}]}
    for _ in range(2):
        site.riak.post_json("/mapred", job)
    latest = site.admin.get("/api/unsupported")[0]
    assert (latest["protocol"], latest["count"]) == ("riak", 2) and "JavaScript" in latest[
        "message"
    ]

    until(lambda: site.admin.get("/api/status")["protocols"][0]["traffic"]["total"] >= 200)
    assert sum(site.admin.get("/api/history")["protocols"]["tarantool"]) > 0


@pytest.mark.parametrize("values", [0, 1])
def test_a_trace_is_filtered_and_hides_values_unless_asked(site, values):
    query = {"collection": "*/traced", "values": values, "limit": 2}
    with site.admin.open("GET", "/api/trace", **query) as stream:
        assert stream.readline() == b"\n"
        site.riak.put("/buckets/other/keys/k", "unseen")
        site.riak.put("/buckets/traced/keys/k", "private")
        site.riak.get("/buckets/traced/keys/k")
        text = stream.read().decode()
    lines = [json.loads(line) for line in text.splitlines() if line]
    for line in lines:
        check_against_spec("GET", "/api/trace", query, 200, "application/x-ndjson", line)
    assert [(line["operation"], line["key"]) for line in lines] == [("edit", "k"), ("get", "k")]
    assert ("private" in text) == bool(values)


def test_traces_are_limited_and_do_not_hold_up_a_stop(make_gateway):
    gateway = make_gateway("riak_http").start()
    admin = Admin(gateway)
    streams = [admin.open("GET", "/api/trace") for _ in range(8)]
    assert admin.refusal("GET", "/api/trace") == (503, "8 traces are running")
    gateway.stop()
    assert all(stream.read().strip() == b"" for stream in streams)


def test_the_configuration_is_shown_without_its_secrets(make_gateway, monkeypatch):
    monkeypatch.setenv("FROM_ENVIRONMENT", "s3cret4")
    nowhere = f"127.0.0.1:{free_port()}"
    gateway = make_gateway("riak_http", **{"x-anchor": "s3cret1"})
    (gateway.folder / "secret").write_text("s3cret2\n")
    grants = {"riak/*/tokens": "read"}
    gateway.config["users"] = {
        "a": {"password": "s3cret3", "grants": grants},
        "b": {"password": "${file:secret}", "grants": grants},
    }
    gateway.config["stores"] |= {
        "cache": {"type": "redis", "address": nowhere, "prefix": "${FROM_ENVIRONMENT}"},
        "far": {
            "type": "postgres",
            "address": nowhere,
            "password": "s3cret5",
            "user": "a:s3cret6@b",
        },
    }
    admin = Admin(gateway.start())
    config = admin.get("/api/config")["config"]
    assert config["users"]["a"] == {"password": "(hidden)", "grants": grants}
    assert config["stores"]["far"]["address"] == nowhere
    assert "s3cret" not in json.dumps([config, admin.get("/api/status"), admin.get("/metrics")])


def test_reload_changes_everything_or_nothing_and_leaves_an_audit_line(make_gateway):
    gateway = make_gateway("riak_http", log_format="json", log_level="error").start()
    admin = Admin(gateway)
    gateway.config["stores"]["disk"] = {"type": "log"}
    gateway.config["routes"].insert(0, {"match": "riak/*/images", "store": "dsik"})
    gateway.write_config()
    status, message = admin.refusal("POST", "/api/reload")
    assert status == 400 and 'did you mean "disk"' in message
    seen = admin.get("/api/status")
    assert (len(seen["stores"]), seen["problems"][-1]["kind"]) == (1, "configuration")

    gateway.config["routes"][0]["store"] = "disk"
    gateway.write_config()
    assert admin.send("POST", "/api/reload").status == 200
    seen = admin.get("/api/status")
    assert [route["store"] for route in seen["routes"]] == ["disk", "main"]
    assert "configuration" not in [problem["kind"] for problem in seen["problems"]]
    assert admin.get("/api/config")["config"]["stores"]["disk"] == {"type": "log"}

    lines = [json.loads(line) for line in gateway.log().splitlines() if line.startswith("{")]
    audits = [(one["user"], one["act"], one["outcome"]) for one in lines if one["level"] == "audit"]
    assert audits == [("anonymous", "/api/reload", "failed"), ("anonymous", "/api/reload", "done")]


def test_status_says_which_store_is_in_trouble(make_gateway):
    with RedisServer(free_port) as redis:
        stores = {"main": {"type": "memory", "max_memory": "64KB"}, "far": redis.store()}
        gateway = make_gateway("riak_http", store=lambda: stores)
        gateway.config["routes"].insert(0, {"match": "riak/*/far", "store": "far"})
        admin = Admin(gateway.start())

        def in_trouble():
            return {
                one["name"]
                for one in admin.get("/api/status")["problems"]
                if one["kind"] == "store"
            }

        until(lambda: in_trouble() == set())
    until(lambda: in_trouble() == {"far"})
    assert admin.get("/api/status")["health"] == "critical"
    assert admin.metric("store_up", store="far") == 0
    assert request(gateway.ports["riak_http"], "PUT", "/buckets/b/keys/k", "v" * 99999)[0] == 507
    until(lambda: in_trouble() == {"far", "main"})
