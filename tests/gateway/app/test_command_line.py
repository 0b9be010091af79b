import re

import pytest

from tests.gateway.app.commands import kvgate


def test_help_and_version():
    done = kvgate("--help")
    assert done.returncode == 0
    commands = re.findall(r"^  kvgate ([a-z-]+(?: [a-z-]+)?) ", done.stdout, re.M)
    assert {"serve", "check", "dev", "forget"} <= set(commands)
    for command in commands:
        assert kvgate(*command.split(), "--help").stdout.startswith(f"usage: kvgate {command}")
    assert re.fullmatch(r"kvgate \d+\.\d+\.\d+\n", kvgate("--version").stdout)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "kvgate serve CONFIG"),
        (["server", "k.yaml"], 'unknown command "server"; try kvgate serve'),
        (["serve"], "usage: kvgate serve CONFIG"),
        (["serve", "k.yaml", "--listen", "admin=1"], "usage: kvgate serve CONFIG"),
        (["check", "k.yaml", "--yes"], "usage: kvgate check CONFIG"),
        (["forget", "k.yaml", "a", "b"], "usage: kvgate forget CONFIG 'PATTERN'"),
        (["dev", "--port", "1"], "--port"),
        (["dev", *["--listen=admin=0"] * 65], "at most 64 options"),
    ],
)
def test_a_wrong_command_line_shows_the_right_one(arguments, message):
    done = kvgate(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize(
    ("option", "message"),
    [("riak=1", "riak_http"), ("admin", "NAME=ADDRESS"), ("admin=70000", "--listen admin=70000: ")],
)
def test_a_wrong_listen_option(option, message):
    done = kvgate("dev", "--listen", option)
    assert done.returncode == 1 and message in done.stderr
