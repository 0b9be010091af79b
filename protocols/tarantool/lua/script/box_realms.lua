-- Sets up the two realms, and decides which one a request runs in.
--
--   the operator's   the real globals, with io, os, ffi and require, and compiled
--   the clients'     globals of their own, with none of those, and interpreted
--
-- Each has its own copy of every library. A client sees the operator's globals through read-only
-- views. The libraries themselves use a third set of globals, which nobody else can reach.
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

local kernel = {raw_type = raw_type, schema_listeners = {}}

local function run_script(name, realm)
    local chunk = assert(loadstring(core.scripts[name], '@builtin/' .. name .. '.lua'))
    if not (realm and realm.trusted) then
        jit.off(chunk, true)
    end
    return setfenv(chunk, private)(core, kernel, realm)
end

run_script('box_kernel')
run_script('box_tuple')
kernel.bounded_patterns = run_script('module_pattern')
local client_globals, compile = run_script('box_sandbox')
local views = run_script('box_view')
local counterpart, pair_up = views.counterpart, views.pair_up
kernel.view = views.view

---- The realms ----

local function furnish(realm)
    local globals = realm.globals
    globals.type, globals.next, globals.pairs, globals.ipairs = type, next, pairs, ipairs
    globals._TARANTOOL = core.version
    local load_text = globals.loadstring
    function globals.dostring(text, ...)
        return assert(load_text(text))(...)
    end
    for name in ([[
        module_string module_basics module_json module_digest module_fun module_fiber
        box_main box_config box_space box_schema box_index box_sequence box_access box_function
    ]]):gmatch('%S+') do
        run_script(name, realm)
    end
    return realm
end

local operator = furnish{trusted = true, globals = operator_globals, modules = {}}
local client = furnish{trusted = false, globals = client_globals, modules = {}}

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
        return views.view_member(nil, rawget(operator_globals, name))
    end,
})

-- Called again when another gateway may have changed them.
function kernel.refresh_spaces()
    for id in pairs(copy(kernel.definitions)) do
        if raw_type(id) == 'number' and core.definition(id) == nil then
            kernel.refresh_space(id)
        end
    end
    for _, id in ipairs(core.space_ids()) do
        kernel.refresh_space(id)
    end
end

-- Only now, or they would have been taken for parts of the libraries.
kernel.load_sequences()
kernel.refresh_spaces()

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
    local real = views.targets[value] or value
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
    if raw_type(func) == 'function' and views.origin_of(func) == 'application' then
        return true, user, func, object
    end
    core.sandbox()
    func, object = follow(client_globals, name, is_table)
    -- As a method, rawset or table.insert would change a library for every client.
    if not is_callable(func) or views.client_libraries[object or false] then
        kernel.fail('NO_SUCH_PROC', name)
    end
    return false, user, func, object
end

local function run_init(path)
    local folder = path:match('^(.*)/') or '.'
    for _, root in ipairs{folder .. '/.rocks/share/tarantool', folder} do
        package.path = ('%s/?.lua;%s/?/init.lua;%s'):format(root, root, package.path)
    end
    io.stdout:setvbuf('line')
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
    refresh_spaces = kernel.refresh_spaces,
    string_methods = operator_globals.string,
    bounded_string_methods =
        setmetatable(copy(kernel.bounded_patterns), {__index = operator_globals.string}),
}
