-- The rows of the system spaces that are about users, grants, functions and sequences. One whose
-- name starts with _v shows a user only what is its own, or what it has a right to.
local core, kernel = ...

local ADMIN_ID = 1

local function map(members)
    return setmetatable(members, {__serialize = 'map'})
end

local describers = {}

local function visible_accounts(sees_all)
    local own, accounts = core.identity(), {}
    for _, user in ipairs(kernel.list_users()) do
        if sees_all or user.name == own or user.name == 'public' then
            table.insert(accounts, user)
        end
    end
    return accounts
end

-- A verifier is as good as the password to an eavesdropper, so only an administrator sees them.
function describers.user(add, sees_all)
    local shows_secrets = bit.band(core.rights(nil), core.ADMIN) ~= 0
    for _, user in ipairs(visible_accounts(sees_all)) do
        local verifier = shows_secrets and user.notes and user.verifier ~= ''
            and core.to_base64(user.verifier) or nil
        add{user.id, ADMIN_ID, user.name, user.is_role and 'role' or 'user',
            map{['chap-sha1'] = verifier}, {}, 0}
    end
end

function describers.priv(add, sees_all)
    for _, user in ipairs(visible_accounts(sees_all)) do
        for _, grant in ipairs(kernel.list_grants(user)) do
            add{ADMIN_ID, user.id, grant.type, grant.id, grant.bits}
        end
    end
end

function describers.func(add, sees_all)
    for name, func in pairs(kernel.functions) do
        if sees_all or core.rights(core.prefix .. name) ~= 0 then
            add{func.id, kernel.user_id(func.owner) or ADMIN_ID, name, func.setuid and 1
                or 0, 'LUA',
                func.body or '', 'function', {}, 'any', 'none', 'none', func.is_deterministic
                    or false,
                func.is_sandboxed or false, true, {'LUA'}, map{is_multikey = func.is_multikey},
                func.comment or '', '', ''}
        end
    end
end

function describers.func_index(add)
    for key, definition in pairs(kernel.definitions) do
        for _, index in ipairs(key == definition.id and definition.indexes or {}) do
            add(index.func and {key, index.id, index.func.id})
        end
    end
end

function describers.sequence(add, sees_all)
    for name, s in pairs(kernel.sequences) do
        if sees_all or core.rights(core.code_name .. name) ~= 0 then
            add{s.id, ADMIN_ID, name, s.step, s.min, s.max, s.start, 0, s.cycle}
        end
    end
end

function describers.sequence_data(add)
    for name, value in pairs(core.list_records('value')) do
        add(kernel.sequences[name] and {kernel.sequences[name].id, value})
    end
end

function describers.cluster(add)
    local uuids = {}
    for at, node in ipairs((select(2, core.cluster()))) do
        uuids[at] = node.uuid
    end
    table.sort(uuids)
    for id, uuid in ipairs(uuids) do
        add{id, uuid}
    end
end

core.export{
    describe_view = function(name)
        local rows, subject = {}, name:match('^_v?(.*)')
        describers[subject](function(row) rows[#rows + 1] = row end,
            bit.band(core.rights(core.prefix .. '_' .. subject), core.READ) ~= 0)
        return rows
    end,
}
