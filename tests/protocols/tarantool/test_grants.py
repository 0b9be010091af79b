"""The privileges to create, alter and drop, each by itself."""

import pytest
from tarantool import DatabaseError

from tests.protocols.tarantool.oracle.replay import BODY_KEYS, CaseError
from tests.protocols.tarantool.support import connect, raw_link
from tests.support.gateway import until

ACTIONS = {
    "create space": "box.schema.space.create('new'):create_index('pk')",
    "create index": "box.space.theirs:create_index('extra', {parts = {2, 'unsigned'}})",
    "alter space": "box.space.theirs:format{'id'}",
    "drop index": "box.space.theirs.index.second:drop()",
    "drop space": "box.space.theirs:drop()",
    "create sequence": "box.schema.sequence.create('new')",
    "use sequence": "box.sequence.theirs:next()",
    "alter sequence": "box.sequence.theirs:alter{step = 2}",
    "drop sequence": "box.sequence.theirs:drop()",
    "create function": "box.schema.func.create('new')",
    "send code": "box.schema.func.create('sent', {body = 'function() end'})",
    "drop function": "box.schema.func.drop('theirs')",
    "manage users": "box.schema.user.grant('ann', 'super')",
}
CREATES = {"create space", "create index", "create sequence", "create function"}
DROPS = {"drop index", "drop space", "drop sequence", "drop function"}
OF_SPACES = {name for name in ACTIONS if name.endswith(("space", "index"))}

INIT = """
box.once('setup', function()
    box.schema.space.create('theirs'):create_index('pk')
    box.space.theirs:create_index('second', {parts = {2, 'unsigned'}})
    box.space.theirs:insert{1, 1}
    box.schema.sequence.create('theirs')
    box.schema.func.create('theirs')
    box.schema.func.create('act')
    box.schema.role.create('staff')
    box.schema.user.create('ann', {password = 'pw'})
    box.schema.user.grant('ann', 'staff')
    box.schema.user.grant('ann', 'execute', 'function', 'act')
end)
function act(code) return assert(loadstring(code))() end
"""


def is_allowed(client, code):
    try:
        client.call("act", code)
    except DatabaseError as refusal:
        assert refusal.code == 42, refusal
        return False
    return True


@pytest.mark.parametrize("grantee", ["user.grant('ann'", "role.grant('staff'"])
@pytest.mark.parametrize(
    ("grant", "allowed"),
    [
        ("'read,write,create', 'universe'", CREATES | {"use sequence"}),
        ("'read,write,execute,create', 'universe'", CREATES | {"use sequence", "send code"}),
        ("'alter', 'universe'", {"alter space", "alter sequence"}),
        ("'drop', 'universe'", DROPS),
        ("'create,alter,drop', 'space'", OF_SPACES),
        ("'read,write', 'space'", set()),
        ("'alter', 'space', 'theirs'", {"alter space"}),
        ("'drop', 'space', 'theirs'", DROPS & OF_SPACES),
        ("'create,drop', 'function'", {"create function", "drop function"}),
        ("'create', 'sequence'", {"create sequence"}),
        ("'write,alter', 'sequence', 'theirs'", {"use sequence", "alter sequence"}),
        ("'read,write,execute,create,alter,drop', 'universe'", set(ACTIONS)),
    ],
)
def test_a_grant_allows_what_it_names_and_no_more(serve, grantee, grant, allowed):
    gateway = serve(f"{INIT} box.schema.{grantee}, {grant})")
    ann = connect(gateway, "ann", "pw")
    assert {name for name, code in ACTIONS.items() if is_allowed(ann, code)} == allowed


def test_a_creator_keeps_what_it_made_but_not_its_name(serve):
    gateway = serve(INIT)
    connect(gateway).eval("box.schema.user.grant('ann', 'create', 'universe')")
    make = """
        box.schema.space.create('mine'):create_index('pk', {sequence = true})
        box.schema.sequence.create('mine')
        box.schema.func.create('mine')
    """
    assert is_allowed(connect(gateway, "ann", "pw"), make)
    connect(gateway).eval("box.schema.user.revoke('ann', 'create', 'universe')")
    ann = connect(gateway.crash_and_restart(), "ann", "pw")
    uses = [
        "box.space.mine:insert{box.NULL, 5}",
        "box.space.mine:create_index('second', {parts = {2, 'unsigned'}})",
        "box.sequence.mine:next()",
        "box.space.mine:drop()",
        "box.sequence.mine:drop()",
        "box.schema.func.drop('mine')",
    ]
    assert [code for code in uses if not is_allowed(ann, code)] == []
    connect(gateway).eval(make)
    assert [code for code in uses if is_allowed(ann, code)] == []


def account(level):
    return {"password": "secret", "grants": {"tarantool/*": level}}


def test_a_user_named_admin_has_only_its_grants(serve):
    client = connect(serve("", users={"admin": account("write")}), "admin")
    with pytest.raises(DatabaseError, match="denied"):
        client.call("box.session.su", "admin")
    assert client.call("box.session.user").data == ["admin"]


def test_a_space_in_a_global_lends_no_rights(serve):
    init = """orders = box.schema.space.create('orders') orders:create_index('pk')
        orders:before_replace(function() error('vetoed') end)"""
    client = connect(serve(init, users={"tester": account("write")}))
    with pytest.raises(DatabaseError, match="denied"):
        client.call("orders:run_triggers", False)
    with pytest.raises(DatabaseError, match="vetoed"):
        client.insert("orders", [1])


def test_su_to_admin_ends_with_the_right_to_it(serve):
    gateway = serve("", users={"tester": account("admin")})
    client = connect(gateway)
    client.call("box.session.su", "admin")
    assert client.eval("return box.session.user()").data == ["admin"]
    gateway.config["users"]["tester"] = account("read")
    gateway.reload()
    with pytest.raises(DatabaseError, match="denied"):
        client.eval("return 1")


def test_a_grant_elsewhere_leaves_a_guest_a_stranger(serve):
    users = {"tester": account("admin"), "anonymous": {"grants": {"riak/*": "read"}}}
    link = raw_link(serve("box.broadcast('secret', 1)", users=users), "guest")
    with pytest.raises(CaseError, match="denied"):
        link.ask("watch_once", {BODY_KEYS["event_key"]: "secret"})


def test_code_is_audited_after_a_refusal(serve):
    gateway = serve("")
    client = connect(gateway, None, None)
    with pytest.raises(DatabaseError, match="denied"):
        client.eval("return 1")
    client.authenticate("tester", "secret")
    client.eval("return 1")
    until(lambda: "send Lua code: done" in gateway.log())
