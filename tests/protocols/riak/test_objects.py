"""Objects, beyond what the recorded cases cover."""

import email
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.protocols.riak.client import Client, fresh_bucket

MIB = 1024 * 1024


def test_a_value_may_have_16_mib(riak):
    key = f"{fresh_bucket()}/keys/k"
    value = os.urandom(16 * MIB)
    assert riak.put(key, value).status == 204
    refused = riak.put(key, value + b"x")
    assert (refused.status, "16777216 bytes" in refused.text) == (413, True)
    assert riak.get(key).body == value


def test_siblings_share_one_size_limit(riak):
    key = f"{fresh_bucket('siblings')}/keys/k"
    assert riak.put(key, b"a" * 9 * MIB).status == 204
    refused = riak.put(key, b"b" * 9 * MIB)
    assert (refused.status, "resolve them" in refused.text) == (413, True)
    assert riak.get(key).body == b"a" * 9 * MIB


def test_the_101st_sibling_is_refused_and_the_rest_can_be_resolved(riak):
    key = f"{fresh_bucket('siblings')}/keys/k"
    assert {riak.put(key, str(number)).status for number in range(100)} == {204}
    refused = riak.put(key)
    assert (refused.status, refused.text) == (500, "Error:\n{too_many_siblings,101}\n")
    clock = riak.get(key).headers["X-Riak-Vclock"]
    assert riak.put(key, "one", {"X-Riak-Vclock": clock}).status == 204
    assert riak.get(key).text == "one"


@pytest.mark.parametrize(
    ("path", "limit"), [("/buckets/b/keys/{}", 32000), ("/buckets/{}/keys/k", 30000)]
)
def test_names_have_limits(riak, path, limit):
    assert riak.put(path.format("n" * limit), "kept").status == 204
    assert riak.get(path.format("n" * limit)).text == "kept"
    refused = riak.put(path.format("n" * (limit + 1)))
    assert (refused.status, str(limit) in refused.text) == (413, True)


def test_keys_are_not_read_as_paths(riak):
    bucket = fresh_bucket()
    keys = ["..", ".", "%2E%2E%2F..", "a%2F%2Fb", "100%", "%0D%0ASet-Cookie:x"]
    for key in keys:
        assert riak.put(f"{bucket}/keys/{key}", key).status == 204
    assert [riak.get(f"{bucket}/keys/{key}").text for key in keys] == keys


def test_a_bucket_name_stays_text_in_headers(riak):
    created = riak.send("POST", "/buckets/a%0D%0AX-Evil:%201/keys?returnbody=true", "v")
    assert created.status == 201
    assert "X-Evil" not in created.headers
    assert riak.get(created.headers["Location"]).text == "v"


def test_one_of_many_simultaneous_creators_wins(gateway, riak):
    bucket = fresh_bucket("siblings")

    def create_all(writer):
        client = Client(gateway)
        return [
            client.put(f"{bucket}/keys/{key}", str(writer), {"If-None-Match": "*"}).status
            for key in range(25)
        ]

    with ThreadPoolExecutor(8) as pool:
        by_key = list(zip(*pool.map(create_all, range(8)), strict=True))
    for key, statuses in enumerate(by_key):
        assert sorted(statuses) == [204] + [412] * 7
        assert riak.get(f"{bucket}/keys/{key}").text == str(statuses.index(204))


def test_if_match_loses_no_update(gateway, riak):
    key = f"{fresh_bucket()}/keys/k"
    riak.put(key, "0")

    def add_twenty(_):
        client, done = Client(gateway), 0
        while done < 20:
            seen = client.get(key)
            reply = client.put(key, str(int(seen.text) + 1), {"If-Match": seen.headers["ETag"]})
            done += reply.status == 204

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_twenty, range(4)))
    assert riak.get(key).text == "80"


def test_deleting_nothing_is_404_whatever_the_conditions(riak):
    bucket = fresh_bucket()
    for _ in ("before the bucket has keys", "after"):
        assert riak.delete(f"{bucket}/keys/absent", {"If-Match": "*"}).status == 404
        riak.put(f"{bucket}/keys/other")


