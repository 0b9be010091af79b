"""kvgate answers as a real Aerospike did."""

import json
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path

from tests.protocols.aerospike.clients import address_of
from tests.protocols.aerospike.oracle import replay

ORACLE = Path(__file__).parent / "oracle"


def test_only_the_pending_cases_differ(make_gateway, store, monkeypatch):
    address = address_of(make_gateway("aerospike", store=store).start())
    cases = [json.loads(line) for line in (ORACLE / "cases.jsonl").read_bytes().splitlines()]
    lines = (ORACLE / "pending.txt").read_text().splitlines()
    patterns = [line for line in lines if line and not line.startswith("#")]
    pending = {c["name"] for c in cases if any(fnmatchcase(c["name"], p) for p in patterns)}
    # Nothing here happens in the background, so a step that polls has no need to.
    monkeypatch.setattr(replay, "POLL_S", 0)

    def differences(case):
        return case["name"], list(replay.run_case(address, case, record=False))

    with ThreadPoolExecutor(4) as pool:
        differing = {name: found for name, found in pool.map(differences, cases) if found}
    assert {name: differing[name] for name in differing.keys() - pending} == {}
    assert pending - differing.keys() == set()
