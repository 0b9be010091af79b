"""Reverting a record, and all that one user did."""

import json
import random

import pytest

from tests.gateway.history.support import (
    PAGES,
    PEOPLE,
    SECTIONS,
    USERS,
    History,
    person,
    prepare,
    riak_as,
    tarantool_as,
)


@pytest.fixture
def gateway(make_gateway):
    users = USERS | {
        "watcher": {"password": "secret", "grants": {"system/admin": "read", "riak/*": "read"}},
        "janitor": {"password": "secret", "grants": {"system/admin": "admin", "riak/*": "write"}},
    }
    made = make_gateway("tarantool", "riak_http", **SECTIONS | {"users": users})
    made.config["stores"]["main"]["durability"] = "none"
    return prepare(made).start()


def test_a_revert_is_a_new_version_that_obeys_the_schema(gateway):
    history = History(gateway)

    def revert(**body):
        sent = json.dumps({"collection": PEOPLE, "key": 1, **body})
        return history.send("POST", "/api/record/revert", sent)

    with tarantool_as(gateway, "root") as root:
        root.eval("box.space.people:create_index('name', {parts = {'name'}})")
        root.insert("people", [1, "Ada", 0])
        root.replace("people", [1, "Eve", 0])
        first, second = history.versions(PEOPLE, 1)
        assert revert(version=first["version"], if_version=first["version"]).status == 409
        assert revert(version=first["version"] - 1).status == 404
        assert revert(verison=first["version"]).status == 400

        made = revert(at=first["at"], if_version=second["version"], comment="As it was").body
        assert root.select("people", "Ada", index="name").data == [[1, "Ada", 0]]
        last = history.versions(PEOPLE, 1)[-1]
        assert (last["version"], last["comment"]) == (made["version"], "As it was")

        root.insert("people", [2, "Eve", 0])
        assert revert(version=second["version"]).status == 409
        with tarantool_as(gateway, "mallory") as mallory:
            mallory.replace("people", [1, "spam", 0])
        root.insert("people", [3, "Ada", 0])
        assert history.revert("mallory", dry_run=False) == {"1": "failed"}
        assert root.select("people", 1).data == [[1, "spam", 0]]


def test_a_riak_object_comes_back_under_a_new_clock(gateway):
    history, path = History(gateway), "/buckets/pages/keys/k"
    with riak_as(gateway, "alice") as alice, riak_as(gateway, "mallory") as mallory:
        alice.put(path, "good", {"X-Riak-Index-topic_bin": "c"})
        seen = [alice.get(path)]
        mallory.put(path, "spam")
        seen.append(alice.get(path))
        mallory.delete(path)
        assert history.revert("mallory", dry_run=False) == {"k": "restored"}
        now = alice.get(path)
        assert now.text == "good"
        assert alice.get("/buckets/pages/index/topic_bin/c").json() == {"keys": ["k"]}
        for stale in seen:
            assert now.headers["X-Riak-Vclock"] != stale.headers["X-Riak-Vclock"]
            assert alice.put(path, "lost", {"If-Match": stale.headers["ETag"]}).status == 412


def test_one_users_changes_are_undone_after_a_dry_run(gateway):
    history = History(gateway)
    with (
        tarantool_as(gateway, "alice") as alice,
        tarantool_as(gateway, "mallory") as mallory,
        riak_as(gateway, "mallory") as riak,
    ):
        for number in range(1, 6):
            alice.insert("people", [number, "good", 0])
        mallory.replace("people", [5, "harmless", 0])
        for number in (1, 1, 3, 4, 6):
            mallory.replace("people", [number, "spam", 0])
        mallory.delete("people", 2)
        alice.replace("people", [3, "mended", 0])
        alice.replace("people", [4, "mended", 0])
        mallory.replace("people", [4, "spam", 0])
        riak.put("/buckets/pages/keys/ad", "spam")
        since = history.versions(PEOPLE, 1)[1]["at"]
        before = alice.select("people").data

        outcomes = {"1": "restored", "2": "restored", "3": "left", "4": "merged", "6": "deleted"}
        assert history.revert("mallory", since, collections="tarantool/*") == outcomes
        planned = history.post("/api/records/revert", user="mallory", since=since)
        assert planned["totals"] == {
            "restored": 2,
            "deleted": 2,
            "merged": 1,
            "left": 1,
            "failed": 0,
        }
        assert alice.select("people").data == before

        mallory.replace("people", [7, "later", 0])
        done = history.revert("mallory", since, until=planned["until"], dry_run=False)
        assert done == outcomes | {"ad": "deleted"}
        names = {number: name for number, name, _ in alice.select("people")}
        assert names == {1: "good", 2: "good", 3: "mended", 4: "mended", 5: "harmless", 7: "later"}
        assert riak.get("/buckets/pages/keys/ad").status == 404
        assert history.story(PEOPLE, 1)[-1] == ("root", person(1, "good"))
        assert history.revert("mallory", since, dry_run=False) == {"3": "left", "7": "deleted"}
    assert '/api/records/revert {"user": "mallory"' in gateway.log()


