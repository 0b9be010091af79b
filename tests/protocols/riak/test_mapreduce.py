"""MapReduce and link walking, beyond what the recorded exchanges have."""

import json
import re
import socket
import struct

import pytest

from tests.protocols.riak.client import Client, PbClient, RefusedError, fresh_name
from tests.protocols.riak.oracle.replay import to_bytes
from tests.support.gateway import until


def phase(function, **more):
    spec = {"language": "erlang", "module": "riak_kv_mapreduce", "function": function}
    return {function.partition("_")[0]: spec | more}


VALUES, INTEGERS = phase("map_object_value"), phase("reduce_string_to_integer")


def post(riak, inputs, *query, **more):
    return riak.post_json("/mapred", {"inputs": inputs, "query": query, **more})


def run(riak, inputs, *query):
    return post(riak, inputs, *query).json()


def bucket_of(pb, values):
    bucket = fresh_name()
    pb.put_many(bucket, {key: {"value": value} for key, value in values.items()})
    return bucket


def link(bucket, key, tag="t"):
    return {"bucket": bucket, "key": key, "tag": tag}


KEYS = ["a%20b", "ann-2010-7", "bob-2011-12", "cy--2012", "Di-x-1.5"]


@pytest.mark.parametrize(
    ("filters", "passing"),
    [
        ([["tokenize", "-", 2], ["string_to_int"], ["between", 2010, 2011]], [1, 2]),
        ([["tokenize", "-", 2], ["string_to_int"], ["between", 2010, 2012, False]], [2]),
        ([["tokenize", "-", 3], ["string_to_int"], ["greater_than", 7]], [2]),
        ([["tokenize", "-", 3], ["string_to_int"], ["greater_than_eq", 7.0]], [1, 2]),
        ([["tokenize", "-", 3], ["string_to_float"], ["less_than", 7]], [4]),
        ([["tokenize", "-", 3], ["string_to_int"], ["less_than_eq", 10**30]], [1, 2]),
        ([["tokenize", "-", 3], ["string_to_int"], ["int_to_string"], ["eq", "7"]], [1]),
        ([["tokenize", "-", 3], ["string_to_int"], ["set_member", 12, "7", 9]], [1, 2]),
        (
            [["tokenize", "-", 3], ["string_to_float"], ["float_to_string"], ["matches", "^1.5"]],
            [4],
        ),
        ([["to_lower"], ["starts_with", "di"]], [4]),
        ([["to_upper"], ["matches", "^[AB].*-"]], [1, 2]),
        ([["urldecode"], ["eq", "a b"]], [0]),
        ([["tokenize", "-", 1], ["similar_to", "anna", 1]], [1]),
        ([["and", [["starts_with", "a"]], [["neq", "a%20b"]]]], [1]),
        ([["or", [["ends_with", "12"]], [["ends_with", "b"]]]], [0, 2, 3]),
        ([["not", [["matches", "-"]]]], [0]),
    ],
)
def test_key_filters(pb, riak, filters, passing):
    bucket = bucket_of(pb, dict.fromkeys(KEYS, "v"))
    found = run(riak, {"bucket": bucket, "key_filters": filters})
    assert sorted(found) == sorted([bucket, KEYS[i]] for i in passing)


def test_typed_buckets_as_every_kind_of_input(pb, riak):
    bucket = fresh_name()
    big = {"key": "n_int", "value": str(10**25)}
    pb.put(bucket, "k", {"value": "v", "indexes": [big]}, type="siblings")
    typed = ["siblings", bucket]
    for inputs in (
        typed,
        [[bucket, "k", None, "siblings"]],
        {"bucket": typed, "key_filters": [["eq", "k"]]},
        {"bucket": typed, "index": "n_int", "start": 10**24, "end": 10**26},
        {"bucket": typed, "index": "$bucket", "key": bucket},
    ):
        assert run(riak, inputs) == [[bucket, "k", None, "siblings"]]
        assert run(riak, inputs, phase("reduce_identity"), VALUES) == ["v"]


def test_sums_are_exact_and_sorts_mix_kinds(pb, riak):
    bucket = bucket_of(pb, {"a": str(2**63 - 1), "b": "1", "c": str(-(10**30))})
    assert run(riak, bucket, VALUES, INTEGERS, phase("reduce_sum")) == [2**63 - 10**30]
    data = ["b", [1], 2.5, None, 10**20, {"a": 1}, -3, "a", 2.5]
    inputs = [[bucket, "absent", item] for item in data]
    given = phase("map_object_value", arg="include_keydata")
    ordered = [-3, 2.5, 10**20, None, {"a": 1}, [1], "a", "b"]
    assert run(riak, inputs, given, phase("reduce_set_union")) == ordered
    assert run(riak, [inputs[2], inputs[6]], given, phase("reduce_sum")) == [-0.5]
    assert run(riak, inputs[:2], phase("map_object_value", arg={"sub": [0]})) == [0, 0]


