-- The table box, with its errors, tuples, transactions, sessions and box.once.
local core, kernel, realm = ...
local fail = kernel.fail

local box = kernel.lacking({NULL = kernel.NULL}, 'box.', [[
    backup broadcast execute iproto malloc on_commit on_rollback prepare read_view runtime slab
    stat txn_id unprepare watch watch_once
]])
realm.box, realm.globals.box = box, box

---- box.error ----

local formats = {}
local box_error = {}
for name, known in pairs(core.errors) do
    box_error[name], formats[known.code] = known.code, known.format
end

-- From (code, ...), (type, format, ...), (reason) or {code, reason, type, prev, ...}.
local function make_error(first, ...)
    if type(first) == 'number' then
        local format = formats[first] or formats[0]
        return kernel.new_error(kernel.error_fields(first, format:format(...)))
    elseif type(first) == 'string' then
        local count = select('#', ...)
        local reason = count == 0 and first or count == 1 and tostring((...)) or string.format(...)
        return kernel.new_error(kernel.error_fields(0, reason, count > 0 and first or nil))
    elseif type(first) ~= 'table' then
        error('box.error(): bad arguments', 3)
    end
    local reason = first.reason or first.message or first[1] or ''
    local object = kernel.new_error(kernel.error_fields(tonumber(first.code) or 0, tostring(reason),
        first.type and tostring(first.type)))
    local fields = kernel.errors[object]
    for name, value in pairs(first) do
        if type(name) == 'string' and name ~= 'reason' and name ~= 'prev' and name ~= 'custom_type'
            and fields[name] == nil then
            fields[name] = kernel.normalize(value)
        end
    end
    object:set_prev(first.prev)
    return object
end

box_error.new = make_error
function box_error.is(value) return kernel.errors[value] ~= nil end
function box_error.last() return core.self().last_error end
function box_error.clear() core.self().last_error = nil end

function box_error.set(object)
    core.self().last_error = kernel.errors[object] and object
        or error('Usage: box.error.set(error)', 2)
end

function box_error.raise(...)
    local object = select('#', ...) == 0 and core.self().last_error or ...
    if object ~= nil then
        (kernel.errors[object] and object or make_error(...)):raise()
    end
end

local raise = box_error.raise
box.error = setmetatable(box_error, {__call = function(_, ...) return raise(...) end})

---- box.tuple ----

box.tuple = kernel.lacking({
    is = function(value) return core.tuple_names(value) ~= nil end,
    new = function(...)
        local whole = select('#', ...) == 1 and (type((...)) == 'table' or core.tuple_names((...)))
        return core.new_tuple(whole and (...) or {...}, {})
    end,
}, 'box.tuple.', 'format')

---- Transactions ----

function box.is_in_txn()
    return core.in_transaction()
end

local function begin(options)
    if core.in_transaction() then
        fail('ACTIVE_TRANSACTION')
    end
    -- Every level of isolation is met by being serializable.
    options = kernel.check_options(options, {txn_isolation = 'string, number', timeout = 'number'})
    if options.timeout then
        kernel.refuse('the timeout of a transaction')
    end
    core.begin()
    core.self().savepoints = nil
end

local function commit()
    if core.in_transaction() then
        core.commit()
    end
end

box.begin, box.commit = begin, commit

function box.rollback()
    core.rollback()
end

-- The fiber keeps a list of {token, mark}, and the application only the token.
function box.savepoint()
    if not core.in_transaction() then
        fail('NO_TRANSACTION')
    end
    local handle, token = core.self(), {}
    handle.savepoints = handle.savepoints or {}
    table.insert(handle.savepoints, {token = token, mark = core.savepoint()})
    return token
end

function box.rollback_to_savepoint(token)
    if not core.in_transaction() then
        fail('NO_TRANSACTION')
    end
    local savepoints = core.self().savepoints or {}
    for at = #savepoints, 1, -1 do
        if rawequal(savepoints[at].token, token) then
            core.rollback(savepoints[at].mark)
            for later = #savepoints, at + 1, -1 do
                savepoints[later] = nil
            end
            return
        end
    end
    fail('NO_SUCH_SAVEPOINT')
end

local function finish_atomic(ok, ...)
    if not ok then
        core.rollback()
        error((...), 0)
    end
    commit()
    return ...
end

-- box.atomic([options,] func, ...)
function box.atomic(...)
    local has_options = type((...)) == 'table' and getmetatable((...)) == nil
    begin(has_options and (...) or nil)
    return finish_atomic(pcall(select(has_options and 2 or 1, ...)))
end

local claim_once = kernel.retrying_conflicts(function(key)
    local SCHEMA_SPACE = 272
    return core.get(SCHEMA_SPACE, 0, {}, key) == nil and core.insert(SCHEMA_SPACE, 0, {}, {key})
end)

-- As in Tarantool, the key is written first, so a function that fails is not run again.
function box.once(key, func, ...)
    if type(key) ~= 'string' or type(func) ~= 'function' then
        fail('ILLEGAL_PARAMS', 'Usage: box.once(key, func, ...)')
    end
    if claim_once('once' .. key) ~= false then
        return func(...)
    end
end

---- box.session ----

local function session_id()
    return (select(3, core.identity()))
end

-- Each realm has its own, and a client's shows the operator's through it.
local function storage()
    local id = session_id()
    local holder = id == 0 and core.self() or kernel.sessions[id] or {}
    if id ~= 0 then
        kernel.sessions[id] = holder
    end
    if holder.storage == nil then
        holder.storage = {}
        holder.client_storage = setmetatable({}, {__index = kernel.view(holder.storage)})
    end
    return realm.trusted and holder.storage or holder.client_storage
end

local session = {id = session_id}

function session.user() return (select(2, core.identity())) end
function session.effective_user() return (core.identity()) end
function session.type() return session_id() ~= 0 and 'binary' or 'background' end

function session.exists(id)
    if id ~= nil and id ~= session_id() then
        kernel.refuse("looking at another connection's session")
    end
    return true
end

function session.su(user, func, ...)
    if not realm.trusted then
        kernel.require_right(core.ADMIN, nil, 'Session', 'universe', '')
    end
    user = user == 1 and 'admin' or user == 0 and 'guest' or user
    if func ~= nil then
        return core.call_as(user, func, ...)
    elseif user ~= core.identity() then
        kernel.refuse('box.session.su without a function')
    end
end

local session_lacks = kernel.refusing('box.session.',
    'euid fd on_access_denied on_auth on_connect on_disconnect peer push settings sync uid')
box.session = setmetatable(session, {
    __index = function(_, name)
        return name == 'storage' and storage() or session_lacks(nil, name)
    end,
})
