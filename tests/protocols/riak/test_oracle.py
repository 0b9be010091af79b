"""kvgate answers as a real Riak did."""

import json
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path

from tests.protocols.riak.oracle.replay import run_case

ORACLE = Path(__file__).parent / "oracle"
CASES = [json.loads(line) for line in (ORACLE / "cases.jsonl").read_bytes().splitlines()]
PENDING = [
    line for line in (ORACLE / "pending.txt").read_text().splitlines() if line and line[0] != "#"
]


def is_pending(name):
    return any(fnmatchcase(name, pattern) for pattern in PENDING)


def test_exactly_the_pending_cases_differ(gateway):
    address = ("127.0.0.1", gateway.ports["riak_http"])

    def replay(case):
        if any("pb" in step for step in case["steps"]):
            return ["there is no Protocol Buffers listener"]
        return run_case(case, address, None, record=False)

    with ThreadPoolExecutor(6) as pool:
        names = [case["name"] for case in CASES]
        problems = dict(zip(names, pool.map(replay, CASES), strict=True))
    assert {name: found for name, found in problems.items() if found and not is_pending(name)} == {}
    assert [name for name, found in problems.items() if is_pending(name) and not found] == []
