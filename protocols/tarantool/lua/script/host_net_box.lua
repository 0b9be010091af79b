-- The module net.box: connections, streams, remote spaces and futures, on host_net_link.lua.
local core, kernel, realm = ...
local link, box = kernel.host('net_link'), realm.box

local SELECT, INSERT, REPLACE, UPDATE, DELETE, EVAL, UPSERT, CALL = 1, 2, 3, 4, 5, 8, 9, 10
local BEGIN, COMMIT, ROLLBACK, PING, UNWATCH, WATCH_ONCE = 14, 15, 16, 64, 75, 77
local SPACE, INDEX, LIMIT, OFFSET, ITERATOR, INDEX_BASE = 0x10, 0x11, 0x12, 0x13, 0x14, 0x15
local FETCH_POSITION, KEY, TUPLE, FUNCTION, EXPR, OPERATIONS = 0x1f, 0x20, 0x21, 0x22, 0x27, 0x28
local AFTER_POSITION, AFTER_TUPLE, DATA, POSITION = 0x2e, 0x2f, 0x30, 0x35
local TIMEOUT, EVENT_KEY = 0x56, 0x57
local ACTIVE = {active = true}

---- Requests. Each has a function from the reply's body to its results. ----

local function new_future(state, request, decode)
    local future = {}
    function future.is_ready() return request.is_done == true end
    function future.discard() state.requests[request.sync] = nil end

    function future.wait_result(_, timeout)
        local body, fault = link.await(request, kernel.deadline_of(timeout))
        if not body then
            return nil, fault
        end
        return decode(body, true)
    end

    function future.result()
        if not request.is_done then
            return nil, kernel.new_error(core.errors.PROC_LUA.code, 'Response is not ready')
        end
        return future.wait_result()
    end

    return future
end

-- `via` is a connection or a stream.
local function perform(via, type, body, options, decode)
    options = options or {}
    local state, deadline = via.link, kernel.deadline_of(options.timeout)
    if options.buffer or options.return_raw then
        kernel.refuse("net.box's options buffer and return_raw")
    elseif options.is_async then
        return new_future(state, link.send(state, type, body, via.stream_id), decode)
    elseif not link.wait_state(state, ACTIVE, options.timeout) then
        kernel.client_error(core.errors.NO_CONNECTION.code,
            state.owner.error or core.errors.NO_CONNECTION.format):raise()
    end
    local request = link.send(state, type, body, via.stream_id)
    local reply, fault = link.await(request, deadline, function(value)
        return options.on_push and options.on_push(options.on_push_ctx, value)
    end)
    state.requests[request.sync] = nil
    if state.latest_version ~= state.owner.schema_version
        and state.options.fetch_schema ~= false then
        pcall(link.fetch_schema, state)
    end
    return decode(reply or fault:raise())
end

local function nothing() end

local function values(body, as_list)
    if as_list then
        return body[DATA]
    end
    return unpack(body[DATA])
end

local function list_of(value)
    return value == nil and {} or (type(value) == 'table' or core.tuple_names(value)) and value
        or {value}
end

---- Spaces ----