def test_the_clock_of_another_key_replaces_nothing(riak):
    bucket = fresh_bucket("siblings")
    riak.put(f"{bucket}/keys/mine", "first")
    clock = riak.put(f"{bucket}/keys/other?returnbody=true").headers["X-Riak-Vclock"]
    riak.put(f"{bucket}/keys/mine", "second", {"X-Riak-Vclock": clock})
    assert riak.get(f"{bucket}/keys/mine").status == 300


@pytest.mark.parametrize("clock", ["a85hYGBgzGDKBVIcypz/fgaUHjmTwZTImMfK", "!!", "kQE"])
def test_a_malformed_vclock_is_refused(riak, clock):
    key = f"{fresh_bucket()}/keys/k"
    refused = riak.put(key, "v", {"X-Riak-Vclock": clock})
    assert (refused.status, "Invalid X-Riak-Vclock" in refused.text) == (400, True)
    assert riak.get(key).status == 404


def test_a_standard_parser_reads_siblings(riak):
    key = f"{fresh_bucket('siblings')}/keys/k"
    values = [b"\r\n--\r\n\x00\xff", b""]
    for value in values:
        riak.put(key, value, {"Content-Type": "application/octet-stream", "X-Riak-Meta-A-b": "1"})
    reply = riak.get(key, {"Accept": "multipart/mixed"})
    head = f"Content-Type: {reply.headers['Content-Type']}\r\n\r\n".encode()
    parts = email.message_from_bytes(head + reply.body).get_payload()
    assert [part.get_payload(decode=True) for part in parts] == values
    assert all("X-Riak-Meta-A-B" in list(part) for part in parts)
    assert riak.get(f"{key}?vtag={parts[0]['Etag']}").body == values[0]
    assert riak.get(f"{key}?vtag=unknown").status == 404


def test_links_come_back_through_a_typed_url(riak):
    key = f"{fresh_bucket('siblings')}/keys/k"
    link = '</buckets/people/keys/ann>; riaktag="friend"'
    riak.put(key, "v", {"Link": f'{link}, </buckets/people>; rel="up"'})
    assert riak.get(key).headers["Link"].split(", ")[:-1] == [link]


@pytest.mark.parametrize(
    ("headers", "status", "body", "content_range"),
    [
        ({"Range": "bytes=7-"}, 206, b"789", "bytes 7-9/10"),
        ({"Range": "bytes=-2"}, 206, b"89", "bytes 8-9/10"),
        ({"Range": "bytes=8-99999999999999999999999"}, 206, b"89", "bytes 8-9/10"),
        ({"Range": "bytes=10-"}, 416, None, "bytes */10"),
        ({"Range": "bytes=4-2"}, 200, b"0123456789", None),
        ({"Range": "bytes=0-1,4-5"}, 200, b"0123456789", None),
        ({"Range": "bytes=0-1", "If-Range": '"older"'}, 200, b"0123456789", None),
        ({"Accept": "text/plain;q=0, */*"}, 406, None, None),
        ({"Accept": "text/html, image/gif, *; q=.2, */*; q=.2"}, 200, b"0123456789", None),
        ({"Accept-Charset": "iso-8859-1"}, 406, None, None),
        ({"Accept-Charset": "UTF-8"}, 200, b"0123456789", None),
    ],
)
def test_ranges_and_negotiation(riak, headers, status, body, content_range):
    key = f"{fresh_bucket()}/keys/k"
    riak.put(key, "0123456789", {"Content-Type": 'text/plain; charset="utf-8"'})
    reply = riak.get(key, headers)
    assert (reply.status, reply.headers["Content-Range"]) == (status, content_range)
    assert body in (None, reply.body)


def test_what_is_missing_is_refused_by_name(riak):
    reply = riak.put("/buckets/b/keys/k?asis=true")
    assert (reply.status, "asis" in reply.text) == (501, True)


def test_stats_count_requests(riak):
    before = riak.get("/stats").json()
    key = f"{fresh_bucket()}/keys/k"
    riak.put(key, "x" * 20 * 1024)
    for _ in range(3):
        riak.get(key)
    after = riak.get("/stats").json()
    assert after["node_puts_total"] - before["node_puts_total"] == 1
    assert after["node_gets_total"] - before["node_gets_total"] == 3
    assert after["node_get_fsm_objsize_100"] >= 20 * 1024
