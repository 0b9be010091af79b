-- Creating, changing and dropping spaces. model/space.h describes the definitions written here.
local core, kernel, realm = ...
local fail, refuse = kernel.fail, kernel.refuse

local schema = kernel.lacking({SYSTEM_ID_MIN = 256, SYSTEM_ID_MAX = core.FIRST_USER_SPACE - 1},
    'box.schema.', 'downgrade upgrade space_mt index_mt')
realm.box.schema = schema

local OLD_TYPE_NAMES = {
    num = 'unsigned', uint = 'unsigned', int = 'integer', str = 'string', ['*'] = 'any',
}

function realm.type_named(name)
    name = tostring(name):lower()
    return OLD_TYPE_NAMES[name] or name
end

function realm.check_collation(collation)
    if collation ~= nil and collation ~= 'none' and collation ~= 'binary' then
        refuse(("collations ('%s')"):format(collation))
    end
end

local FIELD_OPTIONS = {
    'string', 'string', name = 'string', type = 'string', is_nullable = 'boolean',
    default = 'boolean, number, string, table, cdata', collation = 'string, number',
}

local function read_field(number, given)
    if type(given) == 'string' then
        given = {given}
    elseif type(given) ~= 'table' then
        fail('ILLEGAL_PARAMS', ('format[%d]: name (string) is expected'):format(number))
    end
    for feature in pairs(kernel.set_of('constraint foreign_key default_func compression')) do
        if given[feature] ~= nil then
            refuse(("a field's option %s"):format(feature))
        end
    end
    local options = {}
    for name in pairs(FIELD_OPTIONS) do
        options[name] = given[name]
    end
    options = kernel.check_options(options, FIELD_OPTIONS)
    realm.check_collation(options.collation)
    local name = options.name or options[1]
        or fail('ILLEGAL_PARAMS', ('format[%d]: name (string) is expected'):format(number))
    kernel.check_identifier(name)
    return {
        name = name,
        type = realm.type_named(options.type or options[options.name and 1 or 2] or 'any'),
        is_nullable = options.is_nullable,
        default = options.default,
    }
end

local function read_format(given)
    if type(given) ~= 'table' then
        fail('ILLEGAL_PARAMS', 'format should be a table')
    end
    local format, seen = {}, {}
    for number, written in ipairs(given) do
        local field = read_field(number, written)
        if seen[field.name] then
            fail('SPACE_FIELD_IS_DUPLICATE', field.name)
        end
        format[number], seen[field.name] = field, true
    end
    return format
end

-- A copy to change, for a user who may.
function realm.edit_definition(id, access)
    local definition = kernel.definitions[id] or fail('NO_SUCH_SPACE', id)
    kernel.require_privilege(access or 'Alter', 'space', definition.name)
    if core.in_transaction() then
        refuse('changing the schema in a transaction')
    elseif id < core.FIRST_USER_SPACE then
        refuse('changing a system space')
    end
    return kernel.normalize(definition)
end

local function same(left, right)
    if type(left) ~= 'table' or type(right) ~= 'table' then
        return core.encode(left) == core.encode(right)
    end
    for key, value in pairs(left) do
        if not same(value, right[key]) then
            return false
        end
    end
    for key, value in pairs(right) do
        if left[key] == nil and value ~= nil then
            return false
        end
    end
    return true
end
realm.same = same

-- `effect` is as for core.alter_space. An unchanged definition costs nothing, since scripts set
-- their formats at every start.
function realm.save_definition(definition, effect)
    if not same(definition, kernel.definitions[definition.id]) then
        core.alter_space(definition.id, definition.name, core.encode(definition), effect)
        kernel.refresh_space(definition.id)
    end
end

local function check_new_name(name)
    kernel.check_identifier(name)
    if kernel.definitions[name] then
        fail('SPACE_EXISTS', name)
    end
end

