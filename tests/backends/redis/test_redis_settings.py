"""Settings, logins and TLS: what is taken, and how the rest is explained."""

import subprocess

import pytest

from tests.gateway.app.commands import get, kvgate, put
from tests.support.gateway import ROOT, free_port
from tests.support.redis_clients import example
from tests.support.redis_servers import RedisSentinels, wait_for

STORED = (200, b"value")


def check(gateway):
    gateway.write_config()
    done = kvgate("check", gateway.config_path)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"address": "redis://me:hunter2@127.0.0.1"}, "not a URL"),
        ({"address": "127.0.0.1:1, 127.0.0.1:2"}, "as a list"),
        ({"address": "127.0.0.1:65536"}, "is not an address"),
        ({"address": "::1"}, "[IPv6]:PORT"),
        ({"address": ""}, "is not an address"),
        ({"address": []}, "from 1 to 16 addresses"),
        ({"address": [1] * 17, "mode": "cluster"}, "from 1 to 16 addresses"),
        ({"address": [1, 2]}, "several addresses need mode"),
        ({"mode": "sentinel"}, "needs master"),
        ({"master": "m"}, "master needs mode: sentinel"),
        ({"spread": True}, "spread needs mode: cluster"),
        ({"mode": "cluster", "database": 1}, "only database 0"),
        ({"prefix": "{a}"}, "cannot hold { or }"),
        ({"prefix": "p" * 256}, "from 1 to 255 bytes"),
        ({"password": ""}, "from 1 to 4095 bytes"),
        ({"timeout": "1ms"}, "from 10ms"),
        ({"tls": {"ca": "missing.pem"}}, "missing.pem as the certificate authority: No such file"),
        ({"tls": {"key": "key.pem"}}, "needs its certificate"),
        ({"pasword": "hunter2"}, "password"),
    ],
)
def test_a_mistake_is_named(serve, keys, complaint):
    status, said = check(serve({"type": "redis", **keys}))
    assert status == 1 and complaint in said and "hunter2" not in said


@pytest.mark.parametrize(
    ("keys", "description"),
    [
        ({}, "in the Redis at 127.0.0.1:6379, under the prefix kvgate"),
        ({"address": 7001}, "at 127.0.0.1:7001,"),
        ({"address": "[::1]", "durability": "none"}, "a restart of Redis can take everything"),
        ({"address": "localhost", "mode": "sentinel", "master": "m"}, "at localhost:26379"),
        ({"mode": "cluster", "spread": True}, "a failover loses"),
        ({"tls": {"verify": False}}, "certificate is not verified"),
    ],
)
def test_check_describes_the_store(serve, keys, description):
    status, said = check(serve({"type": "redis", **keys}))
    assert status == 0 and description in " ".join(said.split())


@pytest.mark.parametrize(
    ("settings", "in_redis", "durability"),
    [
        ({"maxmemory_policy": "allkeys-lru"}, "set maxmemory-policy noeviction", None),
        ({"appendonly": "no"}, "set appendonly yes and appendfsync always", "none"),
        ({"appendfsync": "everysec"}, "set appendfsync always", "write"),
        ({"no_appendfsync_on_rewrite": "yes"}, "set no-appendfsync-on-rewrite no", "write"),
        ({"rename_command": 'CONFIG ""'}, "allow +config|get", "write"),
        ({"rename_command": 'EVALSHA ""'}, "unknown command 'EVALSHA'", None),
        ({"cluster_enabled": "yes", "cluster_port": free_port()}, "set mode: cluster", None),
    ],
)
def test_an_unfit_server_is_refused(start, serve, settings, in_redis, durability):
    gateway = serve(start(**settings).store())
    said = gateway.start_refused()
    assert in_redis in said
    if durability is not None:
        assert f"durability: {durability} in kvgate" in said
        gateway.config["stores"]["main"]["durability"] = durability
        assert put(gateway.start(), "b") == 204


def test_a_policy_that_takes_only_keys_with_a_ttl_will_do(start, serve):
    redis = start(maxmemory_policy="volatile-lru")
    gateway = serve(redis.store())
    gateway.config["routes"][-1]["ttl"] = "1h"
    assert put(gateway.start(), "b") == 204
    assert [redis("TTL", key) for key in redis("KEYS", "*")] == [-1, -1]


def test_a_server_of_another_kind_is_explained(start, serve):
    group = start(RedisSentinels)
    for section, complaint in [
        (group.replica.store(), "it is a replica"),
        (group.sentinel.store(), "set mode: sentinel"),
        (group.primary.store(mode="cluster"), "not part of a cluster"),
        (group.primary.store(mode="sentinel", master="m"), "it is no Sentinel"),
        (group.primary.store(database=99), "refused the database"),
        (group.store(master="other"), "no master named 'other'"),
    ]:
        assert complaint in serve(section).start_refused()


