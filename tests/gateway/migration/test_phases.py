"""The phases of a migration, as an operator drives them."""

import pytest

from tests.gateway.migration.support import ask, call_off, connect, drive_to, rows

CIRCLE = [("memory", "log"), ("log", "redis"), ("redis", "postgres"), ("postgres", "memory")]


@pytest.mark.parametrize(("old", "new"), CIRCLE)
def test_there_and_back_and_there_again(between, old, new):
    gateway = between(old, new).start()
    client = connect(gateway)
    client.call("fill", ["items", 1, 1000])
    expected = {key: f"v{key}" for key in range(1, 1001)}

    phases = ["copying", "verified", "switched", "verified", "switched", None, "done"]
    for step, phase in enumerate(phases):
        drive_to(gateway, phase) if phase else call_off(gateway)
        client.replace("items", [step + 1, "changed"])
        client.delete("items", step + 500)
        expected[step + 1] = "changed"
        del expected[step + 500]
        assert dict(rows(gateway)) == expected
    del gateway.config["stores"]["old"]
    ask(gateway, "new")
    assert dict(rows(gateway.crash_and_restart())) == expected
