"""A short run of what `python -m tests.protocols.tarantool.differential` runs at length."""

import pytest

from tests.protocols.tarantool.differential import compare


@pytest.mark.parametrize(("kind", "seed"), [("memory", 0), ("log", 12)])
def test_random_requests_get_the_real_servers_replies(tmp_path, kind, seed):
    differences, outcomes = compare(tmp_path, 6000, seed, kind)
    assert differences == []
    for op in ("select", "insert", "replace", "update", "delete", "eval"):
        assert outcomes[op, "rows"] > 20
        assert outcomes[op, "refused"] > 0
