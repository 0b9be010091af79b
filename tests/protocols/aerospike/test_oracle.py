"""kvgate answers as a real Aerospike did."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.protocols.aerospike.clients import address_of
from tests.protocols.aerospike.oracle import replay

CASES = Path(__file__).parent / "oracle" / "cases.jsonl"
# The free edition's refusals of what kvgate does, or refuses with another code.
DIFFERENT = "community/"


def replay_cases(gateway):
    """The differences, by case."""
    address = address_of(gateway)
    cases = [json.loads(line) for line in CASES.read_bytes().splitlines()]

    def differences(case):
        return case["name"], list(replay.run_case(address, case, record=False))

    with ThreadPoolExecutor(4) as pool:
        results = pool.map(differences, (c for c in cases if not c["name"].startswith(DIFFERENT)))
        return {name: found for name, found in results if found}


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    monkeypatch.setattr(replay, "POLL_S", 30)
    monkeypatch.setattr(replay, "TIMEOUT_S", 30)


def test_the_cases_are_answered_alike(make_gateway, store):
    assert replay_cases(make_gateway("aerospike", store=store).start()) == {}


def test_the_cases_are_answered_alike_on_redis(make_gateway, remote_stores):
    gateway = make_gateway("aerospike", store=lambda: remote_stores("redis"))
    assert replay_cases(gateway.start()) == {}
