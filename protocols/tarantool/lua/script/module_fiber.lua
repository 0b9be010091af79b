-- The module fiber, on the waits and wakes of fiber.c.
local core, kernel, realm = ...
local clock, deadline_of, pack = kernel.copy(realm.modules.clock), kernel.deadline_of, kernel.pack

---- Waiting in line ----

local function new_line()
    return {first = 1, last = 0}
end

local function push(line, item)
    line.last = line.last + 1
    line[line.last] = item
    return line.last
end

local function trim(line)
    while line.first <= line.last and line[line.first] == nil do
        line.first = line.first + 1
    end
end

local function pop(line)
    local item = line[line.first]
    if item ~= nil then
        line[line.first] = nil
        trim(line)
    end
    return item
end

-- Returns whether `waiter` was served before the deadline. It leaves the line either way.
local function wait_in(line, waiter, deadline)
    waiter.handle = core.self()
    local place = push(line, waiter)
    local ok, fault
    repeat
        ok, fault = pcall(core.wait, deadline - clock.monotonic())
    until not ok or waiter.served or clock.monotonic() >= deadline
    line[place] = nil
    trim(line)
    if not ok then
        error(fault, 0)
    end
    return waiter.served == true
end

local function serve(line)
    local waiter = pop(line)
    if waiter then
        waiter.served = true
        core.wake(waiter.handle)
    end
    return waiter
end

local function serve_all(line)
    while serve(line) do
    end
end

-- Returns a constructor, and the table from its objects to the states that methods are given.
local function class(name, methods, default_state)
    local states, public = setmetatable({}, {__mode = 'kv'}), {}
    local function label(self)
        return states[self].id and ('%s: %d'):format(name, states[self].id) or name
    end
    local function describe(self)
        return public.status and {id = self:id(), name = self:name(), status = self:status()}
            or name
    end
    for method_name, method in pairs(methods) do
        public[method_name] = function(self, ...)
            local state = states[self] or (self == nil and default_state and default_state())
            return method(state or error(('Use %s:%s(...)'):format(name, method_name), 2), ...)
        end
    end
    return function(state)
        -- Only the object keeps its state alive, since the state may lead back to it.
        local object = setmetatable({}, {
            __index = public, __metatable = false, state = state, __serialize = describe,
            __tostring = label,
        })
        states[object] = state
        return object
    end, states
end

local new_cond = class('cond', {
    wait = function(line, timeout) return wait_in(line, {}, deadline_of(timeout)) end,
    signal = function(line) serve(line) end,
    broadcast = serve_all,
})

---- Channels. A message is kept as {value}, since it may be nil. ----

local channel = {}

function channel.count(self)
    return self.buffer.last - self.buffer.first + 1
end

function channel.put(self, value, timeout)
    if self.closed then
        return false
    end
    local reader = serve(self.readers)
    if reader then
        reader.value = value
    elseif channel.count(self) < self.size then
        push(self.buffer, {value = value})
    else
        local writer = {value = value}
        return timeout ~= 0 and wait_in(self.writers, writer, deadline_of(timeout))
            and writer.taken == true
    end
    return true
end

function channel.get(self, timeout)
    local writer = serve(self.writers)
    if writer then
        writer.taken = true
        push(self.buffer, writer)
    end
    local message = pop(self.buffer)
    if not message and not self.closed and timeout ~= 0 then
        message = {}
        wait_in(self.readers, message, deadline_of(timeout))
    end
    return message and message.value
end

function channel.close(self)
    self.closed, self.buffer = true, new_line()
    serve_all(self.readers)
    serve_all(self.writers)
end

function channel.size(self) return self.size end
function channel.is_closed(self) return self.closed end
function channel.is_empty(self) return channel.count(self) == 0 end
function channel.is_full(self) return channel.count(self) >= self.size end
function channel.has_readers(self) return self.readers.first <= self.readers.last end
function channel.has_writers(self) return self.writers.first <= self.writers.last end

local new_channel = class('channel', channel)

---- Fibers ----

local methods = {}

