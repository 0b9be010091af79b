-- Sets up the two realms, and decides which one a request runs in.
--
--   the operator's   the real globals, with io, os, ffi and require, and compiled
--   the clients'     globals of their own, with none of those, and interpreted
--
-- Each has its own copy of every library. A client sees the operator's globals through read-only
-- views, in which a library is replaced by the client's copy and a C function is not there at all.
-- The libraries themselves use a third set of globals, which nobody else can reach.
local core = ...
jit.off(true, true)

local operator_globals, raw_type, raw_next = _G, type, next
local function copy(source)
    local result = {}
    for key, value in raw_next, source do
        result[key] = value
    end
    return result
end

local private = copy(_G)
for _, name in ipairs{'string', 'table', 'math', 'bit', 'coroutine', 'os', 'debug', 'jit'} do
    private[name] = copy(private[name])
end
setfenv(1, private)

local kernel = {schema_listeners = {}}

local function run_script(name, realm)
    local chunk = assert(loadstring(core.scripts[name], '@builtin/' .. name .. '.lua'))
    if not (realm and realm.trusted) then
        jit.off(chunk, true)
    end
    return setfenv(chunk, private)(core, kernel, realm)
end

run_script('box_kernel')
run_script('box_tuple')
local bounded = run_script('module_pattern')

---- What a client may see of the operator's ----

-- From the operator's library to the client's copy, or to false if clients have none.
local counterpart = {}
local client_libraries = {}

local function pair_up(operators, clients)
    counterpart[operators] = clients or false
    if raw_type(operators) == 'table' and clients then
        client_libraries[clients] = true
        for name, value in raw_next, operators do
            local kind = raw_type(value)
            if (kind == 'table' or kind == 'function') and counterpart[value] == nil then
                pair_up(value, rawget(clients, name))
            end
        end
    end
end

local origins = kernel.weak_keys()
local function origin_of(func)
    if not origins[func] then
        local info = debug.getinfo(func, 'S')
        origins[func] = (info.what == 'C' or info.linedefined < 0) and 'native'
            or info.source:sub(1, 9) == '@builtin/' and 'library'
            or 'application'
    end
    return origins[func]
end

local new_proxy, targets
local proxies = setmetatable({}, {__mode = 'kv'})

local function view(value)
    local kind = raw_type(value)
    if kind == 'cdata' then
        return (value == nil or kernel.is_integer64(value)) and value or nil
    elseif kind == 'userdata' then
        return type(value) ~= 'userdata' and value or nil
    elseif kind == 'thread' then
        return nil
    elseif kind ~= 'table' and kind ~= 'function' then
        return value
    elseif counterpart[value] ~= nil then
        return counterpart[value] or nil
    elseif kind == 'function' then
        return origin_of(value) ~= 'native' and value or nil
    end
    local proxy = proxies[value] or new_proxy(value)
    proxies[value] = proxy
    return proxy
end

-- A plain table that the operator's code hands over is the client's to keep.
local function view_results(...)
    local results, count = {...}, select('#', ...)
    for i = 1, count do
        local value = results[i]
        if raw_type(value) ~= 'table' or counterpart[value] ~= nil or getmetatable(value) ~= nil then
            results[i] = view(value)
        end
    end
    return unpack(results, 1, count)
end

-- `func` is given the real object only as the `self` of its own method.
local function view_member(owner, value)
    local func = view(value)
    if raw_type(func) ~= 'function' or not rawequal(func, value) then
        return func
    end
    return function(...)
        if owner ~= nil and rawequal((...), owner) then
            return view_results(func(targets[owner], select(2, ...)))
        end
        return view_results(func(...))
    end
end

local function proxy_pairs(proxy)
    local key, value
    return function()
        repeat
            key, value = raw_next(targets[proxy], key)
        until key == nil or (not rawequal(view(key), nil) and not rawequal(view(value), nil))
        return view(key), view_member(proxy, value)
    end
end

new_proxy, targets = kernel.class{
    __type = 'table',
    __index = function(self, key) return view_member(self, targets[self][key]) end,
    __len = function(self) return #targets[self] end,
    __call = function(self, ...) return view_results(targets[self](...)) end,
    __pairs = proxy_pairs,
    __ipairs = function(self)
        return function(_, i)
            if i < #self then
                return i + 1, self[i + 1]
            end
        end, self, 0
    end,
    __newindex = function()
        error("a client's code cannot change the init script's tables", 2)
    end,
    __serialize = function(self)
        local metatable = debug.getmetatable(targets[self])
        local method = metatable and rawget(metatable, '__serialize')
        if raw_type(method) == 'function' then
            return view(method(targets[self]))
        end
        return setmetatable(kernel.copy(self), {__serialize = method})
    end,
}
kernel.view = view

---- The clients' globals ----

local client_globals = {}

local function load_client_code(text, name)
    local chunk, fault = loadstring(text, name, 't')
    if chunk then
        jit.off(chunk, true)
        setfenv(chunk, client_globals)
    end
    return chunk, fault
end

