"""Moving off a Riak, and back."""

import threading

import pytest

from tests.backends.riak.support import QUIET, error_frame
from tests.gateway.app.commands import kvgate
from tests.gateway.app.commands import request as ask_admin
from tests.gateway.migration.support import ask, await_status, route, status
from tests.protocols.riak.client import RefusedError
from tests.support.gateway import until

PUT, LIST_KEYS, INDEX, DT_UPDATE = 11, 17, 25, 82
SIBLINGS = {"type": "siblings"}
HOOK = {"precommit": [{"modfun": {"module": "m", "function": "f"}}], "has_precommit": True}
RICH = {
    "value": "rich",
    "content_type": "text/x-rich",
    "charset": "utf-8",
    "content_encoding": "gzip",
    "links": [{"bucket": "b", "key": "z", "tag": "t"}, {"bucket": "b", "key": "a", "tag": "u"}],
    "usermeta": [{"key": "zeta", "value": "1"}, {"key": "X-Riak-Meta-Alpha", "value": "2"}],
    "indexes": [
        {"key": "n_int", "value": "-1180591620717411303424"},
        {"key": "t_bin", "value": "x"},
    ],
}


def contents(pb, name, key, **options):
    """The live siblings, less what is each server's own."""
    own = ("vtag", "last_mod", "last_mod_usecs")
    found = pb.ask("Get", bucket=name, key=key, **options).get("content", [])
    kept = [{k: v for k, v in each.items() if k not in own} for each in found]
    return sorted(
        (each for each in kept if not each.get("deleted")), key=lambda each: each["value"]
    )


def update(web, site, datatype, change, key="k"):
    reply = web.post_json(f"{site.path(datatype)}/datatypes/{key}", change)
    assert reply.status == 204, reply.text


def fetch(web, site, datatype, key="k"):
    reply = web.get(f"{site.path(datatype)}/datatypes/{key}")
    return reply.json() if reply.status != 404 else {"value": None}


def everything(site):
    pb, web = site.pb(), site.http()
    return {
        "objects": {key: contents(pb, site.name, key, **SIBLINGS) for key in "abcde"},
        "old counter": web.get(f"/buckets/{site.name}/counters/k").text,
        "props": pb.ask("GetBucket", bucket=site.name)["props"]["allow_mult"],
        **{
            (datatype, key): fetch(web, site, datatype, key)["value"]
            for datatype in ("counters", "sets", "gsets", "maps", "hlls")
            for key in ("k", "new")
        },
    }


def test_all_that_a_key_can_hold_moves_and_flows_back(site):
    pb, web, name = site.pb(), site.http(), site.name
    pb.put(name, "a", RICH, **SIBLINGS)
    for key in "bcd":
        for value in ("one", "two", RICH):
            pb.put(name, key, value, **SIBLINGS)
    web.set_props(f"/buckets/{name}", allow_mult=True)
    for step in ("12", "-5"):
        web.send("POST", f"/buckets/{name}/counters/k", step)
    update(web, site, "counters", {"increment": -40})
    for datatype in ("sets", "gsets", "hlls"):
        update(web, site, datatype, {"add_all": ["a", "b", "c"]})
    inner = {"n_counter": 2, "s_set": {"add_all": ["p", "q"]}, "r_register": "old"}
    fields = {**inner, "on_flag": "enable", "gone_counter": 1, "in_map": {"update": inner}}
    update(web, site, "maps", {"update": fields})
    before = everything(site)
    assert len(before["objects"]["b"]) == 3

    assert site.drive_to("switched")["mismatches"] == 0
    assert everything(site) == before

    seen = pb.ask("Get", bucket=name, key="b", **SIBLINGS)["vclock"]
    pb.put(name, "b", "resolved", vclock=seen, **SIBLINGS)
    pb.put(name, "c", "fourth", **SIBLINGS)
    pb.ask("Del", bucket=name, key="d", **SIBLINGS)
    pb.put(name, "e", RICH, **SIBLINGS)
    pb.put(name, "e", "beside", **SIBLINGS)
    web.send("POST", f"/buckets/{name}/counters/k", "100")
    update(web, site, "counters", {"increment": 2})
    update(web, site, "counters", {"increment": 0}, "new")
    update(web, site, "sets", {"add": "d", "remove": "a"})
    update(web, site, "sets", {"add": "d"}, "new")
    update(web, site, "sets", {"remove": "d"}, "new")
    web.delete(f"{site.path('gsets')}/keys/k")
    update(web, site, "gsets", {"add_all": ["b", "z"]})
    for key in ("k", "new"):
        update(web, site, "hlls", {"add_all": ["d", "e"]}, key)
    inner = {"n_counter": -7, "s_set": {"remove": "p"}, "r_register": "new"}
    fields = {**inner, "on_flag": "disable", "off_flag": "disable", "in_map": {"update": inner}}
    update(web, site, "maps", {"update": fields, "remove": ["gone_counter"]})
    update(
        web,
        site,
        "maps",
        {"update": {"e_set": {"add": "x"}, "e_map": {"update": {"n_counter": 1}}}},
        "new",
    )
    update(
        web,
        site,
        "maps",
        {"update": {"e_set": {"remove": "x"}, "e_map": {"remove": ["n_counter"]}}},
        "new",
    )
    after = everything(site)
    assert (after["old counter"], after["hlls", "k"], after["gsets", "k"]) == ("107", 5, ["b", "z"])

    site.drive_to("verified")
    assert everything(site) == after
    assert contents(site.direct(), name, "e", **SIBLINGS) == after["objects"]["e"]
    assert site.drive_to("switched")["mismatches"] == 0
    assert everything(site) == after


