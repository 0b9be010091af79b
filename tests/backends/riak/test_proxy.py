"""Requests that pass through the gateway to a Riak."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.backends.riak.support import error_frame
from tests.protocols.riak.client import RefusedError
from tests.protocols.riak.oracle.replay import run_case
from tests.protocols.riak.test_oracle import CASES
from tests.support.gateway import free_port, until
from tests.support.tls import Authority

PUT = 11
VALUES = {
    "map": {"language": "erlang", "module": "riak_kv_mapreduce", "function": "map_object_value"}
}


def test_every_recorded_case(make_site, riak):
    gateway = make_site(riak).gateway
    gateway.config["routes"][0]["match"] = "riak/*"
    gateway.start()
    web, pb = (("127.0.0.1", gateway.ports[name]) for name in ("riak_http", "riak_pb"))
    with ThreadPoolExecutor(6) as pool:
        found = pool.map(lambda case: run_case(case, web, pb, record=False), CASES)
        problems = {case["name"]: lines for case, lines in zip(CASES, found, strict=True) if lines}
    assert problems == {}


def test_the_server_has_the_data_and_its_vclocks_pass_both_ways(site):
    direct, pb, options = site.direct(), site.pb(), {"type": "siblings"}
    first = direct.put(site.name, "k", "first", return_body=True, **options)
    assert pb.ask("Get", bucket=site.name, key="k", **options) == first
    second = pb.put(site.name, "k", "second", vclock=first["vclock"], return_body=True, **options)
    direct.put(site.name, "k", "third", vclock=second["vclock"], **options)
    assert site.http().get(f"{site.path('siblings')}/keys/k").text == "third"


def test_buckets_are_listed_and_jobs_run_across_stores(make_site, riak):
    site = make_site(riak)
    site.gateway.config["routes"].append({"match": "*", "store": "new"})
    site.gateway.start()
    web = site.http()
    site.direct().put("not-routed-there", "k")
    web.put(f"/buckets/{site.name}/keys/k", "far", {"Link": '</buckets/here/keys/k>; riaktag="t"'})
    web.put("/buckets/here/keys/k", "near")
    assert sorted(web.get("/buckets?buckets=true").json()["buckets"]) == [site.name, "here"]
    both = {"inputs": [[site.name, "k"], ["here", "k"]], "query": [VALUES]}
    assert sorted(web.post_json("/mapred", both).json()) == ["far", "near"]
    linked = {"inputs": site.name, "query": [{"link": {}}, VALUES]}
    assert web.post_json("/mapred", linked).json() == ["near"]


def test_rights_are_checked_before_the_server_is_asked(make_site, riak):
    site = make_site(riak)
    name = site.name
    grants = {f"riak/*/{name}-r": "read", f"riak/*/{name}-w": "write"}
    site.gateway.config["users"] = {"anonymous": {"grants": grants}}
    site.gateway.start()
    direct, pb, web = site.direct(), site.pb(), site.http()
    for suffix in ("-r", "-w", "-none"):
        direct.put(name + suffix, "k", "before")
    job = json.dumps({"inputs": f"{name}-none", "query": [VALUES]})
    listed = json.dumps({"inputs": [[f"{name}-none", "k"], [f"{name}-r", "k"]], "query": [VALUES]})
    for request, message in [
        ("Get", {"bucket": f"{name}-none", "key": "k"}),
        ("ListKeys", {"bucket": f"{name}-none"}),
        ("Index", {"bucket": f"{name}-none", "index": "$bucket", "qtype": 0, "key": "_"}),
        ("MapRed", {"request": job, "content_type": "application/json"}),
        ("MapRed", {"request": listed, "content_type": "application/json"}),
        ("Put", {"bucket": f"{name}-r", "key": "k", "content": {"value": "after"}}),
        ("Del", {"bucket": f"{name}-r", "key": "k"}),
        ("SetBucket", {"bucket": f"{name}-w", "props": {"allow_mult": True}}),
    ]:
        with pytest.raises(RefusedError, match="Permission denied"):
            pb.ask(request, **message)
    assert web.get(f"/buckets/{name}-none/keys/k").status == 403
    assert web.get(f"/buckets/{name}-none/keys?keys=true").status == 403
    assert web.get(f"/buckets/{name}-none/props").status == 403
    assert web.delete(f"/buckets/{name}-r/keys/k").status == 403
    assert web.post_json(f"/types/sets/buckets/{name}-r/datatypes/k", {"add": "a"}).status == 403
    assert web.set_props(f"/buckets/{name}-w", allow_mult=True).status == 403
    assert sorted(web.get("/buckets?buckets=true").json()["buckets"]) == [f"{name}-r", f"{name}-w"]
    assert pb.values(f"{name}-r", "k") == ["before"]


def test_a_write_whose_reply_is_lost_is_unknown_and_is_not_sent_again(make_site, riak, meddler):
    site = make_site(riak, meddler.port)
    site.gateway.start()
    meddler.alter = lambda request, frame: None if request[4] == PUT else frame
    with pytest.raises(RefusedError, match=r"^outcome unknown") as lost:
        site.pb().put(site.name, "k", "pb", type="siblings")
    reply = site.http().put(f"{site.path('siblings')}/keys/k", "http")
    assert (reply.status, reply.text.split(":")[0]) == (503, "outcome unknown")
    assert str(meddler.port) not in reply.text + str(lost.value)
    assert sorted(site.direct().values(site.name, "k", type="siblings")) == ["http", "pb"]


def test_clients_are_not_told_the_names_of_nodes(make_site, riak, meddler):
    site = make_site(riak, meddler.port)
    site.gateway.start()
    words = b"{nodedown,'riak@10.1.2.3',<<\"ada@example.org\">>}"
    meddler.answer = lambda request: request[4] == PUT and error_frame(words)
    shown = "{nodedown,'riak@127.0.0.1',<<\"ada@example.org\">>}"
    with pytest.raises(RefusedError) as refused:
        site.pb().put(site.name, "k")
    assert str(refused.value) == shown
    assert shown in site.http().put(f"/buckets/{site.name}/keys/k").text


def test_another_address_is_tried(make_site, riak, meddler):
    site = make_site(riak)
    ports = (free_port(), meddler.port, riak.ports["riak_pb"])
    site.gateway.config["stores"]["old"]["address"] = [f"127.0.0.1:{port}" for port in ports]
    site.gateway.start()
    pb = site.pb()
    pb.put(site.name, "k")
    meddler.alter = lambda request, frame: None
    assert pb.values(site.name, "k") == ["v"]
    pb.put(site.name, "k", "later")
    assert site.direct().values(site.name, "k") == ["later"]


def test_tls_and_a_login(make_site, mock_riak, tmp_path):
    authority = Authority(tmp_path / "authority")
    port = mock_riak.ports["riak_pb"]
    mock_riak.config["listen"]["riak_pb"] = {
        "address": f"127.0.0.1:{port}",
        "tls": authority.issue(),
    }
    mock_riak.config["users"] = {"gate": {"password": "secret", "grants": {"riak/*": "admin"}}}
    site = make_site(mock_riak.start())
    store = site.gateway.config["stores"]["old"]
    store.update(user="gate", password="secret", tls={"ca": authority.path})
    site.gateway.start()
    site.pb().put(site.name, "k")
    direct = site.direct().start_tls(authority.context()).log_in("gate", "secret")
    assert direct.values(site.name, "k") == ["v"]

    site.gateway.stop()
    store["password"] = "wrong"
    site.gateway.spawn()
    until(lambda: "it refuses the login" in site.gateway.log())
    site.gateway.kill()


def test_a_property_that_cannot_be_sent_is_refused(site):
    refused = site.http().set_props(site.path("siblings"), dvv_enabled=False, n_val=2)
    assert (refused.status, "dvv_enabled" in refused.text) == (501, True)
    assert site.direct().ask("GetBucket", bucket=site.name, type="siblings")["props"]["n_val"] == 3