local function compile(text, name)
    local chunk, fault = load_client_code(text, name)
    return chunk or error(fault, 0)
end

local function make_client_globals()
    local globals = client_globals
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
    return globals
end

---- The realms ----

local function furnish(realm)
    local globals = realm.globals
    globals.type, globals.pairs, globals.ipairs = type, pairs, ipairs
    globals._TARANTOOL = core.version
    function globals.dostring(text, ...)
        return assert((realm.trusted and loadstring or realm.loadstring)(text))(...)
    end
    realm.loadstring = globals.loadstring
    for name in ([[
        module_string module_basics module_json module_digest module_fun module_fiber
        box_main box_config box_space box_schema box_index box_sequence box_access
    ]]):gmatch('%S+') do
        run_script(name, realm)
    end
    return realm
end

local operator = furnish{trusted = true, globals = operator_globals, modules = {}}
local client = furnish{trusted = false, globals = make_client_globals(), modules = {}}

for name, module in pairs(operator.modules) do
    package.loaded[name] = module
    pair_up(module, client.modules[name])
end
for name in pairs(kernel.set_of('string table math bit coroutine os')) do
    client.modules[name] = client_globals[name]
end

-- Not the modules that the operator has loaded, which may do anything.
function client_globals.require(name)
    return client.modules[name]
        or error(("module '%s' is not available to a client's code"):format(name), 2)
end

pair_up(operator_globals, client_globals)
-- LuaJIT's own modules are hidden too, should the operator put one in a global.
for name in pairs(package.preload) do
    counterpart[require(name)] = false
end
counterpart[package.loaded], counterpart[package.preload] = false, false

setmetatable(client_globals, {
    __index = function(_, name)
        return view_member(nil, rawget(operator_globals, name))
    end,
})

for _, id in ipairs(core.space_ids()) do
    kernel.refresh_space(id)
end

---- Requests ----

local function index(object, key)
    return object[key]
end

-- Follows 'a.b.c' or 'a.b:c'. Returns what is there, and for a method its object.
local function follow(value, path, may_enter)
    local object, is_method
    for separator, step in ('.' .. path):gmatch('([.:])([^.:]*)') do
        if is_method or not may_enter(value) then
            return nil
        end
        object, is_method = value, separator == ':'
        value = (rawequal(object, operator_globals) and rawget or index)(object, step)
    end
    return value, is_method and object or nil
end

local function is_operators_table(value)
    return raw_type(value) == 'table' and counterpart[value] ~= false
end

local function is_table(value)
    return type(value) == 'table'
end

local function is_callable(value)
    local real = targets[value] or value
    local metatable = raw_type(real) == 'table' and debug.getmetatable(real)
    return raw_type(real) == 'function' or (metatable and rawget(metatable, '__call') ~= nil)
end

local compiled_bodies = kernel.weak_keys()

-- Only a function that the operator wrote is trusted. For anything else, the libraries included,
-- the name is looked up again as a client's code would see it.
local function find_procedure(name)
    local declared = kernel.functions[name]
    local user = declared and declared.setuid and declared.owner or nil
    if declared and declared.body then
        core.sandbox()
        compiled_bodies[declared] = compiled_bodies[declared]
            or compile('return ' .. declared.body, '=' .. name)()
        return false, user, compiled_bodies[declared]
    end
    local func, object = follow(operator_globals, name, is_operators_table)
    if raw_type(func) == 'function' and origin_of(func) == 'application' then
        return true, user, func, object
    end
    core.sandbox()
    func, object = follow(client_globals, name, is_table)
    -- As a method, rawset or table.insert would change a library for every client.
    if not is_callable(func) or client_libraries[object or false] then
        kernel.fail('NO_SUCH_PROC', name)
    end
    return false, user, func, object
end

local function run_init(path)
    local folder = path:match('^(.*)/') or '.'
    package.path = ('%s/?.lua;%s/?/init.lua;%s/.rocks/share/tarantool/?.lua;'
        .. '%s/.rocks/share/tarantool/?/init.lua;%s'):format(folder, folder, folder, folder, package.path)
    operator_globals.arg = {[0] = path}
    local chunk = assert(loadfile(path))
    local ok, fault = xpcall(chunk, function(raised)
        -- An error object has no position, so it is given that of the script's own line.
        local level, info = 2, debug.getinfo(2, 'Sl')
        while info and (info.what == 'C' or info.source:sub(1, 9) == '@builtin/') do
            level = level + 1
            info = debug.getinfo(level, 'Sl')
        end
        local where = info and raw_type(raised) ~= 'string' and
            ('%s:%d: '):format(info.short_src, info.currentline)
        return (where or '') .. tostring(raised)
    end)
    if not ok then
        error(fault, 0)
    elseif core.in_transaction() then
        error('it ends inside a transaction', 0)
    end
end

core.export{
    find_procedure = find_procedure,
    compile = function(text) return false, nil, compile(text, '=eval') end,
    run_init = run_init,
    string_methods = operator_globals.string,
    bounded_string_methods = setmetatable(copy(bounded), {__index = operator_globals.string}),
}
