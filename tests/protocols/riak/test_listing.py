"""Listings and index queries that take several pages."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from tests.protocols.riak.client import Client, fresh_bucket
from tests.protocols.riak.oracle.replay import split_json_stream, split_multipart

KEYS = [f"{number:04}" for number in range(1200)]


def put_all(gateway, requests):
    def put_share(share):
        client = Client(gateway)
        for path, headers in requests[share::16]:
            assert client.put(path, "v", headers).status == 204

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(put_share, range(16)))


@pytest.fixture(scope="module")
def bucket(gateway):
    bucket = fresh_bucket()
    indexed = [(key, {"x-riak-index-n_int": str(600 - int(key))}) for key in KEYS]
    put_all(gateway, [(f"{bucket}/keys/{key}", headers) for key, headers in indexed])
    return bucket


def test_every_shape_of_listing_is_whole(riak, bucket):
    assert riak.get(f"{bucket}/keys?keys=true").json() == {"keys": KEYS}
    pieces = split_json_stream(riak.get(f"{bucket}/keys?keys=stream").text)
    assert len(pieces) > 1
    assert [key for piece in pieces for key in piece["keys"]] == KEYS

    old = riak.get(f"{bucket.replace('buckets', 'riak')}?keys=true").json()
    assert (old["keys"], old["props"]["n_val"]) == (KEYS, 3)

    streamed = riak.get(f"{bucket}/index/n_int/-600/600?stream=true")
    parts = split_multipart(streamed.headers["Content-Type"], streamed.body)
    assert [key for _, part in parts for key in json.loads(part)["keys"]] == KEYS[::-1]


def test_head_of_a_long_listing_keeps_the_connection(riak, bucket):
    assert riak.send("HEAD", f"{bucket}/keys?keys=true").status == 200
    assert riak.get("/ping").text == "OK"


def test_http_1_0_gets_a_long_listing_without_chunks(gateway, bucket):
    with socket.create_connection(("127.0.0.1", gateway.ports["riak_http"]), 30) as client:
        client.sendall(
            f"GET {bucket}/keys?keys=true HTTP/1.0\r\nConnection: keep-alive\r\n\r\n".encode()
        )
        body = client.makefile("rb").read().partition(b"\r\n\r\n")[2]
    assert json.loads(body) == {"keys": KEYS}


@pytest.mark.parametrize("escape", [str, lambda text: quote(text, safe="")])
def test_continuations_visit_each_entry_once(riak, bucket, escape):
    found, page = [], {"continuation": ""}
    while "continuation" in page:
        query = f"max_results=17&continuation={escape(page['continuation'])}"
        page = riak.get(f"{bucket}/index/n_int/-600/600?{query}").json()
        found += page["keys"]
    assert found == KEYS[::-1]


def test_a_continuation_cannot_leave_its_range(riak, bucket):
    early = riak.get(f"{bucket}/index/n_int/-600/600?max_results=1").json()["continuation"]
    page = riak.get(f"{bucket}/index/n_int/599/600?continuation={quote(early)}").json()
    assert page == {"keys": ["0001", "0000"]}


def test_a_pattern_is_tried_on_every_page(riak, bucket):
    found = riak.get(f"{bucket}/index/$key/0/9?term_regex={quote('^11.7$')}").json()["keys"]
    assert found == [key for key in KEYS if re.search("^11.7$", key)]


@pytest.mark.parametrize(
    ("query", "status", "cause"),
    [
        ("t_bin/a/z?term_regex=(", 400, "Invalid term regular expression"),
        (f"t_bin/a/z?term_regex={quote('^(a+)+$')}", 400, "too many steps"),
        (f"t_bin/a/z?term_regex={'a' * 4097}", 413, "4096 bytes"),
        ("n_int/1/2?term_regex=1", 400, "integer queries"),
        ("t_bin/a/b/c", 400, "one value"),
        ("t_float/1", 400, "unknown_field_type"),
        ("t_bin/a?continuation=%21", 400, "Invalid continuation"),
    ],
    ids=range(7),
)
def test_a_bad_query_names_its_cause(riak, query, status, cause):
    bucket = fresh_bucket()
    riak.put(f"{bucket}/keys/k", "v", {"x-riak-index-t_bin": "a" * 60 + "!"})
    refused = riak.get(f"{bucket}/index/{query}")
    assert (refused.status, cause in refused.text) == (status, True), refused.text


def test_an_object_has_limits_on_its_index_entries(riak):
    key = f"{fresh_bucket()}/keys/k"
    for headers in (
        {"x-riak-index-t_bin": ", ".join("a" * 65536)},
        {"x-riak-index-t_bin": "a" * 32000},
        {f"x-riak-index-{'n' * 20000}_bin": ", ".join("a" * 1000)},
    ):
        assert riak.put(key, "v", headers).status == 413
    assert riak.get(key).status == 404


def test_deleted_keys_and_emptied_buckets_vanish_at_once(riak):
    bucket = fresh_bucket("lww")
    name = bucket.rpartition("/")[2]
    for key in "ab":
        riak.put(f"{bucket}/keys/{key}", "v", {"x-riak-index-t_bin": "x"})
    riak.delete(f"{bucket}/keys/a")
    for path in ("keys?keys=true", "index/$bucket/_", "index/t_bin/x"):
        assert riak.get(f"{bucket}/{path}").json() == {"keys": ["b"]}
    assert name in riak.get("/types/lww/buckets?buckets=true").json()["buckets"]
    riak.delete(f"{bucket}/keys/b")
    assert name not in riak.get("/types/lww/buckets?buckets=true").json()["buckets"]


def test_many_buckets_are_listed(gateway, riak):
    names = KEYS[:520]
    put_all(gateway, [(f"/types/siblings/buckets/{name}/keys/k", {}) for name in names])
    assert riak.get("/types/siblings/buckets?buckets=true").json() == {"buckets": names}


def test_a_key_that_is_not_utf8_is_listed_without_loss(riak):
    bucket = fresh_bucket()
    riak.put(f"{bucket}/keys/%C3%A9%FF%E2%82")
    (key,) = riak.get(f"{bucket}/keys?keys=true").json()["keys"]
    assert key.encode(errors="surrogateescape") == b"\xc3\xa9\xff\xe2\x82"
