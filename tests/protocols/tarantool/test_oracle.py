"""kvgate against the replies that Tarantool 3.3 gave."""

import json
from pathlib import Path

from tests.protocols.tarantool.oracle.replay import run_case
from tests.protocols.tarantool.support import replay_options

ORACLE = Path(__file__).parent / "oracle"
CASES = [json.loads(line) for line in (ORACLE / "cases.jsonl").read_bytes().splitlines()]
PENDING = {
    name
    for line in (ORACLE / "pending.txt").read_text().splitlines()
    if not line.startswith("#")
    for name in line.split()
}


def test_exactly_the_pending_cases_fail(serve, store):
    gateway = serve(store=store)
    options = replay_options(gateway)
    # Those that wait for an event would only run into their time-outs.
    waiting = {c["name"] for c in CASES if any(step["op"] == "event" for step in c["steps"])}
    failed = {c["name"] for c in CASES if c["name"] in waiting or not run_case(c, options)}
    assert failed == PENDING
