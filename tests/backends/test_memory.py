"""The memory store's process, as the system sees it."""

import time
from pathlib import Path

import pytest
import tarantool

from tests.support.gateway import BUILD

RECORDS = 100_000
VALUE_BYTES = 1000
DATA_KB = RECORDS * VALUE_BYTES // 1024

pytestmark = pytest.mark.skipif(
    "sanitize" in BUILD.name, reason="a sanitizer has its own allocator"
)


def resident_kb(gateway):
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0])


def evaluate(gateway, code):
    return tarantool.Connection("127.0.0.1", gateway.ports["tarantool"]).eval(code)


def fill(gateway, value_bytes):
    evaluate(
        gateway,
        f"""
        local space = box.schema.space.create('s', {{if_not_exists = true}})
        space:create_index('p', {{if_not_exists = true}})
        for key = 1, {RECORDS} do space:replace{{key, ('x'):rep({value_bytes})}} end
        """,
    )


def test_memory_is_used_again_after_a_restart_and_given_back_after_a_truncation(make_gateway):
    gateway = make_gateway("tarantool").start()
    empty_kb = resident_kb(gateway)
    fill(gateway, VALUE_BYTES)
    gateway.crash_and_restart()
    fill(gateway, VALUE_BYTES * 7 // 10)
    assert resident_kb(gateway) - empty_kb < DATA_KB * 1.6

    evaluate(gateway, "box.space.s:truncate()")
    deadline = time.monotonic() + 20
    while resident_kb(gateway) - empty_kb > DATA_KB / 3:
        assert time.monotonic() < deadline, resident_kb(gateway)
        time.sleep(0.1)
