-- box.schema.func and box.func. Functions are kept by name, as {id, owner, setuid, body}.
local core, kernel, realm = ...
local box, fail, refuse = realm.box, kernel.fail, kernel.refuse

kernel.functions = kernel.functions or core.list_records('function')
local functions = kernel.functions

local FUNCTION_OPTIONS = {
    if_not_exists = 'boolean', setuid = 'boolean', language = 'string', body = 'string',
    is_deterministic = 'boolean', is_sandboxed = 'boolean', comment = 'string',
    exports = 'table', param_list = 'table', returns = 'string', takes_raw_args = 'boolean',
}

function realm.drop_function(name, options)
    options = kernel.check_options(options, {if_exists = 'boolean'})
    kernel.check_identifier(name)
    kernel.require_privilege('Drop', 'function', name)
    if functions[name] then
        kernel.revoke_from_all('function', name)
        core.put_record('function', name, nil)
        functions[name] = nil
    elseif not options.if_exists then
        fail('NO_SUCH_FUNCTION', name)
    end
end

local function create_function(name, options)
    options = kernel.check_options(options, FUNCTION_OPTIONS)
    kernel.check_identifier(name)
    kernel.require_privilege('Create', 'function', name)
    if (options.language or 'lua'):lower() ~= 'lua' then
        refuse(('functions in %s'):format(options.language))
    elseif options.takes_raw_args then
        refuse("a function's option takes_raw_args")
    elseif core.in_transaction() then
        refuse('changing the schema in a transaction')
    elseif functions[name] and options.if_not_exists then
        return
    elseif functions[name] then
        fail('FUNCTION_EXISTS', name)
    end
    if options.body then
        kernel.require_right(core.ADMIN, core.code_name, 'Execute', 'universe', '')
        kernel.compile_client_code('return ' .. options.body, '=' .. name)
    end
    local declared = {
        id = kernel.next_id('function', 1), owner = core.identity(),
        setuid = options.setuid or false,
        body = options.body,
    }
    core.put_record('function', name, declared)
    functions[name] = declared
    kernel.grant_to_creator('function', name)
end

box.schema.func = kernel.lacking({
    create = create_function,
    drop = realm.drop_function,
    exists = function(name) return functions[name] ~= nil end,
}, 'box.schema.func.', 'reload')

box.func = setmetatable({}, {
    __index = function(_, name)
        local declared = functions[name]
        return declared and kernel.lacking({
            id = declared.id, name = name, language = 'LUA', setuid = declared.setuid,
            body = declared.body,
            drop = function(_, options) realm.drop_function(name, options) end,
        }, 'func:', 'call')
    end,
})