local function new_index(via, space_id, index_id, names)
    local function tuples(body)
        for at, fields in ipairs(body[DATA]) do
            body[DATA][at] = core.new_tuple(fields, names)
        end
        if body[POSITION] then
            return body[DATA], body[POSITION]
        end
        return body[DATA]
    end
    local function first(body) return tuples(body)[1] end
    local function request(type, body, options, decode)
        body[SPACE], body[INDEX] = space_id, index_id
        return perform(via, type, body, options, decode or first)
    end
    local function read(key, iterator, limit, options, decode)
        local given, parts = options or {}, list_of(key)
        iterator = iterator or (#parts == 0 and 'ALL' or 'EQ')
        return request(SELECT, {
            [KEY] = parts, [LIMIT] = limit or 2 ^ 32 - 1, [OFFSET] = given.offset,
            [ITERATOR] = tonumber(iterator) or box.index[iterator:upper()]
                or kernel.fail('ITERATOR_TYPE', iterator),
            [type(given.after) == 'string' and AFTER_POSITION or AFTER_TUPLE] =
                given.after ~= nil and given.after or nil,
            [FETCH_POSITION] = given.fetch_pos,
        }, options, decode)
    end

    local index = {}
    function index.min(_, key, options) return read(key, 'GE', 1, options) end
    function index.max(_, key, options) return read(key, 'LE', 1, options) end
    function index.delete(_, key, options)
        return request(DELETE, {[KEY] = list_of(key)}, options)
    end

    function index.select(_, key, options)
        return read(key, options and options.iterator, options and options.limit, options, tuples)
    end

    function index.get(_, key, options)
        return read(key, 'EQ', 2, options, function(body)
            return #body[DATA] > 1 and kernel.fail('MORE_THAN_ONE_TUPLE') or first(body)
        end)
    end

    function index.update(_, key, operations, options)
        return request(UPDATE, {[KEY] = list_of(key), [TUPLE] = operations, [INDEX_BASE] = 1},
            options)
    end

    return index, request
end

local function new_space(via, row, index_rows)
    local id, name, format, names = row[1], row[3], row[7], {}
    for number, field in ipairs(format) do
        names[field.name] = number
    end
    local methods, request = new_index(via, id, 0, names)
    function methods.insert(_, tuple, options)
        return request(INSERT, {[TUPLE] = tuple}, options)
    end
    function methods.replace(_, tuple, options)
        return request(REPLACE, {[TUPLE] = tuple}, options)
    end
    function methods.format() return kernel.normalize(format) end

    function methods.upsert(_, tuple, operations, options)
        return request(UPSERT, {[TUPLE] = tuple, [OPERATIONS] = operations, [INDEX_BASE] = 1},
            options,
            nothing)
    end

    local space = setmetatable({
        id = id, name = name, engine = row[4], field_count = row[5], enabled = true,
        temporary = row[6].temporary or false, index = {},
    }, {__index = methods})
    for _, described in ipairs(index_rows or {}) do
        local index_methods, parts = new_index(via, id, described[2], names), {}
        function index_methods.count(_, key, options)
            return via:call(('box.space.%s.index.%s:count'):format(name, described[3]),
                {list_of(key), {iterator = options and options.iterator}}, options)
        end
        for at, part in ipairs(described[6]) do
            parts[at] = {fieldno = (part.field or part[1]) + 1, type = part.type or part[2]}
        end
        space.index[described[2]] = setmetatable({
            id = described[2], name = described[3], type = described[4]:upper(),
            unique = described[5].unique, parts = parts,
        }, {__index = index_methods})
        space.index[described[3]] = space.index[described[2]]
    end
    return space
end

-- A space is made when it is first named, by the schema that is the latest then.
local function new_spaces(via)
    local made = kernel.weak_keys()
    return setmetatable({}, {
        __index = function(_, key)
            local row = via.link.spaces[key]
            if row and not made[row] then
                made[row] = new_space(via, row, via.link.indexes[row[1]])
            end
            return row and made[row]
        end,
    })
end

---- Connections and streams ----

local shared = {}

function shared.call(self, name, arguments, options)
    return perform(self, CALL, {[FUNCTION] = name, [TUPLE] = arguments or {}}, options, values)
end

function shared.eval(self, code, arguments, options)
    return perform(self, EVAL, {[EXPR] = code, [TUPLE] = arguments or {}}, options, values)
end

function shared.ping(self, options)
    return (pcall(perform, self, PING, {}, options, nothing))
end

local stream, connection = kernel.copy(shared), kernel.copy(shared)

function stream.begin(self, settings, options)
    return perform(self, BEGIN, {[TIMEOUT] = settings and settings.timeout}, options, nothing)
end

function stream.commit(self, options) return perform(self, COMMIT, {}, options, nothing) end
function stream.rollback(self, options) return perform(self, ROLLBACK, {}, options, nothing) end

function connection.new_stream(self)
    self.link.last_stream = (self.link.last_stream or 0) + 1
    local made = setmetatable({stream_id = self.link.last_stream, link = self.link},
        {__index = stream})
    made.space = new_spaces(made)
    return made
end

function connection.close(self) link.close(self.link) end
function connection.is_connected(self) return self.state == 'active' end
function connection.wait_connected(self, timeout)
    return link.wait_state(self.link, ACTIVE, timeout)
end
function connection.reload_schema(self) link.fetch_schema(self.link) end

function connection.wait_state(self, states, timeout)
    local set = {}
    for key, value in pairs(list_of(states)) do
        set[value == true and key or value] = true
    end
    return link.wait_state(self.link, set, timeout)
end

for name in pairs(kernel.set_of('on_connect on_disconnect on_schema_reload')) do
    connection[name] = function(self, ...)
        return kernel.set_trigger(realm, self.link.triggers[name], ...)
    end
end

function connection.watch_once(self, key, options)
    return perform(self, WATCH_ONCE, {[EVENT_KEY] = key}, options, values)
end

function connection.watch(self, key, func)
    local state, watcher = self.link, {}
    local watched = state.watchers[key] or {}
    state.watchers[key], watched[watcher] = watched, func
    if self:is_connected() then -- Watching afresh brings the current value.
        link.send(state, UNWATCH, {[EVENT_KEY] = key})
        link.watch(state, key)
    end
    function watcher.unregister()
        watched[watcher] = nil
        if next(watched) == nil then
            state.watchers[key] = nil
            link.send(state, UNWATCH, {[EVENT_KEY] = key})
        end
    end
    return watcher
end

-- connect(uri [, options]) or connect(host, port [, options])
local function connect(address, port, options)
    if type(port) == 'table' or port == nil then
        options = port
    else
        address = ('%s:%s'):format(address, port)
    end
    local parts = kernel.host('uri').parse(address) or error('usage: connect(uri[, opts])', 2)
    options = kernel.copy(options or {})
    options.user, options.password = options.user or parts.login, options.password or parts.password

    local state = {options = options, spaces = {}, indexes = {}}
    local self = setmetatable(
        {host = parts.host or 'localhost', port = parts.service, opts = options},
        {__index = setmetatable({link = state}, {__index = connection})})
    state.owner, self.space = self, new_spaces(self)

    function state.install_schema(spaces, indexes)
        state.spaces, state.indexes = {}, {}
        for _, row in ipairs(spaces) do
            state.spaces[row[1]], state.spaces[row[3]], state.indexes[row[1]] = row, row, {}
        end
        for _, row in ipairs(indexes) do
            table.insert(state.indexes[row[1]] or {}, row)
        end
    end

    function state.on_event(key, value)
        realm.modules.fiber.create(function()
            for _, func in pairs(kernel.copy(state.watchers[key] or {})) do
                pcall(func, key, value)
            end
            return state.watchers[key] and link.watch(state, key)
        end)
    end

    link.open(state)
    if options.wait_connected ~= false then
        self:wait_connected(tonumber(options.wait_connected))
    end
    return self
end

-- This instance, with the methods of a connection.
local here = setmetatable({close = nothing}, {
    __index = function(_, name) return name == 'space' and box.space or nil end,
})
for name in pairs(kernel.set_of('ping is_connected wait_connected')) do
    here[name] = function() return true end
end

function here.call(_, name, arguments)
    return kernel.call_procedure(realm, name, unpack(arguments or {}))
end

function here.eval(_, code, arguments)
    return assert(loadstring(code))(unpack(arguments or {}))
end

return setmetatable({connect = connect, new = connect, self = here}, {
    __call = function(_, ...) return connect(...) end,
})
