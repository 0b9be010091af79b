"""kvgate answers as a real Riak did."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.protocols.riak.oracle.replay import run_case

ORACLE = Path(__file__).parent / "oracle"
CASES = [json.loads(line) for line in (ORACLE / "cases.jsonl").read_bytes().splitlines()]


def test_every_case(gateway):
    web, pb = (("127.0.0.1", gateway.ports[name]) for name in ("riak_http", "riak_pb"))
    with ThreadPoolExecutor(6) as pool:
        found = pool.map(lambda case: run_case(case, web, pb, record=False), CASES)
        problems = {case["name"]: lines for case, lines in zip(CASES, found, strict=True) if lines}
    assert problems == {}
