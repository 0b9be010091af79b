"""One thing at a time, over plain HTTP; and who may reach it."""

import json
import random
import urllib.parse
from contextlib import closing
from datetime import datetime, timedelta

import pytest

from tests.protocols.things.support import Api
from tests.support.admin import Admin, basic

PROPERTIES = {
    "title": 'é "\\\n\x00 😀 <b>',
    "numbers": [0, -1, 2**63 - 1, -(2**63), 0.1, 1.0, 1e300, -5e-324],
    "nested": {"z": None, "a": [True, False, {}, []]},
    "": "",
}


def test_a_thing_comes_back_as_it_was_saved(api):
    name = "a/b c+d%é?"
    path = f"things/{urllib.parse.quote(name, safe='+')}"
    body = {"kind": "link", "properties": PROPERTIES, "creator": "ada", "comment": "First"}
    status, saved = api.call("PUT", path, b"\xef\xbb\xbf" + json.dumps(body).encode())
    assert (status, saved["name"], saved["kind"], saved["creator"]) == (201, name, "link", "ada")
    assert saved["saved"] == {"creator": "ada", "date": saved["date"], "comment": "First"}
    assert json.dumps(saved["properties"]) == json.dumps(PROPERTIES)
    assert api.call("GET", path) == (200, saved)

    status, again = api.call("PUT", path, {"properties": {"n": 1}})
    assert (status, again["kind"], again["properties"]) == (200, "link", {"n": 1})
    assert (again["creator"], again["date"]) == ("ada", saved["date"])
    assert again["saved"]["creator"] == "anonymous" and again["version"] > saved["version"]
    made = api.done("POST", "things", {"kind": "user", "properties": {}, "date": 1e9})
    assert api.done("GET", f"things/{made['name']}")["date"] == "2001-09-09T01:46:40.000000Z"
    assert api.call("DELETE", path) == (204, None)
    assert [api.call(method, path)[0] for method in ("GET", "DELETE")] == [404, 404]


def test_dates_are_read_and_spelt_as_the_calendar_has_them(api):
    chance, epoch = random.Random(3), datetime(1970, 1, 1)
    edges = [datetime(year, 3, 1) for year in (2000, 2023, 2024, 2100, 2400)] + [
        datetime(2028, 1, 1)
    ]
    moments = [edge - timedelta(microseconds=step) for edge in edges for step in (0, 1)]
    moments += [epoch + timedelta(microseconds=chance.randrange(2**57)) for _ in range(200)]
    for number, moment in enumerate([epoch, *moments]):
        spelt = f"{moment:%Y-%m-%dT%H:%M:%S.%f}Z"
        assert api.save(number, {}, date=spelt)["date"] == spelt
    for query in ("until=1970-01-01", "until=1970-01-01T01:00:00+01:00"):
        assert [one["name"] for one in api.get(f"/{api.site}/things?{query}").json()["things"]] == [
            "0"
        ]


def test_a_write_can_name_the_version_that_it_replaces(api):
    first = api.save("a", {}, version=0)["version"]
    second = api.save("a", {}, version=first)["version"]
    body = {"properties": {"lost": True}}
    for stale in (0, first):
        status, message = api.refusal("PUT", "things/a", body | {"version": stale})
        assert status == 409 and f"at version {second}" in message
    assert api.call("DELETE", "things/a", version=first)[0] == 409
    for headers in ({"If-Match": f'"{first}"'}, {"If-None-Match": "*"}):
        assert api.call("PUT", "things/a", body, headers)[0] == 412
    assert api.call("PUT", "things/b", body, {"If-Match": "*"})[0] == 412
    assert api.call("PUT", "things/a", body, {"If-Match": "W/x"})[0] == 400
    tag = api.get(f"/{api.site}/things/a").headers["ETag"]
    assert api.call("DELETE", "things/a", None, {"If-Match": tag})[0] == 204


