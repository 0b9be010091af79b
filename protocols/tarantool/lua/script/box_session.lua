-- box.session. A request's fiber has its connection's session, and any other fiber one of its own.
local core, kernel, realm = ...
local box, fail = realm.box, kernel.fail

local function request_session()
    local id = select(3, core.identity())
    return id ~= 0 and id or nil
end

-- {id, type, peer, storage}
local function current()
    local id = request_session()
    if id then
        kernel.sessions[id] = kernel.sessions[id] or {id = id, type = 'binary'}
        return kernel.sessions[id]
    end
    local handle = core.self()
    handle.session = handle.session or {id = core.new_session_id(), type = 'background'}
    return handle.session
end

-- Each realm has its own, and a client's shows the operator's through it.
local function storage()
    local holder = current()
    if holder.storage == nil then
        holder.storage = {}
        holder.client_storage = setmetatable({}, {__index = kernel.view(holder.storage)})
    end
    return realm.trusted and holder.storage or holder.client_storage
end

local session = {}

function session.id() return request_session() or current().id end
function session.type() return current().type end
function session.user() return (select(2, core.identity())) end
function session.effective_user() return (core.identity()) end
function session.uid() return kernel.user_id((select(2, core.identity()))) end
function session.euid() return kernel.user_id((core.identity())) end
function session.sync() return request_session() and core.sync() or 0 end

function session.exists(id)
    return id == nil or core.connection(id) ~= nil or (not request_session() and id == current().id)
end

local function connection(id)
    local fd, peer = core.connection(id or current().id)
    if not fd and id ~= nil and id ~= current().id then
        error('session.peer(): session does not exist', 3)
    end
    return fd or -1, peer or current().peer
end

function session.fd(id) return (connection(id)) end
function session.peer(id) return (select(2, connection(id))) end

function session.push(value)
    if not request_session() then
        return nil, select(2, pcall(fail, 'UNSUPPORTED', ("Session '%s'"):format(current().type),
            'push()'))
    end
    return core.push(value) or nil
end

-- A client may become a user who can do no more than it can, and come back.
local function check_su(user)
    local handle = core.self()
    if handle.may_be_anyone == nil then
        handle.may_be_anyone, handle.home =
            bit.band(core.rights(nil), core.ADMIN) ~= 0, core.identity()
    end
    if not (handle.may_be_anyone or kernel.can_do_all_of(handle.home, user)) then
        fail('ACCESS_DENIED', 'Session', 'universe', '', (core.identity()))
    end
end

local function restore_su(handle, may_be_anyone, home, ok, ...)
    handle.may_be_anyone, handle.home = may_be_anyone, home
    if not ok then
        error((...), 0)
    end
    return ...
end

-- For a call whose rights end with it, and so must the right to switch that it finds it has.
function kernel.call_as(user, func, ...)
    local handle = core.self()
    return restore_su(handle, handle.may_be_anyone, handle.home,
        pcall(core.call_as, user, func, ...))
end

function session.su(user, func, ...)
    user = kernel.user_name(user)
    if not realm.trusted then
        check_su(user)
    end
    if func ~= nil then
        return kernel.call_as(user, func, ...)
    end
    core.become(user)
end

if realm.trusted then
    function session.new(options)
        options = kernel.check_options(options, {type = 'string', fd = 'number', user = 'string'})
        if (options.type or 'binary') ~= 'binary' or not options.fd then
            fail('ILLEGAL_PARAMS', "Usage: box.session.new{type = 'binary', fd = ..., user = ...}")
        end
        core.adopt(options.fd, kernel.user_name(options.user or 'guest'))
    end
end

kernel.session_triggers = kernel.session_triggers or {}
local lists = kernel.session_triggers
for name in pairs(kernel.set_of('on_connect on_disconnect on_auth')) do
    lists[name] = lists[name] or kernel.new_trigger_list(function(list)
        core.set(name, #list.triggers > 0)
    end)
    session[name] = function(...)
        if not realm.trusted then -- They run as admin.
            kernel.require_right(core.ADMIN, nil, 'Write', 'universe', '')
        end
        return kernel.set_trigger(realm, lists[name], ...)
    end
end

local session_lacks = kernel.refusing('box.session.', 'on_access_denied settings')
box.session = setmetatable(session, {
    __index = function(_, name)
        return name == 'storage' and storage() or session_lacks(nil, name)
    end,
})

local function tell_session(news, user)
    if news == 'connected' then
        return kernel.run_triggers(lists.on_connect)
    elseif news ~= 'disconnected' then
        return kernel.run_triggers(lists.on_auth, user, news == 'logged_in')
    end
    for _, trigger in ipairs(lists.on_disconnect.triggers) do
        local ok, fault = pcall(kernel.run_trigger, trigger)
        if not ok then
            core.log('error', 'on_disconnect: ' .. tostring(fault))
        end
    end
end

if realm.trusted then
    core.export{tell_session = tell_session}
end
