"""Protocol Buffers, beyond what the recorded exchanges have."""

import random
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.protocols.riak.client import Client, PbClient, RefusedError, fresh_name
from tests.protocols.riak.oracle.replay import REQUEST_CODES, encode, varint
from tests.support.gateway import until
from tests.support.tls import Authority


def refusal(call, *arguments, **options):
    with pytest.raises(RefusedError) as caught:
        call(*arguments, **options)
    return str(caught.value)


def test_conditional_puts_are_atomic(gateway, pb):
    bucket = fresh_name()

    def attempt(**condition):
        try:
            return PbClient(gateway).put(bucket, "k", **condition) == {}
        except RefusedError as error:
            return str(error)

    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(lambda _: attempt(if_none_match=True), range(16)))
        assert (outcomes.count(True), outcomes.count("match_found")) == (1, 15)
        seen = pb.ask("Get", bucket=bucket, key="k")["vclock"]
        assert pb.ask("Get", bucket=bucket, key="k", if_modified=seen) == {"unchanged": True}
        outcomes = list(pool.map(lambda _: attempt(if_not_modified=True, vclock=seen), range(16)))
        assert (outcomes.count(True), outcomes.count("modified")) == (1, 15)
    assert pb.values(bucket, "k", if_modified=seen) == ["v"]


@pytest.mark.parametrize("size", [0, 70, 100, 127, 128, 16350, 16384, 2**21 - 20, 2**24])
def test_values_of_sizes_around_each_length_of_a_varint(pb, riak, size):
    bucket, value = fresh_name(), "x" * size
    stored = pb.put(bucket, "k", value, return_body=True)["content"][0]["value"]
    assert (stored["length"] if size > 2048 else len(stored)) == size
    assert riak.get(f"/buckets/{bucket}/keys/k").text == value


def test_what_is_too_large_is_refused(pb):
    assert "a value may have" in refusal(pb.put, "b", "k", "x" * (2**24 + 1))
    assert "a key may have" in refusal(pb.put, "b", "k" * 32001)
    assert "a client id may have" in refusal(pb.ask, "SetClientId", client_id="c" * 256)
    pb.sock.sendall(b"POST / HTTP/1.1\r\n\r\n")
    assert "a request may have" in refusal(pb.reply)
    assert pb.sock.recv(1) == b""


def test_frames_may_come_in_any_pieces(pb):
    message = encode("RpbSetClientIdReq", {"client_id": "mine"})
    frames = struct.pack(">IB", len(message) + 1, 5) + message + b"\0\0\0\0" + b"\0\0\0\1\3"
    for byte in frames:
        pb.sock.sendall(bytes([byte]))
    assert pb.reply() == {}
    assert "no message code" in refusal(pb.reply)
    assert pb.reply() == {"client_id": "mine"}


@pytest.mark.parametrize(
    ("code", "message", "said"),
    [
        (9, b"\x0a\x01b", "RpbGetReq lacks its required field 2"),
        (9, b"\x0a\x05b", "is not a Protocol Buffers message"),
        (9, b"\x08\x01", "field 1 of RpbGetReq has the wrong type"),
        (9, b"\x0a\x01b\x12\x01k\x3a\x01\xc1", "Invalid vclock"),
        (11, b"\x0a\x01b\x22\x02\x0a\x00\x68\x01", "asis"),
        (17, b"\x0a\x00", "Bucket cannot be zero-length"),
        (29, b"\x0a\x00", "Bucket cannot be zero-length"),
        (25, b"\x0a\x01b\x12\x01i\x18\x00\x22\x01v", "unknown_field_type"),
        (25, b"\x0a\x01b\x12\x05i_int\x18\x00\x22\x01v", "field_parsing_failed"),
        (25, b"\x0a\x01b\x12\x05i_int\x18\x01", "Invalid range query"),
        (70, b"", "coverage plans"),
        (210, b"", "anti-entropy"),
    ],
)
def test_a_bad_request_names_its_fault_and_keeps_the_connection(pb, code, message, said):
    pb.send(code, message)
    assert said in refusal(pb.reply)
    assert pb.ask("Ping") == {}


def test_unknown_fields_are_passed_over(pb):
    extra = varint(99 << 3) + b"\x01" + varint(98 << 3 | 5) + b"1234" + varint(40 << 3 | 2) + b"\0"
    pb.send(9, b"\x0a\x01b" + extra + b"\x12\x06absent")
    assert pb.reply() == {}