def test_lists_of_pairs_are_summed_by_name(pb, riak):
    bucket = bucket_of(pb, {"a": '[["x", 1], ["y", 2]]', "b": '[{"x": 10, "z": 0.5}]'})
    query = [phase("map_object_value_list"), phase("reduce_plist_sum")]
    assert run(riak, bucket, *query) == {"x": 11, "y": 2, "z": 0.5}


def test_link_phases_and_whole_objects(pb, riak):
    bucket = bucket_of(pb, {"b": "B", "c": "C"})
    links = [link(bucket, "b", "friend"), link(bucket, "c", "foe"), link("", "nowhere", "foe")]
    pb.put(bucket, "a", {"value": "A", "content_type": "text/plain", "links": links})
    start = [[bucket, "a"]]
    assert run(riak, start, {"link": {"tag": "friend"}}) == [[bucket, "b", "friend"]]
    assert run(riak, start, {"link": {"bucket": bucket}}, VALUES) == ["B", "C"]
    assert run(riak, start, {"link": {}}, phase("map_object_value", arg="filter_notfound")) == [
        *"BC"
    ]
    [whole] = run(riak, start, phase("map_identity"))
    assert (whole["key"], whole["values"][0]["data"]) == ("a", "A")
    assert whole["values"][0]["metadata"]["Links"] == [list(item.values()) for item in links]


def test_a_long_job_streams_on_both_interfaces(pb, riak):
    numbers = [i * 7919 % 5003 for i in range(5003)]
    bucket = bucket_of(pb, {f"k{i:04}": f"{n:040}" for i, n in enumerate(numbers)})
    query = [phase("map_object_value", keep=True), INTEGERS, phase("reduce_sort")]
    job = {"inputs": bucket, "query": query}
    values, ordered = riak.post_json("/mapred", job).json()
    assert ([int(value) for value in values], ordered) == (numbers, sorted(numbers))
    text = riak.post_json("/mapred?chunked=true", job).text
    parts = [json.loads(part) for part in re.findall(r"(?m)^\{.*\}", text)]
    assert len(parts) > 3
    for number, wanted in ((0, values), (2, ordered)):
        assert [x for part in parts if part["phase"] == number for x in part["data"]] == wanted
    pieces = pb.stream("MapRed", request=json.dumps(job), content_type="application/json")
    assert [piece["phase"] for piece in pieces[:-1]] == [part["phase"] for part in parts]


@pytest.mark.parametrize(
    ("inputs", "query", "status", "said"),
    [
        ([], [], 400, "No inputs"),
        ([["b"]], [], 400, "Unrecognized format"),
        ({"bucket": "b", "index": "t_bin"}, [], 400, "Unrecognized format"),
        ({"bucket": "b", "query": "x:y"}, [], 400, "search is not implemented"),
        ({"module": "m", "function": "f", "arg": 1}, [], 400, "Erlang function"),
        (["nosuch", "b"], [], 400, "No bucket-type named 'nosuch'"),
        ("", [], 400, "zero-length"),
        ({"bucket": "b", "key_filters": [["sounds_like", "a"]]}, [], 400, "bad_filter"),
        ({"bucket": "b", "key_filters": [["to_upper"]]}, [], 400, "must be a test"),
        ({"bucket": "b", "key_filters": [["tokenize", 1], ["eq", 1]]}, [], 400, "arguments"),
        ({"bucket": "b", "key_filters": [["or", [["matches", "a"]], [["matches", "("]]]]},
         [], 400, "regular"),
        ({"bucket": "b", "key_filters": [["to_upper"]] * 1025}, [], 413, "1024 steps"),
        ("b", [{"map": {"language": "javascript"}}], 400, "JavaScript"),
        ("b", [{"map": {"language": "erlang", "source": "fun"}}], 400, "strfun"),
        ("b", [phase("map_identity", module="mine")], 400, "mine:map_identity"),
        ("b", [phase("map_identity", keep="yes")], 400, "keep"),
        ("b", [{"link": {}}] * 65, 413, "64 phases"),
        ([["b", "absent"]], [VALUES], 500, "filter_notfound"),
        ([["b", "absent"]], [phase("reduce_sum")], 500, "not a number"),
        ([["b", "absent"]], [phase("reduce_count_inputs"), VALUES], 500, "not a bucket and a key"),
    ],
)  # fmt: skip
def test_a_bad_job_names_its_fault(riak, inputs, query, status, said):
    reply = post(riak, inputs, *query)
    assert (reply.status, said in reply.text) == (status, True), reply.text
    assert status != 500 or json.loads(reply.body)["phase"] == len(query) - 1


