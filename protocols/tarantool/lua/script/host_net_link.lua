-- The connection under net.box: its states, its reconnecting, and requests by their numbers.
--
--   initial -> auth -> fetch_schema -> active -> closed, error, or error_reconnect -> auth ...
local core, kernel, realm = ...
local fiber = realm.modules.fiber

local SELECT, AUTH, ID, WATCH, EVENT, CHUNK, ERROR_FLAG = 1, 7, 73, 74, 76, 128, 0x8000
local TYPE, SYNC, SCHEMA_VERSION, STREAM = 0, 1, 5, 10
local DATA, MESSAGE, STACK, EVENT_KEY, EVENT_DATA = 0x30, 0x31, 0x52, 0x57, 0x58
local VSPACE, VINDEX, ALL = 281, 289, 2
local FINAL = kernel.set_of('closed error')
local AS_MAP = {__serialize = 'map'}

local link = {}

local function new_error(name, message)
    return kernel.new_error(core.errors[name].code, message or core.errors[name].format)
end

local function set_state(self, state, fault)
    self.owner.state, self.owner.error = state, fault
    self.changed:broadcast()
end

local function finish(request, body, fault)
    request.body, request.fault, request.is_done = body, fault, true
    request.changed:broadcast()
end

-- Queues a request, and returns {sync, is_done, body, fault, pushes, changed}.
function link.send(self, type, body, stream_id)
    self.last_sync = self.last_sync + 1
    local request = {sync = self.last_sync, pushes = {}, changed = fiber.cond()}
    local packet = core.encode(setmetatable({[TYPE] = type, [SYNC] = request.sync, [STREAM] =
        stream_id},
        AS_MAP)) .. core.encode(setmetatable(body, AS_MAP))
    if not self.socket then
        finish(request, nil, new_error('NO_CONNECTION', self.owner.error))
        return request
    end
    self.requests[request.sync] = (type < WATCH or type > EVENT) and request or nil
    table.insert(self.outbox, core.encode(#packet) .. packet)
    self.has_mail:signal()
    return request
end

-- Returns the reply's body, or nil and an error. `on_push` is given what is pushed meanwhile.
function link.await(request, deadline, on_push)
    while true do
        while on_push and #request.pushes > 0 do
            on_push(table.remove(request.pushes, 1))
        end
        if request.is_done then
            return request.body, request.fault
        elseif kernel.now() >= deadline then
            return nil, new_error('TIMEOUT')
        end
        request.changed:wait(deadline - kernel.now())
    end
end

local function ask(self, type, body)
    local reply, fault = link.await(link.send(self, type, body), math.huge)
    return reply or error(fault, 0)
end

function link.fetch_schema(self)
    local function rows(id)
        return ask(self, SELECT, {[0x10] = id, [0x12] = 2 ^ 32 - 1, [0x14] = ALL, [0x20] =
            {}})[DATA]
    end
    local version = self.latest_version
    self.install_schema(rows(VSPACE), rows(VINDEX))
    self.owner.schema_version = version
    kernel.run_triggers(self.triggers.on_schema_reload, self.owner)
end

function link.watch(self, key)
    link.send(self, WATCH, {[EVENT_KEY] = key})
end

local function dispatch(self, header, body)
    local request = self.requests[header[SYNC] or false]
    if header[TYPE] == EVENT then
        self.on_event(body[EVENT_KEY], body[EVENT_DATA])
    elseif request and header[TYPE] == CHUNK then
        table.insert(request.pushes, body[DATA][1])
        request.changed:broadcast()
    elseif request then
        self.requests[request.sync], self.latest_version = nil, header[SCHEMA_VERSION]
        finish(request, header[TYPE] == 0 and body or nil, header[TYPE] ~= 0
            and (kernel.unpack_error(body[STACK])
                or kernel.new_error(header[TYPE] - ERROR_FLAG, body[MESSAGE] or '')) or nil)
    end
end

local function read_exactly(socket, size)
    local bytes = socket:read(size)
    return bytes and #bytes == size and bytes or error(socket:error() or 'Peer closed', 0)
end

local function receive(self, socket)
    while true do
        local packet = read_exactly(socket, (core.decode(read_exactly(socket, 5))))
        local header, after = core.decode(packet)
        dispatch(self, header, after <= #packet and core.decode(packet, after) or {})
    end
end

local function transmit(self, socket)
    while self.socket == socket do
        local bytes = table.concat(self.outbox)
        self.outbox = {}
        if bytes == '' then
            self.has_mail:wait()
        elseif not socket:write(bytes) then
            socket:shutdown()
        end
    end
end

local function scramble(password, salt)
    local once = core.hash('sha1', password)
    local mask = core.hash('sha1', salt:sub(1, 20) .. core.hash('sha1', once))
    return (once:gsub('()(.)', function(at, character)
        return string.char(bit.bxor(character:byte(), mask:byte(at)))
    end))
end

local function introduce(self, salt)
    local options = self.options
    link.await(link.send(self, ID, {[0x54] = 6, [0x55] = {0, 1, 2, 3, 4}}), math.huge)
    if options.user and not (options.user == 'guest' and not options.password) then
        ask(self, AUTH, {[0x23] = options.user, [0x21] =
            {'chap-sha1', scramble(options.password or '', salt)}})
    end
    if options.fetch_schema ~= false then
        set_state(self, 'fetch_schema')
        link.fetch_schema(self)
    end
    set_state(self, 'active')
    self.was_active = true
    for key in pairs(self.watchers) do
        link.watch(self, key)
    end
    kernel.run_triggers(self.triggers.on_connect, self.owner)
end

-- Until the connection breaks, which it raises.
local function converse(self)
    local timeout = self.options.connect_timeout or 10
    local socket, fault = kernel.host('socket').tcp_connect(self.owner.host, self.owner.port,
        timeout)
    self.socket, self.outbox = socket or error(fault, 0), {}
    local greeting = socket:read(128, timeout) or ''
    local version, uuid = greeting:match('^Tarantool (%S+) %(Binary%) (%S+)')
    if not version or FINAL[self.owner.state] then
        error(greeting:find('Lua console') and 'Unsupported protocol: Lua console'
            or 'Invalid greeting', 0)
    end
    self.owner.peer_uuid, self.owner.peer_version = uuid, version
    set_state(self, 'auth')
    fiber.create(transmit, self, socket)
    fiber.create(function()
        local ok, refusal = pcall(introduce, self, core.from_base64(greeting:sub(65, 108)))
        if not ok and self.socket == socket then
            self.refusal = tostring(refusal)
            socket:shutdown()
        end
    end)
    receive(self, socket)
end

local function hang_up(self, state, reason)
    local socket, was_active = self.socket, self.was_active
    self.socket, self.was_active, self.refusal = nil, nil, nil
    if socket then
        socket:close()
    end
    set_state(self, state, reason)
    self.has_mail:broadcast()
    for sync, request in pairs(self.requests) do
        self.requests[sync] = nil
        finish(request, nil, new_error('NO_CONNECTION', reason))
    end
    if was_active then
        kernel.run_triggers(self.triggers.on_disconnect, self.owner)
    end
end

function link.close(self)
    if not FINAL[self.owner.state] then
        hang_up(self, 'closed', 'Connection closed')
    end
end

function link.wait_state(self, states, timeout)
    local deadline = kernel.deadline_of(timeout)
    while not (states[self.owner.state] or FINAL[self.owner.state]) and kernel.now() < deadline do
        self.changed:wait(deadline - kernel.now())
    end
    return states[self.owner.state] == true
end

-- `self` has owner, options, install_schema and on_event.
function link.open(self)
    self.requests, self.watchers, self.triggers, self.last_sync = {}, {}, {}, 0
    self.changed, self.has_mail, self.owner.state = fiber.cond(), fiber.cond(), 'initial'
    for name in pairs(kernel.set_of('on_connect on_disconnect on_schema_reload')) do
        self.triggers[name] = kernel.new_trigger_list()
    end
    fiber.new(function()
        while not FINAL[self.owner.state] do
            local _, fault = pcall(converse, self)
            local pause = self.options.reconnect_after or 0
            if self.owner.state ~= 'closed' then
                hang_up(self, pause > 0 and 'error_reconnect' or 'error', self.refusal
                    or tostring(fault))
                fiber.sleep(pause)
            elseif self.socket then
                hang_up(self, 'closed', self.owner.error)
            end
        end
    end)
    return self
end

return link