def test_damaged_requests_each_get_one_reply(pb):
    key = {"bucket": fresh_name(), "key": "k"}
    pairs = [{"key": "n_int", "value": "1"}]
    inner = {"updates": [{"field": {"name": "s", "type": 2}, "set_op": {"adds": ["a"]}}]}
    nested = {"map_op": {"updates": [{"field": {"name": "m", "type": 5}, "map_op": inner}]}}
    hooks = {"postcommit": [{"modfun": {"module": "m", "function": "f"}}], "r": 1}
    requests = {
        "RpbPutReq": {**key, "content": {"value": "v", "indexes": pairs, "links": [key]}},
        "DtUpdateReq": {**key, "type": "maps", "op": nested, "return_body": True},
        "RpbSetBucketReq": {"bucket": fresh_name(), "props": hooks},
    }
    choose, kinds = random.Random(1), set()
    for name, message in requests.items():
        for _ in range(200):
            damaged = bytearray(encode(name, message))
            damaged[choose.randrange(14, len(damaged))] ^= 1 << choose.randrange(8)
            pb.send(REQUEST_CODES[name], bytes(damaged))
            kinds.add(pb.receive()[0])
    assert kinds == {"RpbErrorResp", "RpbPutResp", "DtUpdateResp", "RpbSetBucketResp"}


def test_what_a_writer_chose_stays_in_its_own_http_header(pb, riak):
    bucket = fresh_name()
    content = {
        "value": "v",
        "content_type": "text/plain\r\nX-One: 1",
        "usermeta": [
            {"key": "Set-Cookie", "value": "a=b"},
            {"key": "x-riak-meta-a: b\r\nX-Two", "value": "c\r\nX-Three: 3\0d"},
        ],
        "indexes": [{"key": "Mixed Case_BIN", "value": "t"}],
    }
    pb.put(bucket, "k", content, type="siblings")
    path = f"/types/siblings/buckets/{bucket}/keys/k"
    headers = riak.get(path).headers
    assert not {"X-One", "X-Two", "X-Three", "Set-Cookie"} & set(headers)
    assert headers["x-riak-meta-a%3A%20b%0D%0AX-Two"] == "c  X-Three: 3 d"
    assert headers["x-riak-index-mixed%20case_bin"] == "t"
    pb.put(bucket, "k", content, type="siblings")
    parts = riak.get(path, {"Accept": "multipart/mixed"}).text
    assert parts.count("X-Three") == 2 and "\nX-" not in parts and "Set-Cookie" not in parts


def test_long_listings_are_whole_and_in_order(pb):
    bucket, keys = fresh_name(), [f"k{i:04}" for i in range(1200)]
    indexed = [{"value": k, "indexes": [{"key": "t_bin", "value": k}]} for k in keys]
    pb.put_many(bucket, dict(zip(keys, indexed, strict=True)))
    pieces = pb.stream("ListKeys", bucket=bucket)
    assert len(pieces) > 2 and pieces[-1] == {"done": True}
    assert [key for piece in pieces[:-1] for key in piece["keys"]] == keys
    query = {"bucket": bucket, "index": "t_bin", "qtype": 1, "range_min": "k", "range_max": "l"}
    assert pb.ask("Index", **query) == {"keys": keys}
    assert pb.ask("Index", **query, term_regex="00$")["keys"] == keys[::100]
    after = pb.stream("Index", **query, stream=True, max_results=700)[-1]["continuation"]
    assert pb.ask("Index", **query, continuation=after) == {"keys": keys[700:]}
    assert refusal(pb.stream, "ListKeys", bucket=bucket, timeout=1) == "timeout"

    ends = {"start_key": "k0001", "end_key": "k1100", "start_incl": False, "end_incl": True}
    pieces = pb.stream("CSBucket", bucket=bucket, **ends)
    objects = [item["object"] for piece in pieces[:-1] for item in piece["objects"]]
    assert [found["content"][0]["value"] for found in objects] == keys[2:1101]


def test_a_counter_beyond_64_bits_is_not_cut_short(pb, riak):
    key = {"bucket": fresh_name(), "key": "k", "type": "counters"}
    step = {"counter_op": {"increment": -(2**63)}}
    assert pb.ask("DtUpdate", **key, op=step, return_body=True) == {"counter_value": -(2**63)}
    said = refusal(pb.ask, "DtUpdate", **key, op=step, return_body=True)
    assert said.startswith("outcome unknown: written, but not shown")
    assert "64 bits" in refusal(pb.ask, "DtFetch", **key)
    path = f"/types/counters/buckets/{key['bucket']}/datatypes/k"
    assert riak.get(path).json()["value"] == -(2**64)


def test_grow_only_sets_and_old_counters(pb):
    key = {"bucket": fresh_name(), "key": "k"}
    grow = {"type": "gsets", "return_body": True, **key}
    assert pb.ask("DtUpdate", **grow, op={"gset_op": {"adds": ["a"]}}) == {"gset_value": ["a"]}
    assert "removed" in refusal(pb.ask, "DtUpdate", **grow, op={"gset_op": {"removes": ["a"]}})
    pb.ask("SetBucket", bucket=key["bucket"], props={"allow_mult": True})
    assert pb.ask("CounterGet", **key) == {}
    assert pb.ask("CounterUpdate", **key, amount=-3) == {}
    assert pb.ask("CounterUpdate", **key, amount=1, returnvalue=True) == {"value": -2}
    assert pb.ask("DtFetch", **key, type="default")["value"] == {"counter_value": -2}


