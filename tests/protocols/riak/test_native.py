"""What a real Riak has encoded is understood: states of data types, contexts and vclocks."""

import base64
import itertools
import json
import os
import zlib
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.protocols.riak.client import fresh_bucket

RECORDED = os.environ.get("KVGATE_RIAK_STATES", Path(__file__).parent / "oracle" / "states.jsonl")
STATES = [json.loads(line) for line in Path(RECORDED).read_text().splitlines()]
VCLOCK = "a85hYGBgzGDKBVI8ypz/fs4VNngNZHtnMCUy5rEyGKSufcKXBQA="


def store_state(riak, bucket, datatype, state):
    return riak.put(f"{bucket}/keys/k", state, {"Content-Type": f"application/riak_{datatype}"})


def test_states_have_the_values_that_riak_gave_them(riak):
    for case in STATES:
        bucket = fresh_bucket(case["datatype"] + "s")
        stored = store_state(riak, bucket, case["datatype"], base64.b64decode(case["state"]))
        assert stored.status == 204, (stored.text, case)
        value = riak.get(f"{bucket}/datatypes/k").json()["value"]
        if case["datatype"] == "hll":
            assert value == pytest.approx(case["value"], rel=0.35, abs=1), case
        else:
            assert value == case["value"], case
        if "context" in case:
            removal = {"remove_all": ["a", "b"], "context": case["context"]}
            left = riak.post_json(f"{bucket}/datatypes/k?returnbody=true", removal).json()
            assert left["value"] == case["after_removing_a_and_b"], case


def unpacked(state):
    """The same state with its term uncompressed, so that damage reaches the term's parts."""
    head, found, packed = state.partition(b"\x83P\0\0")
    return head + b"\x83" + zlib.decompress(packed[2:]) if found else state


def test_a_damaged_state_is_refused_or_else_readable(riak):
    for case in STATES[:9]:
        state, bucket = (
            unpacked(base64.b64decode(case["state"])),
            fresh_bucket(case["datatype"] + "s"),
        )
        for at in range(1, len(state), len(state) // 40 + 1):
            for damaged in (state[:at], state[:at] + bytes([state[at] ^ 1]) + state[at + 1 :]):
                stored = store_state(riak, bucket, case["datatype"], damaged)
                assert stored.status in (204, 400, 413, 501)
                if stored.status == 204:
                    assert riak.get(f"{bucket}/datatypes/k").status == 200
                    riak.delete(f"{bucket}/keys/k")


def test_a_vclock_of_riaks_covers_nothing_that_was_written_here(riak):
    key = f"{fresh_bucket('siblings')}/keys/k"
    riak.put(key, "ours")
    assert riak.put(key, "theirs", {"X-Riak-Vclock": VCLOCK}).status == 204
    assert riak.get(key).status == 300


def test_a_long_vclock_of_riaks_is_not_taken_for_one_of_ours(riak):
    """However it is deflated, which for some makes it start as a MessagePack array does."""
    key, first_bytes = f"{fresh_bucket()}/keys/k", set()
    for width, count in itertools.product(range(8, 60), (12, 30)):
        entries = (
            b"h\2m\0\0\0%c%sh\2a\1a\1" % (width + 2, b"n" * width + b"%02d" % at)
            for at in range(count)
        )
        vclock = zlib.compress(b"\x83l\0\0\0%c%sj" % (count, b"".join(entries)), wbits=-15)
        first_bytes.add(vclock[0])
        assert riak.put(key, "v", {"X-Riak-Vclock": base64.b64encode(vclock)}).status == 204
    assert first_bytes & set(range(0x90, 0xA0))


def test_a_state_that_unpacks_without_end_is_refused(riak):
    state = b"E\2\0\0\0\0R\2\x83P\0\0\0\0" + zlib.compress(b"l\0\x98\x96\x80" + b"j" * 10**7)
    refused = store_state(riak, fresh_bucket("gsets"), "gset", state)
    assert (refused.status, "does not unpack to at most" in refused.text) == (400, True)


def test_a_vclock_that_unpacks_without_end_is_refused(riak):
    bomb = base64.b64encode(zlib.compress(bytes(10**7), wbits=-15)).decode()
    refused = riak.put(f"{fresh_bucket()}/keys/k", "v", {"X-Riak-Vclock": bomb})
    assert (refused.status, "Invalid X-Riak-Vclock" in refused.text) == (400, True)


@pytest.mark.parametrize(
    ("query", "last"),
    [
        ("n_int/0/9", b"h\2a\1m\0\0\0\1b"),
        ("t_bin/x", b"m\0\0\0\1b"),
        ("$key/a/z", b"m\0\0\0\1b"),
    ],
)
def test_paging_goes_on_from_a_continuation_of_riaks(riak, query, last):
    bucket = fresh_bucket()
    for number, key in enumerate("abcd"):
        riak.put(
            f"{bucket}/keys/{key}", "v", {"x-riak-index-n_int": number, "x-riak-index-t_bin": "x"}
        )
    continuation = quote(base64.b64encode(b"\x83" + last))
    assert riak.get(f"{bucket}/index/{query}?continuation={continuation}").json() == {
        "keys": ["c", "d"]
    }
