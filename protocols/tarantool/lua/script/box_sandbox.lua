-- The part of Lua's standard library that a client's code has, and the loading of that code.
local core, kernel = ...
local raw_type, copy, bounded = kernel.raw_type, kernel.copy, kernel.bounded_patterns

local private, globals = getfenv(1), {}

-- The parser can take far more than linear time, and the caps reach it only when it asks for text.
local PIECE_BYTES = 512

local function load_client_code(text, name)
    local taken = 0
    local chunk, fault = load(function()
        taken = taken + PIECE_BYTES
        return string.sub(text, taken - PIECE_BYTES + 1, taken)
    end, name, 't')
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

kernel.compile_client_code = compile

for name in pairs(kernel.set_of[[
    assert error rawequal rawset select setmetatable tonumber unpack _VERSION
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
globals.os = {clock = os.clock, date = os.date, difftime = os.difftime}

-- Scripts written for strict mode look for a global this way, and it may be the operator's.
function globals.rawget(source, key)
    if rawequal(source, globals) then
        return globals[key]
    end
    return rawget(source, key)
end

function globals.getmetatable(value)
    if raw_type(value) == 'table' then
        return getmetatable(value)
    end
end

-- A built-in function that calls what it is given could be given itself, directly or as a
-- metamethod. It would then nest without running an instruction, where nothing checks the stack.
local function interpreted(func)
    return function(...) return func(...) end
end

globals.tostring, globals.os.time = interpreted(tostring), interpreted(os.time)
for _, name in ipairs{'create', 'wrap'} do
    globals.coroutine[name] = function(body)
        return coroutine[name](raw_type(body) == 'function' and interpreted(body) or body)
    end
end

-- LuaJIT has these as bytecode, whose loops it would compile, and compiled code sees no hook.
for name in pairs(kernel.set_of('foreach foreachi move remove')) do
    globals.table[name] = assert(loadstring(string.dump(table[name])))
    jit.off(globals.table[name])
end

-- The built-in one shifts in C, as far as a position or a table with holes tells it to.
local move = globals.table.move
function globals.table.insert(list, ...)
    if select('#', ...) ~= 2 or raw_type(list) ~= 'table' then
        return table.insert(list, ...)
    end
    local position, value = math.floor((...)), select(2, ...)
    move(list, position, #list, position + 1)
    rawset(list, position, value)
end

-- With no function to call it would run no instruction, however long its strings are.
local function less(left, right)
    return left < right
end
function globals.table.sort(list, order)
    return table.sort(list, function(left, right) return (order or less)(left, right) end)
end

-- On a full stack the hook itself overflows, so code that catches that could go on unchecked.
local function checked(ok, ...)
    if not ok then
        core.check_time()
    end
    return ok, ...
end
local function checked_pcall(...)
    return checked(pcall(...))
end
globals.pcall = checked_pcall

-- A real handler would run inside the hook that enforces the caps, where nothing could stop it.
local function handle(handler, ok, ...)
    if ok then
        return true, ...
    end
    return false, (select(2, checked_pcall(handler, (...))))
end
function globals.xpcall(func, handler, ...)
    return handle(handler, checked_pcall(func, ...))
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
