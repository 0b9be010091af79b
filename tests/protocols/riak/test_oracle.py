"""kvgate answers as a real Riak did."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.protocols.riak.client import BUCKET_TYPES
from tests.protocols.riak.oracle.replay import run_case

ORACLE = Path(__file__).parent / "oracle"
CASES = [json.loads(line) for line in (ORACLE / "cases.jsonl").read_bytes().splitlines()]


@pytest.mark.parametrize("kind", ["memory", "log", "redis"])
def test_every_case(make_gateway, remote_stores, kind):
    store = (lambda: remote_stores(kind)) if kind == "redis" else kind
    types = {"bucket_types": BUCKET_TYPES}
    gateway = make_gateway("riak_http", "riak_pb", store=store, riak=types).start()
    web, pb = (("127.0.0.1", gateway.ports[name]) for name in ("riak_http", "riak_pb"))
    with ThreadPoolExecutor(6) as pool:
        found = pool.map(lambda case: run_case(case, web, pb, record=False), CASES)
        problems = {case["name"]: lines for case, lines in zip(CASES, found, strict=True) if lines}
    assert problems == {}
