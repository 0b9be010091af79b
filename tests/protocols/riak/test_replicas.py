"""A replica passes writes on to its primary, and quorums count the nodes that exist."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.protocols.riak.client import Client, PbClient, RefusedError
from tests.support.admin import Admin, basic
from tests.support.cluster import Cluster
from tests.support.gateway import open_http, until
from tests.support.tls import Authority

ALL = 2**32 - 4


@pytest.fixture
def pair(tmp_path, request):
    """Its parameter, if it has one, is how soon a silent node counts as lost."""
    replication = {"timeout": request.param} if hasattr(request, "param") else {}
    with Cluster(tmp_path, "riak_http", "riak_pb", replication=replication) as cluster:
        primary = cluster.add().start()
        replica = cluster.add(primary).start().catch_up_with(primary)
        primary.await_status(copies=2)
        yield primary, replica


def test_every_kind_of_write_is_forwarded(pair):
    primary, replica = pair
    riak, pb, there = Client(replica), PbClient(replica), Client(primary)
    headers = {"X-Riak-Meta-A": "b", "x-riak-index-n_int": "1, 2"}
    made = riak.send("POST", "/buckets/b/keys?returnbody=true", "x" * 300_000, headers)
    assert (made.status, made.headers["X-Riak-Meta-A"], len(made.body)) == (201, "b", 300_000)
    path = made.headers["Location"]
    assert there.get(path).headers["ETag"] == made.headers["ETag"]
    assert riak.send("HEAD", f"{path}?pr=1").headers["Content-Length"] == "300000"
    assert riak.put(path, "y", {"If-None-Match": "*"}).status == 412
    assert [riak.delete(path).status, there.get(path).status] == [204, 404]
    assert riak.set_props("/buckets/b", allow_mult=True).status == 204
    assert pb.ask("CounterUpdate", bucket="b", key="n", amount=2, returnvalue=True) == {"value": 2}
    assert riak.send("POST", "/buckets/b/counters/n?returnvalue=true", "3").text == "5"
    assert pb.ask("ResetBucket", bucket="b") == {}
    assert there.get("/buckets/b/props").json()["props"]["allow_mult"] is False
    pb.put("c", "k", w=1)
    assert pb.values("c", "k", r=ALL) == ["v"]
    with pytest.raises(RefusedError, match="match_found"):
        pb.put("c", "k", if_none_match=True)

    created = json.dumps({"props": {"datatype": "hll"}})
    Admin(primary).send("POST", "/api/riak/bucket-types/seen/create", created)
    replica.catch_up_with(primary)
    assert riak.post_json("/types/seen/buckets/b/datatypes/k?pw=all", {"add": "a"}).status == 204
    until(lambda: riak.get("/types/seen/buckets/b/datatypes/k").status == 200)


def test_no_write_is_lost_or_repeated_through_switchovers(pair):
    step = {"bucket": "b", "key": "k", "type": "counters", "op": {"counter_op": {}}}
    path, sent, stop = "/types/counters/buckets/b/datatypes/k", [], []

    def send(client):
        """Returns the refusal, if there is one."""
        if isinstance(client, Client):
            return client.post_json(path, 1).text
        try:
            client.ask("DtUpdate", **step)
        except RefusedError as refusal:
            return str(refusal)

    def count(node, over_http):
        client = Client(node) if over_http else PbClient(node)
        while not stop:
            if refusal := send(client):
                # On a busy machine a switchover can outlast a replica's patience.
                assert "cannot pass the request on" in refusal
            else:
                sent.append(1)

    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(count, node, http) for node in pair for http in (True, False)]
        try:
            for old, new in (pair, pair[::-1]):
                new.promote()
                old.catch_up_with(new)
                goal = len(sent) + 20
                until(lambda goal=goal: len(sent) > goal or any(w.done() for w in writers))
        finally:
            stop.append(True)
        for writer in writers:
            writer.result()
    assert Client(pair[0]).get(path).json()["value"] == len(sent)


@pytest.mark.parametrize("pair", ["2s"], indirect=True)
def test_only_pw_fails_for_a_lost_node(pair):
    primary, replica = pair
    riak, pb = Client(primary), PbClient(primary)
    until(lambda: riak.put("/buckets/b/keys/k?pw=3").status == 204)
    assert riak.set_props("/buckets/strict", pw="quorum").status == 204
    replica.kill()
    primary.await_status(copies=1)
    assert riak.put("/buckets/b/keys/k?w=all&dw=3&pw=1").status == 204
    assert riak.put("/buckets/strict/keys/k?pw=0").status == 204
    for path in ("b/keys/new?pw=2", "b/keys/new?node_confirms=2", "strict/keys/new"):
        assert riak.put(f"/buckets/{path}").status == 503
    with pytest.raises(RefusedError):
        pb.put("b", "new", pw=ALL)
    assert pb.values("b", "new") == []


def test_without_its_primary_a_replica_reads_and_refuses_writes(pair):
    primary, replica = pair
    assert Client(replica).put("/buckets/b/keys/k").status == 204
    replica.catch_up_with(primary)
    primary.kill()
    with ThreadPoolExecutor() as pool:
        over_http = pool.submit(Client(replica).put, "/buckets/b/keys/k")
        over_pb = pool.submit(PbClient(replica).put, "b", "k")
    assert over_http.result().status == 503
    for said in (over_http.result().text, str(over_pb.exception())):
        assert "cannot pass the request on" in said
    assert PbClient(replica).values("b", "k") == ["v"]


def test_logins_are_forwarded_over_tls(tmp_path):
    authority = Authority(tmp_path / "tls")
    users = {"app": {"password": "secret", "grants": {"riak/default/mine": "write"}}}
    with Cluster(tmp_path, "riak_http", "riak_pb", users=users) as cluster:
        nodes = [cluster.add()]
        nodes.append(cluster.add(nodes[0]))
        for node in nodes:
            node.config["replication"]["tls"] = {**authority.issue(), "ca": authority.path}
            listen = node.config["listen"]
            for name in ("riak_http", "riak_pb"):
                listen[name] = {"address": listen[name], "tls": authority.issue()}
            node.start()
        replica = nodes[1].catch_up_with(nodes[0])
        pb = PbClient(replica).start_tls(authority.context()).log_in("app", "secret")
        pb.put("mine", "k", "over pb")
        with pytest.raises(RefusedError, match="Permission denied"):
            pb.put("other", "k")
        riak = Client(replica, headers=basic("app", "secret"))
        riak.connection = open_http(replica.ports["riak_http"], authority.context())
        assert riak.get("/buckets/mine/keys/k?pr=1").text == "over pb"
        assert [riak.put(f"/buckets/{name}/keys/k").status for name in ("mine", "b")] == [204, 403]