def test_each_save_is_a_version(api):
    saves = [api.save("a", {"n": n}, creator=f"user{n}", comment=f"Step {n}") for n in range(3)]
    api.done("DELETE", "things/a", creator="ada", comment="Gone")
    page = api.done("GET", "things/a/versions", limit=2)
    older = api.done("GET", "things/a/versions", after=page["next"])
    deletion, *versions = page["versions"] + older["versions"]
    assert (deletion["action"], deletion["creator"], deletion["comment"]) == (
        "delete",
        "ada",
        "Gone",
    )
    assert versions == [
        {"version": one["version"], "action": "save", **one["saved"], "thing": one}
        for one in reversed(saves)
    ]
    for one in saves:
        assert api.done("GET", "things/a", version=one["version"]) == one
        assert api.done("GET", "things/a", at=one["saved"]["date"]) == one
    assert api.call("GET", "things/a", at=deletion["date"])[0] == 404

    asked = {"to": saves[1]["version"], "version": 0, "creator": "bob", "comment": "Back"}
    back = api.done("POST", "things/a/revert", asked)
    assert (back["properties"], back["creator"]) == ({"n": 1}, "user0")
    assert (back["saved"]["creator"], back["saved"]["comment"]) == ("bob", "Back")
    assert api.call("POST", "things/a/revert", asked)[0] == 409
    assert api.names(where={"n": 1}) == ["a"]
    changes = api.done("GET", "changes", limit=2)["changes"]
    assert [(one["name"], one["creator"]) for one in changes] == [("a", "bob"), ("a", "ada")]


def test_reverting_a_creator_keeps_what_others_changed_since(api):
    def revert(creator):
        done = api.done("POST", "revert", {"creator": creator, "since": 0, "dry_run": False})
        return {one["name"]: one["outcome"] for one in done["things"]}

    api.save("a", {"title": "Good", "url": "u", "score": 1, "old": 1}, creator="ada")
    api.save("a", {"title": "Spam", "score": 2, "old": 1, "ad": 1}, "ad", creator="eve")
    api.save("a", {"title": "Spam", "score": 3, "ad": 1, "new": 1}, "ad", creator="bob")
    api.save("a", {"title": "Worse", "score": 2, "ad": 1, "new": 1}, "ad", creator="mallory")
    api.save("a", {"title": "Worse", "score": 2, "ad": 1, "new": 2}, "ad", creator="bob")
    api.save("b", {"text": "Spam"}, creator="eve")
    api.save("b", {"text": "Rewritten"}, creator="bob")
    assert revert("mallory") == {"a": "merged"}
    assert revert("eve") == {"a": "merged", "b": "left"}
    assert revert("mallory") == {}
    thing = api.done("GET", "things/a")
    assert thing["properties"] == {"title": "Good", "url": "u", "score": 3, "new": 2}
    assert thing["kind"] == "link"

    api.save("c", {}, creator="eve")
    planned = api.done("POST", "revert", {"creator": "eve", "since": 0})
    api.save("c", {"later": 1}, creator="eve")
    api.save("d", {"n": 1}, creator="ada")
    first = api.save("d", {"n": 2}, creator="eve")["saved"]["date"]
    api.save("d", {"n": 2, "m": 1}, creator="eve")
    api.done("POST", "revert", {"creator": "eve", "since": first, "until": first, "dry_run": False})
    assert planned["dry_run"] and api.done("GET", "things/d")["properties"] == {"n": 1, "m": 1}
    assert revert("eve") == {"b": "left", "c": "deleted", "d": "restored"}
    assert api.done("GET", "things/d")["properties"] == {"n": 1}


