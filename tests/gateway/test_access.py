"""Every protocol against every level of grant, with the official clients and over TLS."""

import base64
import json
import re
import stat
import subprocess
from contextlib import closing
from pathlib import Path

import aerospike
import pytest
import tarantool

from tests.gateway.app.commands import request
from tests.protocols.aerospike import clients as aerospike_clients
from tests.protocols.fdb import launch
from tests.protocols.fdb.clients import secure
from tests.support.admin import SPEC, Admin, basic
from tests.support.gateway import KVGATE, Gateway, open_http
from tests.support.java import run_java
from tests.support.tls import Authority

PASSWORD = "correct horse"
# The least level that each action takes.
NEEDS = {
    **dict.fromkeys(["get", "scan", "batch get", "index", "list"], 1),
    **dict.fromkeys(["put", "edit", "delete", "batch put", "call", "udf"], 2),
    **dict.fromkeys(["define", "send code"], 3),
}
# Who tries, with which password, and the level that it should find.
CALLERS = {
    "nobody": (None, None, 0),
    "unknown": ("stranger", PASSWORD, 0),
    "wrong password": ("admin", "wrong", 0),
    "no grants": ("none", PASSWORD, 0),
    "grants elsewhere": ("elsewhere", PASSWORD, 0),
    "read": ("read", PASSWORD, 1),
    "write": ("write", PASSWORD, 2),
    "admin": ("admin", PASSWORD, 3),
}
INIT = """
box.cfg{}
box.schema.space.create('s', {id = 600}):create_index('primary')
box.space.s:create_index('second', {parts = {2, 'unsigned'}, unique = false})
box.schema.space.create('other'):create_index('primary')
function bump() return box.space.s:update(1, {{'+', 2, 1}}) end
box.space.s:insert{1, 1}
"""
UDF = "function bump(record) record['n'] = 2 return aerospike:update(record) end"
GUARDED = [
    (method.upper(), re.sub(r"{\w+}", "x", path), operation["x-grant"])
    for path, methods in SPEC["paths"].items()
    for method, operation in methods.items()
    if "x-grant" in operation
]

every_caller = pytest.mark.parametrize(("user", "password", "level"), CALLERS.values(), ids=CALLERS)


def connect_aerospike(gateway, user, password):
    return aerospike_clients.connect(
        gateway,
        hosts=[("127.0.0.1", gateway.ports["aerospike"], "localhost")],
        tls={"enable": True, "cafile": gateway.authority.path},
        **({"user": user, "password": password} if user else {}),
    )


def connect_tarantool(gateway, user, password):
    options = {"transport": "ssl", "ssl_ca_file": gateway.authority.path, "fetch_schema": False}
    return tarantool.Connection(
        "127.0.0.1", gateway.ports["tarantool"], user=user, password=password, **options
    )


def send(gateway, listener, method, path, headers, body=None):
    with closing(open_http(gateway.ports[listener], gateway.authority.context())) as connection:
        connection.request(method, path, body, {"Content-Type": "application/json", **headers})
        return connection.getresponse().status


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("access")
    authority = Authority(folder / "tls")
    hashed = subprocess.check_output([KVGATE, "hash-password"], input=PASSWORD, text=True).strip()
    elsewhere = ["tarantool/other", "riak/*/other", "aerospike/test/other", "fdb/other"]
    grants = {level: {"*": level} for level in ("read", "write", "admin")}
    grants |= {"none": {}, "elsewhere": dict.fromkeys(elsewhere, "admin")}
    grants["watcher"] = {"system/admin": "admin", "riak/*/other": "read"}
    gateway = Gateway(
        folder,
        *("tarantool", "riak_http", "riak_pb", "aerospike", "fdb"),
        tls=authority.issue(),
        users={name: {"password": hashed, "grants": given} for name, given in grants.items()},
        tarantool={"init": "init.lua"},
        admin={"slow": "0"},
    )
    (folder / "init.lua").write_text(INIT)
    gateway.authority, gateway.admin_tls = authority, authority.context()
    gateway.start()
    try:
        with connect_aerospike(gateway, "admin", PASSWORD) as client:
            client.put(("test", "s", 1), {"n": 1})
            client.info_random_node(udf_put("counter"))
        assert (
            send(gateway, "riak_http", "PUT", "/buckets/b/keys/k", basic("admin", PASSWORD), "1")
            == 204
        )
        yield gateway
    finally:
        gateway.stop()