def test_vclocks_read_before_the_switch_discard_no_unseen_write(site):
    direct, pb, name = site.direct(), site.pb(), site.name
    keys = ("unchanged", "before", "after", "deleted", "rewritten", "back")
    for key in keys:
        direct.put(name, key, "one", **SIBLINGS)
        direct.put(name, key, "two", **SIBLINGS)
    seen = {key: direct.ask("Get", bucket=name, key=key, **SIBLINGS)["vclock"] for key in keys}
    site.drive_to("verified")
    for key in ("before", "deleted"):
        pb.put(name, key, "unseen", **SIBLINGS)
    pb.put(name, "rewritten", "two", vclock=seen["rewritten"], **SIBLINGS)
    site.drive_to("switched")
    for key in ("after", "back"):
        pb.put(name, key, "unseen", **SIBLINGS)

    def resolve(key, vclock):
        pb.put(name, key, "mine", vclock=vclock, **SIBLINGS)
        return {each["value"] for each in contents(pb, name, key, **SIBLINGS)}

    with pytest.raises(RefusedError, match="modified"):
        pb.put(name, "after", "x", vclock=seen["after"], if_not_modified=True, **SIBLINGS)
    assert resolve("unchanged", seen["unchanged"]) == {"mine"}
    assert resolve("after", seen["after"]) == {"mine", "unseen"}
    assert resolve("before", seen["before"]) >= {"mine", "unseen"}
    assert resolve("rewritten", seen["rewritten"]) == {"mine", "two"}
    pb.ask("Del", bucket=name, key="deleted", vclock=seen["deleted"], **SIBLINGS)
    assert "unseen" in pb.values(name, "deleted", **SIBLINGS)

    ours = {key: pb.ask("Get", bucket=name, key=key, **SIBLINGS)["vclock"] for key in keys}
    pb.put(name, "unchanged", "unseen", **SIBLINGS)
    site.drive_to("verified")
    assert resolve("back", seen["back"]) >= {"mine", "unseen"}
    assert resolve("unchanged", ours["unchanged"]) >= {"mine", "unseen"}
    pb.put(name, "after", "later", **SIBLINGS)
    pb.ask("Del", bucket=name, key="after", vclock=ours["after"], **SIBLINGS)
    assert "later" in pb.values(name, "after", **SIBLINGS)