function methods.id(handle) return handle.id end
function methods.wakeup(handle) core.wake(handle) end
function methods.set_joinable(handle, joinable) handle.joinable = joinable end

function methods.status(handle)
    return (not handle[1] or handle.results) and 'dead'
        or handle == core.self() and 'running'
        or 'suspended'
end

function methods.name(handle, name)
    if name == nil then
        return handle.name or 'lua'
    end
    handle.name = tostring(name):sub(1, 255)
end

-- These limit how long Tarantool lets a fiber run without a yield. Here eval_timeout does.
function methods.set_max_slice() end
methods.set_slice, methods.extend_slice, methods.check_slice =
    methods.set_max_slice, methods.set_max_slice, methods.set_max_slice

function methods.cancel(handle)
    core.wake(handle, true)
    if handle == core.self() then
        core.test_cancel()
    end
end

function methods.join(handle, timeout)
    if not handle.joinable or handle == core.self() then
        error('the fiber is not joinable', 3)
    end
    if not handle.results and not wait_in(handle.joiners, {}, deadline_of(timeout)) then
        kernel.fail('TIMEOUT')
    end
    return unpack(handle.results, 1, handle.results.count)
end

local new_fiber, handles = class('fiber', methods, core.self)
local by_id = setmetatable({}, {__mode = 'v'})

local function object_of(handle)
    local object = handle[realm]
    if object == nil then
        object = new_fiber(handle)
        object.storage = {}
        handle[realm], by_id[handle.id] = object, object
    end
    return object
end

local function spawn(func, ...)
    if func == nil then
        error('fiber.create(function, ...): bad arguments', 3)
    end
    local arguments, handle = pack(...), nil
    handle = core.spawn(function()
        local results = pack(pcall(function()
            core.test_cancel()
            return func(unpack(arguments, 1, arguments.count))
        end))
        if results[1] and core.in_transaction() then
            results = pack(pcall(kernel.fail, 'FUNCTION_TX_ACTIVE'))
        end
        handle.results = results
        serve_all(handle.joiners)
        if not results[1] and not handle.joinable
            and tostring(results[2]) ~= 'fiber is cancelled' then
            core.log('error', ("fiber '%s': %s"):format(methods.name(handle), tostring(results[2])))
        end
    end, not realm.trusted or nil)
    handle.joiners, handle.func, handle.trusted = new_line(), func, realm.trusted
    return handle
end

local fiber = {
    time = clock.time,
    clock = clock.monotonic,
    time64 = function() return clock.time64() / 1000 end,
    clock64 = function() return clock.monotonic64() / 1000 end,
    self = function() return object_of(core.self()) end,
    new = function(...) return object_of(spawn(...)) end,
    yield = function() core.wait(0) end,
    sleep = function(seconds) core.wait(seconds + 0) end,
    testcancel = function() core.test_cancel() end,
    cond = function() return new_cond(new_line()) end,
}

function fiber.create(...)
    local handle = spawn(...)
    local object = object_of(handle)
    core.run_first(handle)
    return object
end

function fiber.channel(size)
    return new_channel{
        size = size or 0, closed = false, buffer = new_line(), readers = new_line(),
        writers = new_line(),
    }
end

function fiber.find(id)
    local object = by_id[id]
    return object and handles[object][1] and object or nil
end

function fiber.info()
    local all = {}
    for _, handle in ipairs(core.handles()) do
        all[handle.id] = {fid = handle.id, name = methods.name(handle)}
    end
    return all
end

-- fiber.name(f, 'x'), fiber.kill(id), and with neither, the running fiber.
for name, method in pairs(methods) do
    fiber[name] = function(...)
        local handle = handles[type((...)) == 'number' and by_id[...] or (...) or false]
        if handle then
            return method(handle, select(2, ...))
        elseif type((...)) == 'number' and method ~= methods.set_max_slice then
            error('the fiber is dead', 2)
        end
        return method(core.self(), ...)
    end
end
fiber.kill = fiber.cancel

realm.modules.fiber = kernel.lacking(fiber, 'fiber.',
    'top top_enable top_disable csw')
