"""Logins, grants, and web pages from other origins."""

import base64

import pytest

from tests.protocols.riak.client import Client, fresh_bucket
from tests.support.gateway import Gateway

USERS = {
    "root": {"password": "r:oot", "grants": {"riak/*": "admin"}},
    "writer": {"password": "w", "grants": {"riak/default/mine*": "write"}},
    "reader": {"password": "r", "grants": {"riak/default/mine*": "read"}},
}


def login(name, password=None):
    pair = f"{name}:{USERS[name]['password'] if password is None else password}"
    return {"Authorization": "Basic " + base64.b64encode(pair.encode()).decode()}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    gateway = Gateway(tmp_path_factory.mktemp("guarded"), "riak_http", users=USERS).start()
    root = Client(gateway, headers=login("root"))
    for bucket in ("mine", "secret"):
        assert root.put(f"/buckets/{bucket}/keys/k", bucket).status == 204
    yield gateway
    gateway.stop()


@pytest.mark.parametrize(
    "headers",
    [{}, login("root", "wrong"), login("nobody", ""), {"Authorization": "Bearer x"}],
)
def test_every_request_needs_its_own_login(guarded, headers):
    riak = Client(guarded)
    for path in ("/buckets/mine/keys/k", "/ping", "/stats"):
        assert riak.get(path, login("root")).status == 200
        refused = riak.get(path, headers)
        assert (refused.status, refused.headers["WWW-Authenticate"][:5]) == (401, "Basic")


@pytest.mark.parametrize("bucket", ["secret", "absent"])
def test_a_bucket_outside_the_grants_reveals_nothing(guarded, bucket):
    riak = Client(guarded, headers=login("writer"))
    reads = ["keys/k", "keys?keys=true", "index/$bucket/_", "index/t_bin/a", "props", "counters/k"]
    replies = [riak.get(f"/buckets/{bucket}/{path}") for path in reads]
    replies += [
        riak.get(f"/buckets/{bucket}/keys/k?r=9"),
        riak.get(f"/riak/{bucket}"),
        riak.put(f"/buckets/{bucket}/keys/k"),
        riak.delete(f"/buckets/{bucket}/keys/k"),
        riak.send("POST", f"/buckets/{bucket}/counters/k", "1"),
        riak.get(f"/types/sets/buckets/{bucket}/datatypes/k"),
        riak.post_json(f"/types/sets/buckets/{bucket}/datatypes/k", {"add": "a"}),
    ]
    assert [reply.status for reply in replies] == [403] * len(replies)
    assert riak.get("/buckets?buckets=true").json() == {"buckets": ["mine"]}


def test_levels(guarded):
    statuses = {}
    for user in USERS:
        riak = Client(guarded, headers=login(user))
        statuses[user] = [
            riak.get("/buckets/mine/keys/k").status,
            riak.put("/buckets/mine/keys/new").status,
            riak.set_props("/buckets/mine", n_val=2).status,
            riak.delete("/buckets/mine/props").status,
            riak.set_props("/types/sets", n_val=2).status,
        ]
    assert statuses == {
        "root": [200, 204, 204, 204, 204],
        "writer": [200, 204, 403, 403, 403],
        "reader": [200, 403, 403, 403, 403],
    }


def test_anonymous_may_be_given_grants(make_gateway):
    users = USERS | {"anonymous": {"grants": {"riak/default/public": "read"}}}
    riak = Client(make_gateway("riak_http", users=users).start())
    assert riak.put("/buckets/public/keys/k", "v", login("root")).status == 204
    assert riak.get("/buckets/public/keys/k").text == "v"
    assert riak.put("/buckets/public/keys/k").status == 403


def test_an_open_listener_ignores_logins(riak):
    assert riak.get("/ping", login("root")).status == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://evil.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1"},
        {"Referer": "http://127.0.0.1:{port}.evil.example/"},
        {"Referer": "http://127.0.0.1:{port}@evil.example/"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "evil.example:{port}", "Origin": "http://evil.example:{port}"},
        {"Host": "127.0.0.1.evil.example"},
        {"Host": "notlocalhost"},
    ],
)
def test_another_origin_can_neither_read_nor_write(gateway, riak, headers):
    port = gateway.ports["riak_http"]
    headers = {name: value.format(port=port) for name, value in headers.items()}
    key = f"{fresh_bucket()}/keys/k"
    riak.put(key, "kept")
    assert riak.get(key, headers).status == 403
    assert riak.send("POST", key, "changed", headers).status == 403
    kept = riak.get(key)
    assert (kept.text, kept.headers["Cross-Origin-Resource-Policy"]) == ("kept", "same-origin")


def test_the_listeners_own_names_and_pages_are_let_in(make_gateway):
    riak = Client(make_gateway("riak_http", riak={"hosts": "riak.test"}).start())
    for host in ("localhost:8098", "LOCALHOST", "db.localhost", "[::1]:8098", "riak.test:80"):
        own = {"Host": host, "Origin": f"http://{host}", "Referer": f"http://{host}/page"}
        assert riak.get("/ping", own | {"Sec-Fetch-Site": "same-origin"}).status == 200


def test_a_stored_page_runs_no_script_in_a_browser(guarded):
    riak, path = Client(guarded, headers=login("writer")), "/buckets/mine/keys/page"
    browser = {"User-Agent": "Mozilla/5.0", "Content-Type": "text/html"}
    stored = riak.put(f"{path}?returnbody=true", "<script></script>", browser)
    for reply in (stored, riak.get(path, browser)):
        assert reply.headers["Content-Security-Policy"] == "sandbox"
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
    assert riak.delete(path).status == 204


def test_an_anonymous_grant_elsewhere_admits_nobody(make_gateway):
    users = {**USERS, "anonymous": {"grants": {"system/admin": "read"}}}
    assert Client(make_gateway("riak_http", users=users).start()).get("/stats").status == 401