def test_contexts_read_before_the_switch_remove_just_what_they_saw(site):
    web = site.http()
    for key in ("k", "back"):
        update(web, site, "sets", {"add_all": ["seen", "again before", "again after"]}, key)
    update(web, site, "maps", {"update": {"seen_counter": 1, "again_register": "x"}})
    contexts = {key: fetch(web, site, "sets", key)["context"] for key in ("k", "back")}
    of_map = fetch(web, site, "maps")["context"]
    site.drive_to("verified")
    for key in contexts:
        update(web, site, "sets", {"add_all": ["again before", "new before"]}, key)
    site.drive_to("switched")
    for key in contexts:
        update(web, site, "sets", {"add_all": ["again after", "new after"]}, key)
    update(web, site, "maps", {"update": {"again_register": "x"}})
    unseen = ["again after", "again before", "new after", "new before"]

    update(web, site, "sets", {"remove_all": ["seen", *unseen], "context": contexts["k"]})
    assert fetch(web, site, "sets")["value"] == unseen
    update(web, site, "maps", {"remove": ["seen_counter", "again_register"], "context": of_map})
    assert fetch(web, site, "maps")["value"] == {"again_register": "x"}

    ours = fetch(web, site, "sets")["context"]
    update(web, site, "sets", {"add": "last"})
    site.drive_to("verified")
    update(
        web, site, "sets", {"remove_all": ["seen", *unseen], "context": contexts["back"]}, "back"
    )
    assert fetch(web, site, "sets", "back")["value"] == unseen
    update(web, site, "sets", {"remove_all": ["last", "new before"], "context": ours})
    assert fetch(web, site, "sets")["value"] == ["again after", "again before", "last", "new after"]


def test_a_counter_whose_flow_back_gets_no_answer_counts_once(make_site, riak, meddler):
    site, lost = make_site(riak, meddler.port), []
    site.gateway.start()
    web = site.http()
    update(web, site, "counters", {"increment": 1})
    site.drive_to("switched")
    meddler.alter = lambda request, frame: lost.append(frame) if request[4] == DT_UPDATE else frame
    update(web, site, "counters", {"increment": 10})
    until(lambda: lost)
    meddler.alter = lambda request, frame: frame
    site.drive_to("verified")
    assert fetch(web, site, "counters")["value"] == 11


def test_a_server_that_comes_back_empty_is_filled_before_a_rollback(make_site, mock_riak):
    site = make_site(mock_riak.start())
    site.gateway.start()
    site.pb().put(site.name, "k")
    site.drive_to("switched")
    mock_riak.kill()
    until(lambda: "cannot follow the store" in site.gateway.log())
    mock_riak.config["data_dir"] = "empty"
    mock_riak.start()
    until(lambda: "is in service" in site.gateway.log().partition("cannot follow")[2])
    site.drive_to("verified")
    assert site.direct().values(site.name, "k") == ["v"]


def test_paging_goes_on_across_a_switch_and_a_rollback(site, has_indexes):
    web, keys = site.http(), [f"k{number}" for number in range(9)]
    site.direct().put_many(
        site.name,
        {key: {"value": "v", "indexes": [{"key": "n_int", "value": key[1]}]} for key in keys},
    )
    found, after = {"n_int/0/9": [], "$bucket/_": []}, {}
    for phase in ("verified", "switched", "verified"):
        site.drive_to(phase)
        for query, so_far in found.items():
            path = f"/buckets/{site.name}/index/{query}?max_results=3"
            page = web.get(f"{path}&continuation={after.get(query, '')}").json()
            so_far += page["keys"]
            after[query] = page["continuation"]
    assert list(found.values()) == [keys, keys]


def test_properties_move_and_flow_back(site):
    direct, pb, web = site.direct(), site.pb(), site.http()
    old, keyless, late = (site.name + suffix for suffix in ("-old", "-keyless", "-late"))
    direct.ask("SetBucket", bucket=old, props={"allow_mult": True, "n_val": 2})
    direct.put(old, "k")
    site.drive_to("verified")
    pb.ask("SetBucket", bucket=keyless, props={"allow_mult": True})
    site.drive_to("switched")
    for bucket in (old, keyless):
        assert web.get(f"/buckets/{bucket}/props").json()["props"]["allow_mult"]
    assert web.delete(f"/buckets/{keyless}/props").status == 204
    assert web.set_props(f"/buckets/{late}", allow_mult=True).status == 204
    site.drive_to("verified")
    shown = [direct.ask("GetBucket", bucket=each)["props"] for each in (old, keyless, late)]
    assert [(each["allow_mult"], each["n_val"]) for each in shown] == [
        (True, 2),
        (False, 3),
        (True, 3),
    ]


