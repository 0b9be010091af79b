-- box.info and box.ctl, and the events that tell the same.
local core, kernel, realm = ...
local box, settings = realm.box, kernel.settings

kernel.started_s = kernel.started_s or kernel.now()

local function ro_reason()
    return core.is_replica() and 'election' or settings.read_only and 'config' or nil
end

local function is_ro()
    return not kernel.is_open or ro_reason() ~= nil
end

function kernel.require_writable()
    if settings.read_only then
        kernel.client_error(core.errors.READONLY.code,
            core.errors.READONLY.format .. ' - box.cfg.read_only is true'):raise()
    end
end

-- Every node numbers them alike, in the order of their uuids.
local function survey()
    local epoch, nodes = core.cluster()
    local own, leader = nodes[1], 0
    table.sort(nodes, function(left, right) return left.uuid < right.uuid end)
    for id, node in ipairs(nodes) do
        node.id, leader = id, node.is_primary and id or leader
    end
    return own, nodes, {
        term = epoch, leader = leader, vote = 0, state = own.is_primary and 'leader' or 'follower',
    }
end

local function replication()
    local own, nodes = survey()
    local peers = {}
    for id, node in ipairs(nodes) do
        local link = {status = node.in_touch and 'follow' or 'disconnected', peer = node.address}
        peers[id] = {
            id = id, uuid = node.uuid, lsn = node == own and core.last_version() or 0,
            upstream = node ~= own and node.is_primary and link or nil,
            downstream = node ~= own and own.is_primary and link or nil,
        }
    end
    return setmetatable(peers, {__serialize = 'mapping'})
end

local function replica_set()
    return {uuid = kernel.replica_set_uuid}
end

local ALWAYS = {
    version = function() return core.version end,
    package = function() return 'Tarantool' end,
    pid = function() return core.pid end,
    uptime = function() return math.floor(kernel.now() - kernel.started_s) end,
    status = function() return kernel.is_open and 'running' or 'unconfigured' end,
    ro = is_ro,
    ro_reason = ro_reason,
    listen = function() return kernel.address end,
}

-- A version stands for the log's position, as it too rises with each commit on every node.
local ONCE_OPEN = {
    id = function() return survey().id end,
    uuid = function() return kernel.uuid end,
    name = function() return settings.instance_name end,
    schema_version = core.schema_version,
    lsn = core.last_version,
    signature = core.last_version,
    vclock = function() return setmetatable({core.last_version()}, {__serialize = 'map'}) end,
    election = function() return (select(3, survey())) end,
    replication = replication,
    replicaset = replica_set,
    cluster = replica_set,
}

local function info()
    local all = {}
    for _, readers in ipairs{ALWAYS, kernel.is_open and ONCE_OPEN or nil} do
        for name, read in pairs(readers) do
            all[name] = read()
        end
    end
    return all
end

local info_lacks = kernel.refusing('box.info.', 'gc memory sql synchro vinyl')
box.info = setmetatable({}, {
    __call = info,
    __serialize = info,
    __index = function(_, name)
        local read = ALWAYS[name] or kernel.is_open and ONCE_OPEN[name]
        if read then
            return (read())
        end
        return info_lacks(nil, name)
    end,
})

---- box.ctl ----

if realm.trusted then
    kernel.role_changed = realm.modules.fiber.cond()
    kernel.shutdown_triggers = kernel.new_trigger_list()

    local announced = {}
    local function announce(key, value)
        if not kernel.same(announced[key], value) then
            announced[key] = value
            kernel.broadcast(key, value)
        end
    end

    function kernel.announce_role()
        local own, _, election = survey()
        announce('box.id',
            {id = own.id, instance_uuid = kernel.uuid, replicaset_uuid = kernel.replica_set_uuid})
        announce('box.status', {is_ro = is_ro(), is_ro_cfg = settings.read_only, status =
            'running'})
        announce('box.election',
            {term = election.term, role = election.state, is_ro = is_ro(), leader =
                election.leader})
        kernel.role_changed:broadcast()
    end

    function kernel.announce_schema()
        announce('box.schema', {version = core.schema_version()})
    end
end

local function wait_until(ro, timeout)
    local deadline = kernel.deadline_of(timeout)
    while not kernel.is_open or is_ro() ~= ro do
        if kernel.now() >= deadline then
            kernel.fail('TIMEOUT')
        end
        kernel.role_changed:wait(deadline - kernel.now())
    end
end

box.ctl = kernel.lacking({
    wait_rw = function(timeout) wait_until(false, timeout) end,
    wait_ro = function(timeout) wait_until(true, timeout) end,
    is_recovery_finished = function() return kernel.is_open == true end,
    on_shutdown = function(...)
        kernel.require_right(core.ADMIN, nil, 'Write', 'universe', '')
        return kernel.set_trigger(realm, kernel.shutdown_triggers, ...)
    end,
    set_on_shutdown_timeout = function(seconds)
        kernel.require_right(core.ADMIN, core.code_name, 'Execute', 'universe', '')
        core.set('shutdown_timeout', seconds)
    end,
}, 'box.ctl.', 'demote make_bootstrap_leader on_election on_recovery_state on_schema_init promote')

-- Stores write their own checkpoints. What a caller can rely on is that earlier writes are safe.
function box.snapshot()
    core.await_writes(true)
    return 'ok'
end