def endless_job(pb):
    """Each of its phases multiplies its inputs by three."""
    bucket = fresh_name()
    pb.put(bucket, "k", {"value": "v", "links": [link(bucket, "k", tag) for tag in "abc"]})
    return [[bucket, "k"]], *[{"link": {"keep": False}}] * 60


def test_an_endless_job_stalls_nobody_and_ends(make_gateway):
    gateway = make_gateway("riak_http", "riak_pb", threads=1).start()
    pb, other = PbClient(gateway), Client(gateway)
    inputs, *query = endless_job(pb)
    reply = post(other, inputs, *query, timeout=20)
    assert (reply.status, reply.text) == (500, '{"error":"timeout"}')
    job = json.dumps({"inputs": inputs, "query": query, "timeout": 10**9})

    def gets():
        return other.get("/stats").json()["node_gets_total"]

    before = gets()
    pb.send_request("MapRed", request=job, content_type="application/json")
    until(lambda: gets() > before + 10000)
    pb.sock.shutdown(socket.SHUT_WR)
    with pytest.raises(RefusedError, match="the client has gone"):
        pb.reply()


def erlang(term):
    """A str is an atom."""
    if isinstance(term, int):
        return struct.pack(">Bi", 98, term)
    if isinstance(term, str):
        return struct.pack(">BH", 118, len(term)) + term.encode()
    if isinstance(term, bytes):
        return struct.pack(">BI", 109, len(term)) + term
    parts = struct.pack(">I", len(term)) + b"".join(map(erlang, term))
    return b"i" + parts if isinstance(term, tuple) else b"l" + parts + b"j" if term else b"j"


def test_jobs_in_erlangs_own_terms(pb):
    bucket = bucket_of(pb, {"a": "1", "b": str(2**40)}).encode()

    def results(inputs, *names):
        query = [
            (name.partition("_")[0], ("modfun", "riak_kv_mapreduce", name), "none", keep)
            for name, keep in zip(names, [*["false"] * len(names), "true"][1:], strict=True)
        ]
        request = {"hex": "83" + erlang([("inputs", inputs), ("query", query)]).hex()}
        [piece, _] = pb.stream(
            "MapRed", request=request, content_type="application/x-erlang-binary"
        )
        return to_bytes(piece["response"])[1:]

    keys = [(bucket, b"a"), ((bucket, b"b"), ("any", [-1]))]
    assert results(keys) == erlang(keys)
    assert results((bucket, [[b"eq", b"a"]]), "map_object_value") == erlang([b"1"])
    assert results(("index", bucket, b"$key", b"a", b"z"), "reduce_count_inputs") == erlang([2])
    total = results(bucket, "map_object_value", "reduce_string_to_integer", "reduce_sum")
    assert total == b"l\0\0\0\1o\0\0\0\6\0" + (2**40 + 1).to_bytes(6, "little") + b"j"
    for damaged, said in (
        ("8370", "funs"),
        ("836cffffffff", "cut short"),
        ("83" + "6801" * 200, "nest"),
        # Riak would read the second bucket, for a client who may have rights on the first alone.
        ("83" + erlang([(b"inputs", bucket), ("inputs", b"other"), ("query", [])]).hex(), "atoms"),
    ):
        with pytest.raises(RefusedError, match=said):
            pb.ask("MapRed", request={"hex": damaged}, content_type="application/x-erlang-binary")


def test_a_walk_shows_each_object_once_and_names_its_siblings(pb, riak):
    bucket = fresh_name() + ",x"
    path = "/buckets/" + bucket.replace(",", "%2C")
    riak.set_props(path, allow_mult=True)
    pb.put(bucket, "a", {"value": "A", "links": [link(bucket, "b", tag) for tag in "tu"]})
    for value in ("first", "second"):
        pb.put(bucket, "b", value)
    text = riak.get(f"{path}/keys/a/{path[9:]},_,_/").text
    assert (text.count("first"), text.count("second")) == (1, 0)
    [other] = re.findall(r"X-Riak-Sibling-VTags: (\w+)", text)
    assert riak.get(re.findall(r"Location: (\S+)", text)[0]).text == "first"
    assert riak.get(f"{path}/keys/b?vtag={other}").text == "second"
    assert "siblings" in post(riak, [[bucket, "b"]], VALUES).text
    assert riak.get(f"{path}/keys/a/b").status == 400
    assert riak.get(f"/types/siblings{path}/keys/a/_,_,1").status == 403
