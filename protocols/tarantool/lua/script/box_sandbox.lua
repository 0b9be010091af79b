-- The part of Lua's standard library that a client's code has, and the loading of that code.
local core, kernel = ...
local raw_type, copy, bounded = kernel.raw_type, kernel.copy, kernel.bounded_patterns

local private, globals = getfenv(1), {}

local function load_client_code(text, name)
    local chunk, fault = loadstring(text, name, 't')
    if chunk then
        jit.off(chunk, true)
        setfenv(chunk, globals)
    end
    return chunk, fault
end

local function compile(text, name)
    local chunk, fault = load_client_code(text, name)
    return chunk or error(fault, 0)
end

for name in pairs(kernel.set_of[[
    assert error getmetatable next pcall rawequal rawget rawset select setmetatable tonumber
    unpack _VERSION
]]) do
    globals[name] = private[name]
end
for name in pairs(kernel.set_of('string table math bit coroutine')) do
    globals[name] = copy(private[name])
end
for name, func in pairs(bounded) do
    globals.string[name] = func or nil
end
globals._G = globals
globals.os = {time = os.time, clock = os.clock, date = os.date, difftime = os.difftime}

function globals.getmetatable(value)
    if raw_type(value) == 'table' then
        return getmetatable(value)
    end
end

-- Built in, it could be its own __tostring, and loop without running an instruction.
function globals.tostring(value)
    return (tostring(value))
end

-- With no function to call it would run no instruction, however long its strings are.
local function less(left, right)
    return left < right
end
function globals.table.sort(list, order)
    return table.sort(list, function(left, right) return (order or less)(left, right) end)
end

-- A real handler would run inside the hook that enforces the caps, where nothing could stop it.
local function handle(handler, ok, ...)
    if ok then
        return true, ...
    end
    return false, (select(2, pcall(handler, (...))))
end
function globals.xpcall(func, handler, ...)
    return handle(handler, pcall(func, ...))
end

function globals.loadstring(text, name)
    kernel.require_right(core.ADMIN, core.code_name, 'Execute', 'universe', '')
    return load_client_code(text .. '', name and '=' .. name or '=(loadstring)')
end
globals.load = globals.loadstring

function globals.collectgarbage(action)
    return collectgarbage(action == 'count' and 'count' or 'step')
end

function globals.print(...)
    local words = {...}
    for i = 1, select('#', ...) do
        words[i] = tostring(words[i])
    end
    core.log('info', table.concat(words, '\t'))
end

globals.debug = {
    traceback = function(message)
        return debug.traceback(message == nil and '' or message, 2)
    end,
}

return globals, compile