def deep(levels):
    return [deep(levels - 1)] if levels else 1


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "message"),
    [
        ("PUT", "things/a", {"properties": {}}, 400, "needs a `kind`"),
        ("PUT", "things/a", {"kind": "k"}, 400, "needs `properties`"),
        ("PUT", "things/a", {"kind": "k", "propertys": {}}, 400, '"propertys" is not known'),
        ("PUT", "things/a", {"kind": [], "properties": {}}, 400, "kind takes a string"),
        ("PUT", "things/a", b"[]", 400, "must be a JSON object"),
        ("PUT", "things/a", b'{"properties": {"n": 1, "n": 2}}', 400, "duplicate object key"),
        ("PUT", "things/a", b'{"properties": {"n": 9223372036854775808}}', 400, "too big integer"),
        ("PUT", "things/a", b'{"properties": {"n": "\xff"}}', 400, "0xff"),
        ("PUT", "things/%ff", {}, 400, "UTF-8"),
        ("PUT", "things/" + "n" * 1025, {}, 413, "1024 bytes"),
        ("GET", "things/a/b", None, 404, "%2F"),
        ("POST", "query", {"limit": 0}, 400, "limit takes"),
        ("POST", "query", {"after": "xyz"}, 400, "`after` takes"),
        ("POST", "query", {"since": "1960-01-01"}, 400, "from 1970 on"),
        ("POST", "query", {"kind": 1}, 400, "kind takes a string"),
        ("POST", "query", {"where": {"n": {">": 1}}}, 400, 'where "n": ">" is not known'),
        ("POST", "query", {"where": {"n": {"gt": None}}}, 400, "a number or a string"),
        ("POST", "query", {"where": {"n": {"in": [0] * 101}}}, 413, "100 values"),
        ("POST", "query", {"where": {f"p{n}": 1 for n in range(17)}}, 413, "16 conditions"),
        ("POST", "query", {"sort": "p" * 256}, 413, "255 bytes"),
        ("POST", "revert", {"creator": "eve"}, 400, "give `since`"),
        ("PUT", "indexes", {"indexes": [{"where": ["a[]", "b[]"]}]}, 400, "one may be a list"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_mistake_is_named(api, method, path, body, status, message):
    refusal = api.refusal(method, path, body)
    assert refusal[0] == status and message in refusal[1]
    assert api.names() == []


def test_a_thing_may_reach_each_limit_and_not_pass_it(api):
    for make, most, message in [
        (lambda n: {f"p{i}": i for i in range(n)}, 1000, "1000 properties"),
        (lambda n: {"p" * n: 1}, 255, "255 bytes"),
        (lambda n: {"p": deep(n)}, 63, "nested 64 deep"),
        (lambda n: {"p": list(range(n))}, 9995, "10000 index entries"),
        (lambda n: {"p": "x" * n}, 2**20 - 8, "1048576 bytes"),
    ]:
        api.save("a", make(most))
        status, said = api.refusal("PUT", "things/a", {"properties": make(most + 1)})
        assert status == 413 and message in said
        assert api.done("GET", "things/a")["properties"] == make(most)


def test_logins_grants_and_other_origins(make_gateway):
    users = {
        "app": {"password": "secret", "grants": {"things/links": "write"}},
        "owner": {"password": "secret", "grants": {"things/*": "admin"}},
        "other": {"password": "secret", "grants": {"riak/*": "admin"}},
    }
    gateway = make_gateway("things", users=users).start()
    logins = {user: basic(user, "secret") for user in users}
    body = {"kind": "k", "properties": {}}
    reads = ["things/a", "things/a/versions", "things", "changes", "indexes", "invalidations"]
    with closing(Api(gateway, "links")) as api, closing(Api(gateway, "private")) as private:
        assert api.call("PUT", "things/a", body, logins["app"])[1]["creator"] == "app"
        for path in reads:
            assert api.call("GET", path)[0] == 401
            assert api.call("GET", path, None, logins["other"])[0] == 403
            assert private.call("GET", path, None, logins["app"])[0] == 403
        assert api.call("GET", "things/a", None, basic("app", "wrong"))[0] == 401
        indexes = {"indexes": [{"where": ["kind"], "sort": "n"}]}
        assert api.call("PUT", "indexes", indexes, logins["app"])[0] == 403
        assert api.call("PUT", "indexes", indexes, logins["owner"]) == (200, indexes)
        for foreign in ({"Origin": "https://evil.example"}, {"Sec-Fetch-Site": "cross-site"}):
            assert api.call("DELETE", "things/a", None, logins["app"] | foreign)[0] == 403

        users["anonymous"] = {"grants": {"things/links": "read"}}
        assert "reloaded" in gateway.reload()
        assert api.names() == ["a"]
        for method, path in [("PUT", "things/a"), ("DELETE", "things/a"), ("POST", "revert")]:
            assert api.call(method, path, body)[0] == 401

        # The account is kept beside the creator that a save names.
        api.call("PUT", "things/a", body | {"creator": "ada"}, logins["app"])
        admin = Admin(gateway, logins["owner"])
        last = admin.get("/api/record/versions", collection="things/links", key="a")["versions"][0]
        assert (last["user"], last["account"], last["value"]["kind"]) == ("ada", "app", "k")


def test_an_open_listener_answers_no_rebound_name(api):
    rebound = {"Host": "evil.example", "Sec-Fetch-Site": "same-origin"}
    assert api.call("GET", "things", None, rebound)[0] in (401, 403)