def test_fields_nest_to_a_limit(pb):
    def nested(depth):
        op = {}
        for _ in range(depth):
            op = {"updates": [{"field": {"name": "m", "type": 5}, "map_op": op}]}
        return {"bucket": "deep", "key": fresh_name(), "type": "maps", "op": {"map_op": op}}

    assert "map_value" in pb.ask("DtUpdate", **nested(127), return_body=True)
    assert "may nest 127 deep" in refusal(pb.ask, "DtUpdate", **nested(128))


def test_a_hyperloglogs_precision_only_falls(pb):
    bucket = {"bucket": fresh_name(), "type": "hlls"}
    members = {"hll_op": {"adds": [str(i) for i in range(3000)]}}
    update = {**bucket, "key": "k", "op": members, "return_body": True}
    assert abs(pb.ask("DtUpdate", **update)["hll_value"] - 3000) < 75
    pb.ask("SetBucket", **bucket, props={"hll_precision": 8})
    for precision in (3, 9):
        said = refusal(pb.ask, "SetBucket", **bucket, props={"hll_precision": precision})
        assert "hll_precision" in said
    assert abs(pb.ask("DtUpdate", **update)["hll_value"] - 3000) < 600
    assert len(bytes.fromhex(pb.values(key="k", **bucket)[0]["hex"])) < 400


def test_hooks_are_kept_and_refuse_writes(pb, riak):
    bucket = fresh_name()
    hooks = [{"modfun": {"module": "m", "function": "f"}}, {"name": "check"}]
    pb.ask("SetBucket", bucket=bucket, props={"precommit": hooks, "repl": 2})
    props = pb.ask("GetBucket", bucket=bucket)["props"]
    assert (props["precommit"], props["repl"]) == (hooks, 2)
    shown = riak.get(f"/buckets/{bucket}/props").json()["props"]["precommit"]
    assert shown == [{"mod": "m", "fun": "f"}, {"name": "check"}]
    assert "commit hooks" in refusal(pb.put, bucket, "k")
    pb.ask("SetBucket", bucket=bucket, props={"has_precommit": True})
    assert pb.put(bucket, "k") == {}


def test_both_interfaces_give_one_preflist(pb, riak):
    bucket = fresh_name()
    for n_val, count in ((3, 3), (1000, 64)):
        riak.set_props(f"/buckets/{bucket}", n_val=n_val)
        preflist = pb.ask("Preflist", bucket=bucket, key="k")["preflist"]
        assert len({item["partition"] for item in preflist}) == count
        assert riak.get(f"/buckets/{bucket}/keys/k/preflist").json() == {"preflist": preflist}


def test_stats_count_connections(make_gateway):
    gateway = make_gateway("riak_http", "riak_pb").start()
    riak, pb = Client(gateway), PbClient(gateway)
    pb.ask("Ping")
    assert riak.get("/stats").json()["pbc_active"] == 1
    pb.close()
    until(lambda: riak.get("/stats").json()["pbc_active"] == 0)
    assert riak.get("/stats").json()["pbc_connects_total"] == 1


def test_tls_then_a_login_then_grants(make_gateway, tmp_path):
    authority = Authority(tmp_path / "tls")
    users = {"app": {"password": "secret", "grants": {"riak/default/mine": "write"}}}
    gateway = make_gateway("riak_pb", users=users)
    listen = gateway.config["listen"]
    listen["riak_pb"] = {"address": listen["riak_pb"], "tls": authority.issue()}
    pb = PbClient(gateway.start())
    assert "please STARTTLS first" in refusal(pb.log_in, "app", "secret")
    pb.start_tls(authority.context())
    assert "please authenticate first" in refusal(pb.ask, "Ping")
    assert refusal(pb.log_in, "app", "wrong") == "Authentication failed"
    pb.log_in("app", "secret").put("mine", "k", {"value": "v", "links": [{"bucket": "other"}]})
    other = {"bucket": "other", "key": "k"}
    job = '{"inputs": "mine", "query": [{"link": {}}, {"link": {}}]}'
    for name, message in [
        ("Get", other),
        ("Del", other),
        ("Preflist", other),
        ("CounterGet", other),
        ("ListKeys", {"bucket": "other"}),
        ("CSBucket", {"bucket": "other", "start_key": ""}),
        ("GetBucket", {"bucket": "other"}),
        ("ResetBucket", {"bucket": "mine"}),
        ("SetBucketType", {"type": "sets", "props": {}}),
        ("MapRed", {"request": job, "content_type": "application/json"}),
    ]:
        assert refusal(pb.ask, name, **message).startswith("Permission denied"), name
    assert pb.ask("ListBuckets") == {"buckets": ["mine"]}

    guesser = PbClient(gateway).start_tls(authority.context())
    for _ in range(3):
        assert refusal(guesser.log_in, "nobody", "x") == "Authentication failed"
    assert guesser.sock.recv(1) == b""
    stranger = PbClient(gateway)
    stranger.sock.sendall(struct.pack(">IB", 2**20, 11))
    assert "please STARTTLS first" in refusal(stranger.reply)
    assert stranger.sock.recv(1) == b""