def udf_put(name):
    content = base64.b64encode(UDF.encode()).decode()
    return f"udf-put:filename={name}.lua;content={content};udf-type=LUA;"


def check(actions, level, refusals):
    """An action that returns False, or raises one of `refusals`, was refused."""

    def is_allowed(action):
        try:
            return action() is not False
        except refusals:
            return False

    allowed = {name for name, action in actions.items() if is_allowed(action)}
    assert allowed == {name for name in actions if NEEDS[name] <= level}


@every_caller
def test_tarantool(gateway, user, password, level):
    try:
        client = connect_tarantool(gateway, user, password)
    except tarantool.Error as error:
        assert level == 0 and "credentials are invalid" in str(error)
        return
    # So that requests reach the gateway even if the client can see no such space.
    client._schemaful_connection_check = lambda: None
    space = 600
    actions = {
        "get": lambda: client.select(space, 1),
        "scan": lambda: client.select(space),
        "index": lambda: client.select(space, 1, index=1),
        "list": lambda: [row for row in client.select(281) if row[0] == space] or False,
        "put": lambda: client.replace(space, [2, 2]),
        "edit": lambda: client.update(space, 1, [("+", 1, 1)]),
        "delete": lambda: client.delete(space, 2),
        "call": lambda: client.call("bump"),
        "define": lambda: client.call("box.schema.space.create", "made"),
        "send code": lambda: client.eval("return box.space.s:get(1)"),
    }
    with closing(client):
        check(actions, level, tarantool.DatabaseError)


@every_caller
def test_aerospike(gateway, user, password, level):
    try:
        connected = connect_aerospike(gateway, user, password)
    except aerospike.exception.AerospikeError:
        assert level == 0
        return
    key, increment = ("test", "s", 1), [{"op": aerospike.OPERATOR_INCR, "bin": "n", "val": 1}]
    with connected as client:
        actions = {
            "get": lambda: client.get(key),
            "scan": lambda: client.query("test", "s").results({"max_retries": 0}),
            "batch get": lambda: client.batch_read([key] * 2).batch_records[0].result == 0,
            "put": lambda: client.put(("test", "s", 2), {"n": 1}),
            "edit": lambda: client.operate(key, increment),
            "delete": lambda: client.remove(("test", "s", 2)),
            "batch put": lambda: (
                client.batch_operate([key] * 2, increment).batch_records[0].result == 0
            ),
            "udf": lambda: client.apply(key, "counter", "bump", []),
            "send code": lambda: client.info_random_node(udf_put("more")).endswith("\tok\n"),
        }
        check(actions, level, aerospike.exception.AerospikeError)


@every_caller
def test_fdb(gateway, user, password, level):
    login = {"KVGATE_FDB_USER": user or "", "KVGATE_FDB_PASSWORD": password or ""}
    said = launch.run(
        gateway, secure.print_allowed, FDB_TLS_CA_FILE=gateway.authority.path, **login
    )
    actions = ["get", "scan", "put", "edit", "delete"]
    assert re.findall(r"^allowed (\w+)", said, re.M) == [
        one for one in actions if NEEDS[one] <= level
    ]


RIAK_REQUESTS = {
    "get": ("GET", "/buckets/b/keys/k"),
    "scan": ("GET", "/buckets/b/keys?keys=true"),
    "index": ("GET", "/buckets/b/index/$bucket/_"),
    "put": ("PUT", "/buckets/b/keys/k2", "2"),
    "delete": ("DELETE", "/buckets/b/keys/k2"),
    "edit": ("POST", "/types/counters/buckets/b/datatypes/k", '{"increment": 1}'),
    "define": ("PUT", "/buckets/b/props", '{"props": {"allow_mult": false}}'),
}


@every_caller
def test_riak(gateway, user, password, level):
    login = basic(user, password) if user else {}
    for name, (method, path, *body) in RIAK_REQUESTS.items():
        status = send(gateway, "riak_http", method, path, login, *body)
        assert status in ((200, 204) if NEEDS[name] <= level else (401, 403)), name
        if status == 401 and user:
            return  # More would only be throttled.


def test_riak_protocol_buffers(gateway):
    logins = [part or "" for name, caller in CALLERS.items() for part in (name, *caller[:2])]
    source = Path(__file__).with_name("RiakAccess.java")
    # The client's Netty is older than Java's modules.
    options = [f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in ("java.nio", "sun.nio.ch")]
    port = gateway.ports["riak_pb"]
    said = run_java("riak", source, port, gateway.authority.path, *logins, options=options)
    actions = ["get", "scan", "index", "batch get", "put", "delete", "edit", "define"]
    for name, (_, _, level) in CALLERS.items():
        allowed = re.findall(f"^allowed {name}: (.*)", said, re.M)
        assert allowed == [one for one in actions if NEEDS[one] <= level], said


