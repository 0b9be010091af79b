import pytest

from tools.lib.check_includes import main

ALLOWED = [
    ("gateway/base/a.c", "<stdio.h>"),
    ("gateway/net/a.c", '"gateway/base/a.h"'),
    ("gateway/engine/a.c", '"gateway/engine/a_internal.h"'),
    ("gateway/config/a.c", '"gateway/engine/a.h"'),
    ("gateway/app/a.c", '"protocols/riak/riak.h"'),
    ("protocols/riak/a.c", '"gateway/engine/a.h"'),
    ("protocols/riak/wire/a.c", '"protocols/riak/model/a.h"'),
    ("protocols/fdb/client/a.c", '"protocols/fdb/model/a.h"'),
    ("protocols/fdb/client/a.h", '"b.h"'),
    ("backends/log/a.c", '"backends/local/a_internal.h"'),
    ("backends/riak/a.c", '"protocols/riak/wire/a.h"'),
]
BREACHES = [
    ("gateway/base/a.h", '"gateway/ir/a.h"'),
    ("gateway/ir/a.c", '"gateway/net/a.h"'),
    ("gateway/journal/a.c", '"gateway/net/a.h"'),
    ("gateway/engine/a.c", '"backends/local/a.h"'),
    ("gateway/engine/a.c", '"gateway/config/a.h"'),
    ("gateway/admin/a.c", '"protocols/riak/model/a.h"'),
    ("gateway/app/a.c", '"tests/support/a.h"'),
    ("gateway/novel/a.c", '"gateway/base/a.h"'),
    ("protocols/riak/a.c", '"protocols/fdb/wire/a.h"'),
    ("protocols/riak/a.c", "<backends/log/log.h>"),
    ("protocols/riak/a.c", '"protocols/riak/../fdb/a.h"'),
    ("protocols/riak/a.c", '"a.h"'),
    ("protocols/riak/a.c", '"gateway/engine/a_internal.h"'),
    ("protocols/riak/wire/a.c", '"gateway/net/a.h"'),
    ("protocols/riak/model/a.c", '"protocols/riak/a.h"'),
    ("protocols/fdb/client/a.c", '"gateway/engine/a.h"'),
    ("backends/log/a.c", '"gateway/engine/a.h"'),
    ("backends/log/a.c", '"backends/memory/a.h"'),
    ("backends/riak/a.c", '"protocols/riak/riak.h"'),
]


def check(root, source, included):
    (root / source).parent.mkdir(parents=True)
    (root / source).write_text(f"#pragma once\n#  include {included}\n")
    return main([str(root)])


@pytest.mark.parametrize(("source", "included"), ALLOWED)
def test_allowed(tmp_path, source, included):
    assert check(tmp_path, source, included) == 0


@pytest.mark.parametrize(("source", "included"), BREACHES)
def test_breach(tmp_path, capsys, source, included):
    assert check(tmp_path, source, included) == 1
    assert capsys.readouterr().out.startswith(f"{source}:2: cannot include {included[1:-1]}: ")