def manuals_acl():
    """The rules that docs/redis.md gives, which must be enough."""
    manual = (ROOT / "docs/redis.md").read_text()
    return manual.split("ACL SETUSER kvgate on >PASSWORD")[1].split("```")[0].split()


def test_logging_in(start, serve):
    redis = start(requirepass="master-key")
    redis("ACL", "SETUSER", "kvgate", "on", ">it's a\r\nsecret", *manuals_acl())
    login = {"user": "kvgate", "password": "it's a\r\nsecret", "prefix": "kvgate", "database": 3}
    for keys, complaint in [
        ({}, "it wants a login"),
        (login | {"password": "hunter2"}, "refused the user and password"),
        (login | {"prefix": "foreign"}, "NOPERM"),
    ]:
        said = serve(redis.store(**keys)).start_refused()
        assert complaint in said and "hunter2" not in said
    for keys in [{"password": "master-key"}, login]:
        gateway = serve(redis.store(**keys)).start()
        assert put(gateway, "b") == 204 and get(gateway, "b") == STORED
    assert "db3" in redis.info("keyspace")

    gateway.stop()
    for command in ["ZADD", "HINCRBY", "ZREM"]:
        redis("ACL", "SETUSER", "kvgate", *manuals_acl(), f"-{command}")
        assert f"refuses {command} " in gateway.start_refused()


def test_a_reload_takes_a_password_and_an_address_but_never_moves_the_keys(start, serve):
    redis = start(requirepass="old")
    section = redis.store(password="old")
    gateway = serve(section).start()
    assert put(gateway, "b") == 204
    for key, value in [("prefix", "other"), ("database", 1)]:
        gateway.config["stores"]["main"] = section | {key: value}
        assert f"{key} cannot change" in gateway.reload()

    heir = start(replicaof=f"127.0.0.1 {redis.port}", masterauth="old", requirepass="new")
    heir.await_copy_of(redis)
    heir("REPLICAOF", "NO", "ONE")
    redis.kill()
    moved = {"address": f"localhost:{heir.port}", "password": "new"}
    gateway.config["stores"]["main"] = section | moved
    assert "reloaded" in gateway.reload()
    wait_for(lambda: get(gateway, "b") == STORED, gateway.log)
    assert put(gateway, "c") == 204


def make_certificate(folder, name, *options):
    key, certificate = folder / f"{name}.key", folder / f"{name}.pem"
    command = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-noenc",
    ]
    paths = ["-subj", f"/CN={name}", "-keyout", key, "-out", certificate]
    subprocess.run([*command, *paths, *options], check=True, capture_output=True)
    return {"certificate": str(certificate), "key": str(key)}


def test_tls(start, serve, tmp_path):
    ca = make_certificate(tmp_path, "ca")
    signed = ["-CA", ca["certificate"], "-CAkey", ca["key"]]
    server = make_certificate(tmp_path, "s", *signed, "-addext", "subjectAltName=DNS:localhost")
    client = make_certificate(tmp_path, "client", *signed)
    port = free_port()
    redis = start(
        tls_port=port,
        tls_cert_file=server["certificate"],
        tls_key_file=server["key"],
        tls_ca_cert_file=ca["certificate"],
    )
    named, numeric = f"localhost:{port}", f"127.0.0.1:{port}"
    trusting = {"ca": ca["certificate"], **client}
    for address, tls, complaint in [
        (named, True, "certificate is not trusted"),
        (named, {"ca": ca["certificate"]}, "certificate required"),
        (numeric, trusting, "IP address mismatch"),
        (named, trusting | {"server_name": "other"}, "hostname mismatch"),
        (named, trusting | {"key": server["key"]}, "as the certificate's key"),
    ]:
        assert complaint in serve(redis.store(address=address, tls=tls)).start_refused()

    for address, tls, hint in [
        (named, False, "if the server wants TLS"),
        (redis.address, True, "TLS"),
    ]:
        waiting = serve(redis.store(address=address, tls=tls, timeout="200ms"))
        waiting.spawn()
        wait_for(lambda g=waiting, h=hint: h in g.log(), waiting.log)
        waiting.process.kill()
        waiting.process.wait()
        waiting.process = None

    large = bytes(range(256)) * 20_000
    for address, tls in [
        (named, trusting),
        (numeric, trusting | {"server_name": "localhost"}),
        (numeric, client | {"verify": False}),
    ]:
        gateway = serve(redis.store(address=address, tls=tls)).start()
        assert put(gateway, "b", large) == 204 and get(gateway, "b") == (200, large)
    redis.kill()
    redis.start()
    wait_for(lambda: get(gateway, "b") == (200, large), gateway.log)


def test_the_example(start, make_gateway):
    gateway = example(make_gateway, "redis.yaml", [start().port]).start()
    assert put(gateway, "b") == 204
    assert get(gateway.crash_and_restart(), "b") == STORED