@every_caller
def test_the_admin_listener(gateway, user, password, level):
    login = basic(user, password) if user else {}
    # The limit is a mistake, which keeps a trace from starting, and the body likewise a POST.
    for method, path, grant in GUARDED:
        status = send(
            gateway, "admin", method, f"{path}?limit=0", login, "[]" if method == "POST" else None
        )
        assert (status in (401, 403)) == (level < {"read": 1, "admin": 3}[grant]), path
        if status == 401 and user:
            break
    for probe in ("/healthz", "/readyz"):
        assert send(gateway, "admin", "GET", probe, login) == 200


def test_an_operator_sees_no_key_or_value_that_it_has_no_grant_for(gateway):
    watcher = Admin(gateway, basic("watcher", PASSWORD), gateway.admin_tls)
    with watcher.open("GET", "/api/trace", values=1, limit=1) as stream:
        stream.readline()
        for bucket in ("b", "other"):
            path = f"/buckets/{bucket}/keys/key-of-{bucket}"
            send(gateway, "riak_http", "PUT", path, basic("write", PASSWORD), "3")
        assert json.loads(stream.read())["key"] == "key-of-other"
    names = [one["name"] for one in watcher.get("/api/collections")["collections"]]
    assert names == ["riak/default/other"]
    for path in ("/api/hot-keys", "/api/slow"):
        assert {one["key"] for one in watcher.get(path)} - {"key-of-other"} == {None}
    for collection in ("riak/default/b", "tarantool/s", "riak/default/none"):
        assert watcher.refusal("GET", "/api/records", collection=collection)[0] == 403
    everything = Admin(gateway, basic("admin", PASSWORD), gateway.admin_tls)
    assert everything.refusal("GET", "/api/records", collection="system/riak/buckets")[0] == 403


def test_an_open_admin_listener_opens_no_protocol_that_has_accounts(make_gateway):
    users = {"app": {"password": "p", "grants": {"riak/*": "write"}}}
    gateway = make_gateway("riak_http", users=users).start()
    assert (
        request(gateway.ports["riak_http"], "PUT", "/buckets/b/keys/k", "v", basic("app", "p"))[0]
        == 204
    )
    assert Admin(gateway).get("/api/collections")["collections"] == []
    assert (
        Admin(gateway).refusal("GET", "/api/record", collection="riak/default/b", key="k")[0] == 403
    )
    assert Admin(gateway, basic("app", "p")).get(
        "/api/record", collection="riak/default/b", key="k"
    )


@pytest.mark.parametrize(
    "foreign",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Referer": "https://other.example/"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "other.example"},
        {"Host": "other.example", "Origin": "https://other.example"},
    ],
    ids=str,
)
def test_another_sites_page_gets_nothing_even_with_the_browsers_login(gateway, foreign):
    headers = basic("admin", PASSWORD) | foreign
    for method, path, _ in GUARDED:
        assert send(gateway, "admin", method, path, headers) == 403
    for method, path, *body in RIAK_REQUESTS.values():
        assert send(gateway, "riak_http", method, path, headers, *body) == 403


def test_a_link_may_open_the_dashboard_but_not_frame_it(gateway):
    with Admin(gateway, {"Sec-Fetch-Site": "cross-site"}, gateway.admin_tls).open(
        "GET", "/"
    ) as page:
        assert page.status == 200
        assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]


def test_data_files_are_private(gateway):
    data = gateway.folder / "data"
    files = [path for path in data.rglob("*") if path.name != "fdb.cluster"]
    assert files and all(stat.S_IMODE(path.stat().st_mode) & 0o077 == 0 for path in [data, *files])


def test_administrative_acts_are_audited_and_no_password_is_logged(gateway):
    with closing(connect_tarantool(gateway, "admin", PASSWORD)) as client:
        client.eval("box.schema.space.create('audited'):drop()")
        client.eval("box.schema.user.create('eve', {password = 'only-hers'})")
    acts = re.findall(r"audit: admin from 127\.0\.0\.1:\d+: (.*): done", gateway.log())
    assert {"create tarantool/audited", "drop tarantool/audited", "save the user eve"} <= set(acts)
    assert PASSWORD not in gateway.log() and "only-hers" not in gateway.log()
