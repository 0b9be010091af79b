"""The privileges to create, alter and drop, each by itself."""

import pytest
from tarantool import DatabaseError

from tests.protocols.tarantool.support import connect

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
