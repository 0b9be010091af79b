"""The commands that call a running gateway, and those that describe the others."""

import json
import os
import socket
import subprocess

import pytest

from tests.gateway.app.commands import kvgate, request
from tests.support.admin import basic
from tests.support.gateway import KVGATE, Gateway, free_port
from tests.support.tls import Authority

TERMINAL_COMMAND = "\x1b]0;title\x07"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    gateway = Gateway(tmp_path_factory.mktemp("commands"), "riak_http").start()
    try:
        for key in range(150):
            request(gateway.ports["riak_http"], "PUT", f"/buckets/b/keys/k{key:03}", f"v{key}")
        yield gateway
    finally:
        gateway.stop()


def output(gateway, *arguments):
    done = kvgate(*arguments, "--config", gateway.config_path)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_status_top_and_reload(gateway):
    assert f"127.0.0.1:{gateway.ports['riak_http']}" in output(gateway, "status")
    assert json.loads(output(gateway, "status", "--json"))["stores"][0]["local"]["records"] == 150
    assert "riak/default/b" in output(gateway, "top", "--count", "1")
    assert json.loads(output(gateway, "top", "--count=1", "--json"))["hot_keys"]
    assert output(gateway, "reload") == f"Reloaded {gateway.config_path}\n"


def test_get_scan_and_collections(gateway):
    value = {"content_type": "text/plain", "value": "v7"}
    assert json.loads(output(gateway, "get", "riak/default/b", "k007")) == value
    assert json.loads(output(gateway, "get", "riak/default/b", "k007", "--json"))["value"] == value
    assert len(output(gateway, "scan", "riak/default/b").splitlines()) == 100
    assert len(output(gateway, "scan", "riak/default/b", "--all").splitlines()) == 150
    lines = output(gateway, "scan", "riak/default/b", "--from=k148", "--json").splitlines()
    assert [json.loads(line)["key"] for line in lines] == ["k148", "k149"]
    assert output(gateway, "collections", "riak/default/b").split()[:3] == [
        "riak/default/b",
        "main",
        "150",
    ]
    missing = kvgate("get", "riak/default/b", "none", "--config", gateway.config_path)
    assert (missing.returncode, missing.stdout) == (1, "") and "no record" in missing.stderr


def test_trace_and_listings_keep_a_clients_bytes_from_the_terminal(gateway):
    command = [KVGATE, "trace", "riak/*", "--count=1", "--values", "--config", gateway.config_path]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as trace:
        assert "Tracing" in trace.stderr.readline()
        request(gateway.ports["riak_http"], "PUT", "/buckets/%1B[2J/keys/%C2%9B", TERMINAL_COMMAND)
        traced = trace.stdout.read()
    assert trace.returncode == 0 and "edit   riak/default/\\x1b[2J \\xc2\\x9b -> ok" in traced
    assert all(
        line.isprintable() for line in (traced + output(gateway, "collections")).splitlines()
    )


def test_a_gateway_that_is_not_there():
    done = kvgate("status", KVGATE_ADMIN=str(free_port()))
    assert done.returncode == 1 and "Is the gateway running?" in done.stderr


def hash_password(typed, *options):
    command = [KVGATE, "hash-password", *options]
    return subprocess.run(command, input=typed, capture_output=True)


def test_a_hashed_password_logs_in_over_tls_with_a_certificate(make_gateway, tmp_path):
    authority = Authority(tmp_path / "tls")
    hashed = json.loads(hash_password(b"pass word\r\n", "--json", "--no-chap-sha1").stdout)["hash"]
    assert hashed != hash_password(b"pass word", "--no-chap-sha1").stdout.decode().strip()
    gateway = make_gateway(
        "riak_http",
        users={"op": {"password": hashed, "grants": {"system/admin": "read"}}},
        tls={**authority.issue(), "client_ca": authority.path},
    )
    identity = authority.issue("client")
    gateway.admin_tls = authority.context(identity)
    gateway.start()
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbfpass word\r\n")
    secure = ["--config", gateway.config_path, "--ca", authority.path]
    secure += ["--certificate", identity["certificate"], "--key", identity["key"]]

    def failure(*arguments, **environment):
        done = kvgate(*arguments, **environment)
        assert done.returncode == 1
        return done.stderr

    assert kvgate("status", *secure, "--user=op", "--password-file", tmp_path / "password").stdout
    assert kvgate("status", *secure, KVGATE_USER="op", KVGATE_PASSWORD="pass word").stdout
    assert "log in with --user" in failure("status", *secure)
    assert "wrong password" in failure("status", *secure, "--user=op", KVGATE_PASSWORD=hashed)
    assert "lacks the grant" in failure("reload", *secure, "--user=op", KVGATE_PASSWORD="pass word")
    assert "certificate" in failure("status", "--config", gateway.config_path)


@pytest.mark.parametrize("typed", [b"", b"\n", b"x" * 72, b"a\0b"])
def test_a_password_that_cannot_be_hashed(typed):
    done = hash_password(typed)
    assert (done.returncode, done.stdout) == (1, b"")


@pytest.mark.parametrize(
    ("password", "message"),
    [
        ("kvgate1:abc", "not a whole hash"),
        ("${file:none}", "none: No such file"),
        ("${file:empty}", "is empty"),
    ],
)
def test_a_secret_that_cannot_be_used(make_gateway, password, message):
    gateway = make_gateway("riak_http", users={"app": {"password": password}})
    (gateway.folder / "empty").write_text("\n")
    assert message in gateway.start_refused()


def test_a_reload_reads_a_secrets_file_again(make_gateway):
    users = {"app": {"password": "${file:secret}", "grants": {"riak/*": "read"}}}
    gateway = make_gateway("riak_http", users=users)

    def statuses():
        port = gateway.ports["riak_http"]
        return [
            request(port, "GET", "/ping", None, basic("app", word))[0] for word in ("one", "two")
        ]

    (gateway.folder / "secret").write_text("one\n")
    gateway.start()
    assert statuses() == [200, 401]
    (gateway.folder / "secret").write_text("two\n")
    gateway.reload()
    assert statuses() == [401, 200]


def test_the_man_page_and_completion_know_every_command():
    assert ".SS kvgate \\&hash\\-password" in kvgate("man").stdout
    assert "-l values" in kvgate("completion", "fish").stdout

    def complete(*words):
        script = """eval "$1"; shift; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
                    _kvgate; echo "${COMPREPLY[*]}" """
        command = ["bash", "-c", script, "-", kvgate("completion", "bash").stdout, "kvgate", *words]
        return subprocess.check_output(command, text=True).split()

    assert complete("sta") == ["status"]
    assert complete("migrate", "pl") == ["plan"]
    assert complete("trace", "--v") == ["--values"]


def test_systemd_is_told_of_the_start_and_the_stop(make_gateway, monkeypatch):
    name = f"kvgate-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as supervisor:
        supervisor.bind(f"\0{name}")
        monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
        make_gateway("riak_http").start().stop()
        assert [supervisor.recv(99), supervisor.recv(99)] == [b"READY=1", b"STOPPING=1"]