def test_a_unique_value_that_the_user_moved_to_another_record_comes_back(gateway):
    with tarantool_as(gateway, "root") as root, tarantool_as(gateway, "mallory") as mallory:
        root.eval("box.space.people:create_index('name', {parts = {'name'}})")
        before = [root.insert("people", [number, f"n{number}", 0])[0] for number in range(30)]
        mallory.delete("people", 0)
        for number in range(1, 31):
            mallory.replace("people", [number, f"n{number - 1}", 0])
        planned = History(gateway).revert("mallory")
        assert History(gateway).revert("mallory", dry_run=False) == planned
        assert root.select("people").data == before


def test_no_revert_puts_a_tuple_under_a_primary_key_that_has_gone(gateway):
    history = History(gateway)
    with tarantool_as(gateway, "root") as root:
        root.insert("people", [1, "Ada", 7])
        [old] = history.get("/api/records/changes", collection=PEOPLE)["changes"]
        root.eval("box.space.people.index.primary:alter{parts = {'visits'}}")
        history.revert("root", dry_run=False)
        asked = json.dumps({"collection": PEOPLE, "id": old["id"], "version": old["version"]})
        assert "another primary key" in history.refusal("POST", "/api/record/revert", asked)[1]
        assert root.select("people").data == root.select("people", 7).data == [[1, "Ada", 7]]


def test_a_truncation_is_undone(gateway):
    with tarantool_as(gateway, "root") as root, tarantool_as(gateway, "mallory") as mallory:
        root.eval("for i = 1, 1100 do box.space.people:insert{i, 'x', i} end")
        before = root.select("people").data
        mallory.call("box.space.people:truncate")
        assert root.select("people").data == []
        assert len(History(gateway).revert("mallory", dry_run=False)) == 1000
        assert root.select("people").data == before


def test_reverting_two_users_in_any_order_leaves_the_third_ones_writes(gateway):
    chance, history, expected = random.Random(12), History(gateway), {}
    with (
        tarantool_as(gateway, "root") as root,
        tarantool_as(gateway, "alice") as alice,
        tarantool_as(gateway, "mallory") as mallory,
    ):
        for turn in range(400):
            client, key = chance.choice([root, alice, mallory]), chance.randrange(60)
            if chance.random() < 0.2:
                if client.delete("people", key).data and client is root:
                    expected.pop(key, None)
            else:
                client.replace("people", [key, "x", turn])
                expected |= {key: turn} if client is root else {}
        # Each round takes out the last run of one user's writes to each record.
        for _ in range(12):
            for user in ("alice", "mallory"):
                history.revert(user, dry_run=False)
        assert {key: turn for key, _, turn in root.select("people")} == expected


def test_history_takes_the_grants_of_its_collection(gateway):
    with tarantool_as(gateway, "mallory") as mallory, riak_as(gateway, "mallory") as riak:
        mallory.insert("people", [1, "spam", 0])
        riak.put("/buckets/pages/keys/k", "spam")
    watcher, janitor = History(gateway, "watcher"), History(gateway, "janitor")
    assert len(watcher.versions(PAGES, "k")) == 1
    for path in ("versions", "diff"):
        assert watcher.refusal("GET", f"/api/record/{path}", collection=PEOPLE, key=1)[0] == 403
    assert watcher.refusal("GET", "/api/records/changes", collection=PEOPLE)[0] == 403
    hidden = {"collection": f"system/history/{PEOPLE}"}
    assert History(gateway).refusal("GET", "/api/records", **hidden)[0] == 403

    asked = {"user": "mallory", "since": 0, "dry_run": False}
    assert watcher.refusal("POST", "/api/records/revert", json.dumps(asked))[0] == 403
    done = janitor.post("/api/records/revert", **asked)
    assert ([one["key"] for one in done["records"]], done["denied_collections"]) == (["k"], 1)
    erase = json.dumps({"collection": PAGES, "until": done["until"]})
    assert janitor.refusal("POST", "/api/records/erase-history", erase)[0] == 403


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"since": 0}, "name whose changes"),
        ({"user": "mallory"}, "give `since`"),
        ({"user": "mallory", "since": "yesterday"}, "since: 'yesterday' is not a time"),
        ({"user": "mallory", "since": 1798761600000}, "is not a time"),
        ({"user": "mallory", "since": 0, "collection": PEOPLE}, '"collection" is not known'),
        ({"user": "mallory", "since": 0, "dry_run": "no"}, "true or false"),
        ({"user": "mallory", "since": 0, "collections": "riak/x"}, "no collection that matches"),
    ],
)
def test_a_mistake_in_a_request_is_named(gateway, body, message):
    assert message in History(gateway).refusal("POST", "/api/records/revert", json.dumps(body))[1]
