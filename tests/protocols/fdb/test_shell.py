"""`kvgate fdb`."""

import json

import pytest

from tests.support.cluster import kvgate
from tests.support.gateway import free_port


@pytest.fixture
def shell(own_database):
    def run(commands, fails=None):
        done = kvgate("fdb", own_database["FDB_CLUSTER_FILE"], "--exec", commands)
        assert done.returncode == (fails is not None) and (fails or "") in done.stderr, done.stderr
        return [line for line in done.stdout.splitlines() if not line.startswith("Committed (")]

    return run


def test_the_everyday_commands(shell):
    shell(r'writemode on; set "a key;" \x00\x1b; set ab ""; set b\ c 3; set ("t", "a)") (1.5)')
    assert shell('get "a key;"; get ab; get none') == [
        r"`a key;' is `\x00\x1b'",
        "`ab' is `'",
        "`none': not found",
    ]
    assert shell('getrange ("t")') == ["Range limited to 25 keys", """`("t", "a)")' is `(1.5)'"""]
    assert shell(r"getrangekeys a \xff 2")[1:] == ["`a key;'", "`ab'"]
    assert shell('writemode on; clearrange a b; clear ("t","a)"); getrange ""')[1:] == [
        "`b c' is `3'"
    ]
    assert "1 keys" in shell("status")[-1]
    assert json.loads(shell("status json")[0])["cluster"]["database_available"]


def test_a_transaction_is_all_or_nothing(shell):
    assert shell("writemode on; begin; set a 1; get a; rollback; get a")[1::2] == [
        "`a' is `1'",
        "`a': not found",
    ]
    shell("writemode on; begin; set a 1", fails="not committed")
    assert shell("writemode on; begin; set b 2; commit; getrangekeys a c")[2:] == ["`b'"]


@pytest.mark.parametrize(
    ("commands", "cause"),
    [
        ("set a 1", "writemode on"),
        ("get a b c d e f", "usage: get KEY"),
        ('get "a', "quote is not closed"),
        (r"get \xZZ", "backslash"),
        ('get ("a", b)', "Write a tuple as"),
        ("getrange a b 0", "the limit"),
        ("configure new single ssd", "no command configure"),
        ("writemode on; clearrange b a", "(2005)"),
        ("commit", "no transaction is open"),
    ],
)
def test_a_mistake_is_named_and_stops_the_rest(shell, commands, cause):
    assert shell(f"{commands}; getversion", fails=cause) == []


def test_it_reads_a_script(own_database):
    script = "writemode on\r\n\nset k v\nget k\nexit\nget k"
    done = kvgate("fdb", own_database["FDB_CLUSTER_FILE"], input=script)
    assert (done.returncode, done.stdout.splitlines()[1:]) == (0, ["`k' is `v'"])


def test_it_gives_up_on_a_gateway_that_is_not_there(tmp_path):
    (tmp_path / "fdb.cluster").write_text(f"a:b@127.0.0.1:{free_port()}")
    done = kvgate("fdb", "--timeout=1", "--exec=status", cwd=tmp_path)
    assert done.returncode == 1 and "timed out" in done.stderr
