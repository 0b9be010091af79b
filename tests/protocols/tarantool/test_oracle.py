"""kvgate against the replies that Tarantool 3.3 gave."""

import json
from pathlib import Path

import pytest

from tests.protocols.tarantool.oracle.replay import run_case
from tests.protocols.tarantool.support import replay_options

LINES = (Path(__file__).parent / "oracle" / "cases.jsonl").read_bytes().splitlines()
CASES = [case for case in map(json.loads, LINES) if not case["name"].startswith("sql_")]


@pytest.mark.parametrize("kind", ["memory", "log", "redis"])
def test_every_case_but_sql_passes(serve, remote_stores, kind):
    gateway = serve(store=(lambda: remote_stores(kind)) if kind == "redis" else kind)
    options = replay_options(gateway)
    assert [case["name"] for case in CASES if not run_case(case, options)] == []