def test_without_indexes_keys_come_from_a_whole_listing(make_site, riak, meddler):
    site = make_site(riak, meddler.port)
    keys = [f"{number:0200}" for number in range(700)]
    site.direct().put_many(site.name, {key: {"value": "v"} for key in keys})
    refusal = error_frame(b"{error,{indexes_not_supported,riak_kv_bitcask_backend}}")
    meddler.answer = lambda request: request[4] == INDEX and refusal
    meddler.alter = lambda request, frame: (
        None if request[4] == LIST_KEYS and frame.endswith(b"\x10\1") else frame
    )
    route(site.gateway, until="switched", **QUIET).start()
    cut_short = await_status(site.gateway, lambda now: "cannot list" in (now["error"] or ""))
    assert (cut_short["phase"], cut_short["copied"]) == ("copying", 0)
    meddler.alter = lambda request, frame: frame
    await_status(site.gateway, phase="switched")
    assert site.http().get(f"/buckets/{site.name}/keys?keys=true").json()["keys"] == keys


def test_a_listing_that_misses_keys_loses_none(make_site, riak, meddler):
    site = make_site(riak, meddler.port)
    keys = ["late", "once", "usual"]
    site.direct().put_many(site.name, {key: {"value": "v"} for key in keys})
    listings = []

    def miss(request, frame):
        if request[4] not in (INDEX, LIST_KEYS):
            return frame
        listings.append(b"usual" in frame)
        missed = b"late" if sum(listings) <= 1 else b"once"
        return frame.replace(missed, b"none")

    meddler.alter = miss
    site.gateway.start()
    site.drive_to("switched")
    assert site.http().get(f"/buckets/{site.name}/keys?keys=true").json()["keys"] == keys


def test_there_is_no_switch_while_writes_bypass_the_gateway(site):
    direct, written, stop = site.direct(), [], threading.Event()
    direct.put(site.name, "k", "-1")
    site.drive_to("verified")

    def bypass():
        while not stop.wait(0.005):
            direct.put(site.name, "k", str(len(written)))
            direct.put(f"{site.name}-new", "k", str(len(written)))
            written.append(True)

    writer = threading.Thread(target=bypass)
    writer.start()
    try:
        until(lambda: written)
        # No stall of the writer can pass for an hour's quiet.
        ask(site.gateway, until="switched", quiet="1h", override=True)
        assert site.name in site.await_blocker("writes")
        found = status(site.gateway)["mismatches"]
        await_status(site.gateway, lambda now: now["mismatches"] > found, phase="verified")
    finally:
        stop.set()
        writer.join()
    site.drive_to("switched")
    for bucket in (site.name, f"{site.name}-new"):
        assert site.pb().values(bucket, "k") == [str(len(written) - 1)]


def test_samples_that_agree_block_nothing(site, has_indexes):
    pb, web = site.pb(), site.http()
    pb.put(site.name, "a", {**RICH, "content_encoding": "identity"})
    update(web, site, "maps", {"update": {"n_counter": 1, "s_set": {"add": "a"}}})
    update(web, site, "hlls", {"add": "a"})
    site.drive_to("verified")
    phase = {"language": "erlang", "module": "riak_kv_mapreduce", "function": "map_object_value"}
    assert web.post_json("/mapred", {"inputs": site.name, "query": [{"map": phase}]}).json() == [
        "rich"
    ]
    for path in (
        f"/buckets/{site.name}/keys/a",
        f"/buckets/{site.name}/index/t_bin/x",
        f"/buckets/{site.name}/index/t_bin/a/z?return_terms=true&term_regex=x",
        f"{site.path('maps')}/datatypes/k",
        f"{site.path('maps')}/keys/k",
        f"{site.path('hlls')}/datatypes/k",
    ):
        assert web.get(path).status == 200
    await_status(site.gateway, lambda now: now["sampled_reads"] >= 7)
    assert site.drive_to("switched")["blockers"] == []