local SPACE_OPTIONS = {
    if_not_exists = 'boolean', engine = 'string', id = 'number', field_count = 'number',
    format = 'table', temporary = 'boolean', type = 'string', is_local = 'boolean',
    is_sync = 'boolean', user = 'string, number', defer_deletes = 'boolean',
    constraint = 'string, table', foreign_key = 'table',
}

local function read_space_options(options)
    options = kernel.check_options(options, SPACE_OPTIONS)
    for feature in pairs(kernel.set_of('constraint foreign_key is_sync user')) do
        if options[feature] then
            refuse(("a space's option %s"):format(feature))
        end
    end
    if options.type == 'normal' or options.type == 'data-temporary' then
        options.temporary = options.type ~= 'normal'
    elseif options.type ~= nil then
        refuse(("spaces of the type '%s'"):format(options.type))
    end
    return options
end

local function free_id(name, wanted)
    if wanted == nil then
        local by_name = core.id_by_name(name)
        repeat
            wanted = by_name and (wanted or by_name) + 1
                or kernel.next_id('space', core.FIRST_USER_SPACE)
        until not kernel.definitions[wanted]
    elseif wanted % 1 ~= 0 or wanted < core.FIRST_USER_SPACE or wanted >= 2 ^ 31 then
        fail('CREATE_SPACE', name, 'space id is out of range')
    elseif kernel.definitions[wanted] then
        fail('CREATE_SPACE', name, 'space id is taken')
    end
    return wanted
end

local function create_space(name, options)
    options = read_space_options(options)
    if options.if_not_exists and type(name) == 'string' and kernel.definitions[name] then
        return realm.space_object(kernel.definitions[name].id), 'not created'
    end
    check_new_name(name)
    kernel.require_privilege('Create', 'space', name)
    local engine = options.engine or 'memtx'
    if engine ~= 'memtx' and engine ~= 'vinyl' then
        fail('NO_SUCH_ENGINE', engine)
    end
    local definition = {
        name = name,
        engine = engine,
        field_count = options.field_count or 0,
        flags = setmetatable({
            temporary = options.temporary or nil, group_id = options.is_local and 1 or nil,
        }, {__serialize = 'map'}),
        format = read_format(options.format or {}),
        indexes = {},
        id = free_id(name, options.id),
    }
    core.create_space(definition.id, name, core.encode(definition))
    kernel.refresh_space(definition.id)
    kernel.grant_to_creator('space', name)
    return realm.space_object(definition.id), 'created'
end

schema.create_space = kernel.retrying_conflicts(create_space)
schema.space = {create = schema.create_space}

local function alter(state, options)
    options = kernel.check_options(options, {
        name = 'string', format = 'table', field_count = 'number', temporary = 'boolean',
    })
    local format = options.format and read_format(options.format)
    local definition = realm.edit_definition(state.space_id)
    if options.name and options.name ~= definition.name then
        check_new_name(options.name)
    end
    if options.temporary ~= nil and options.temporary ~= (definition.flags.temporary or false) then
        refuse('changing whether a space is temporary')
    end
    definition.name = options.name or definition.name
    definition.format = format or definition.format
    definition.field_count = options.field_count or definition.field_count
    realm.save_definition(definition, (format or options.field_count) and 'terms' or 'none')
end

local define = realm.define_space_method
define('alter', alter)

define('rename', function(state, name)
    alter(state, {name = name})
end)

define('format', function(state, format)
    if format == nil then
        return kernel.normalize(state.definition.format)
    end
    alter(state, {format = format})
end)

define('truncate', function(state)
    core.truncate_space(state.space_id)
end)

define('drop', function(state)
    local definition = realm.edit_definition(state.space_id, 'Drop')
    local object = kernel.privilege_object('space', definition.name)
    core.drop_space(definition.id)
    kernel.refresh_space(definition.id)
    kernel.revoke_from_all('space', object)
    realm.release_sequence(definition.indexes[1])
end)