def test_a_reply_that_differs_blocks_the_switch_until_it_is_overridden(
    make_site, riak, meddler, has_indexes
):
    site = make_site(riak, meddler.port)
    meddler.alter = lambda request, frame: (
        frame.replace(b"right", b"wrong") if b"t_bin" in request else frame
    )
    site.direct().put(site.name, "right", RICH)
    site.gateway.start()
    site.drive_to("verified")
    assert site.http().get(f"/buckets/{site.name}/index/t_bin/x").json() == {"keys": ["wrong"]}
    ask(site.gateway, until="switched", **QUIET)
    assert f"t_bin in riak/default/{site.name}" in site.await_blocker("differences")
    site.drive_to("switched", override=["differences"])


def test_a_job_that_only_the_server_can_run_blocks_the_switch(make_site, riak, meddler):
    site = make_site(riak, meddler.port)
    site.gateway.config["routes"][0]["match"] = "riak/*"
    results = b"\0\0\0\x0a\x18\x08\0\x12\3[7]\x18\1"
    meddler.answer = lambda request: b"their_own" in request and results
    route(site.gateway, until="copying").start()
    await_status(site.gateway, lambda now: now["activity"] == "in step")
    phase = {"language": "erlang", "module": "their_own", "function": "count"}
    assert site.http().post_json("/mapred", {"inputs": "b", "query": [{"map": phase}]}).json() == [
        7
    ]
    assert "their_own:count" in site.await_blocker("unserved")


def test_commit_hooks_are_flagged_and_block_the_switch_until_they_are_gone(site):
    direct = site.direct()
    direct.put(site.name, "k")
    direct.ask("SetBucket", bucket=site.name, props=HOOK)
    route(site.gateway, until="switched", **QUIET).write_config()
    plan = kvgate("migrate", "plan", site.gateway.config_path)
    assert f"riak/default/{site.name} has commit hooks" in plan.stdout + plan.stderr
    site.gateway.reload()
    assert "commit hooks" in site.await_blocker("unserved")
    direct.ask("ResetBucket", bucket=site.name)
    await_status(site.gateway, phase="switched")
    site.pb().put(site.name, "k", "later")


def test_bucket_types_that_the_file_lacks_or_has_wrong(make_site, mock_riak):
    mock_riak.config["riak"]["bucket_types"] |= {
        "tags": {"datatype": "set"},
        "odd": {"datatype": "map"},
    }
    site = make_site(mock_riak.start())
    site.gateway.config["routes"][0]["match"] = "riak/*"
    site.gateway.config["riak"] = {"bucket_types": {"odd": {}}}
    for bucket in ("used", "idle"):
        site.direct().ask(
            "DtUpdate", bucket=bucket, key="k", type="tags", op={"set_op": {"adds": ["a"]}}
        )
    route(site.gateway, until="switched", **QUIET).start()
    assert "{odd: {datatype: map}}" in site.await_blocker("unserved")
    web = site.http()
    assert web.get("/types/tags/buckets/used/datatypes/k").json()["value"] == ["a"]
    site.drive_to("switched", override=["unserved"])
    assert web.get("/types/tags/buckets/idle/datatypes/k").json()["value"] == ["a"]


def test_a_key_that_reached_one_replica_and_was_deleted_does_not_come_back(
    make_site, riak, meddler
):
    """Its flow back gets no answer, no listing shows it, and the gateway crashes."""
    site = make_site(riak, meddler.port)
    site.gateway.start()
    pb, where = site.pb(), {"bucket": site.name, "key": "ghost"}
    pb.put(site.name, "k")
    site.drive_to("switched")

    def go_down(request, frame):
        if b"ghost" not in request or request[4] != PUT:
            return frame
        meddler.alter = lambda request, frame: None
        return None

    meddler.alter = go_down
    pb.put(site.name, "ghost")
    await_status(site.gateway, lambda now: now["error"])
    pb.ask("Del", **where)
    admin = site.gateway.ports["admin"]
    until(
        lambda: b'"records":1,' in ask_admin(admin, "GET", "/api/collections")[1].replace(b" ", b"")
    )
    site.gateway.crash_and_restart()
    meddler.alter = lambda request, frame: frame.replace(b"ghost", b"other")
    site.drive_to("verified")
    assert site.direct().values(site.name, "ghost") == []
