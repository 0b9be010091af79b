-- A real server's system spaces and the gateway's catalog, in one shape that can be compared:
--
--   spaces      by id: a definition, as in model/space.h, with no index numbered
--   functions   by name: as box_function.lua keeps them
--   sequences   by name: {id, start, min, max, step, cycle}, and `values` their last numbers
--   users       by name: {id, is_role, disabled, verifier, grants = {['type name'] = bits}, owns}
--   markers     by key: the tuples of _schema that are the application's
--
-- What kvgate cannot have is left out of the server's, and named in `lacks`. A member is nil if the
-- store's user may not read it.
local core, kernel, realm = ...

local SCHEMA_SPACE, SESSION_AND_USAGE = 272, 24
local SERVERS_OWN = kernel.set_of[[
    version max_id cluster cluster_name instance_name replicaset_name replicaset_uuid
]]
local BUILT_IN_FUNCTIONS = kernel.set_of('box.schema.user.info LUA')
local AS_MAP = {__serialize = 'map'}
local model = {}

local function present(value)
    return value ~= nil and value or nil
end

local function by_first_field(rows)
    local found = {}
    for _, row in ipairs(rows or {}) do
        found[row[1]] = row
    end
    return found
end

---- The server's ----

local function read_functions(rows, user_names, lack)
    local functions = {}
    for _, row in ipairs(rows) do
        local name, language, options = row[3], row[5] or 'LUA', row[16] or {}
        if language == 'LUA' and not BUILT_IN_FUNCTIONS[name] and not options.takes_raw_args then
            functions[name] = {
                id = row[1], owner = user_names[row[2]] or 'admin', setuid = row[4] == 1,
                body = row[6] ~= '' and row[6] or nil, comment = row[17] ~= '' and row[17] or nil,
                is_deterministic = row[12] or nil, is_sandboxed = row[13] or nil,
                is_multikey = options.is_multikey or nil,
            }
        elseif language ~= 'SQL_BUILTIN' and not BUILT_IN_FUNCTIONS[name] then
            lack(nil, "the function '%s' is in %s, or takes raw arguments", name, language)
        end
    end
    return functions
end

local function read_field(given, version)
    return {
        name = given.name, type = realm.type_named(given.type or 'any'),
        is_nullable = given.is_nullable or nil, collation = present(given.collation),
        constraint = given.constraint, foreign_key = given.foreign_key,
        default_func = given.default_func,
        -- Until 3.0 it was an expression, and for SQL alone.
        default = select(version >= 0x030000 and 1 or 2, given.default, nil),
    }
end

local function read_index(row, function_names, functions)
    local options, parts = row[5], {}
    local index = {id = row[2], name = row[3], type = row[4], unique = options.unique ~= false}
    for at, given in ipairs(row[6]) do
        parts[at] = {
            field = given.field or given[1], type = realm.type_named(given.type or given[2]),
            path = given.path, collation = given.collation ~= 0 and given.collation or nil,
            is_nullable = given.is_nullable or nil, exclude_null = given.exclude_null or nil,
            sort_order = given.sort_order == 'desc' and 'desc' or nil,
        }
        index.collation_version = parts[at].collation and core.COLLATION_VERSION
            or index.collation_version
    end
    index.parts = parts
    if index.type:upper() == 'RTREE' then
        index.dimension = options.dimension or 2
        index.distance = (options.distance or 'euclid'):lower()
    end
    if (options.func or 0) ~= 0 then
        local name = function_names[options.func]
        local declared = functions[name or false] or {}
        index.func = {id = options.func, name = name, body = declared.body,
            is_multikey = declared.is_multikey}
    end
    return index
end

local function read_space(row, version)
    local flags, format = row[6], {}
    for at, field in ipairs(row[7]) do
        format[at] = read_field(field, version)
    end
    local definition = {
        id = row[1], name = row[3], engine = row[4], field_count = row[5], format = format,
        indexes = {},
        flags = setmetatable({
            temporary = flags.temporary or (flags.type or 'normal') ~= 'normal' or nil,
            group_id = (flags.group_id or 0) ~= 0 and 1 or nil,
            constraint = flags.constraint, foreign_key = flags.foreign_key,
        }, AS_MAP),
    }
    definition.scripted = realm.has_rules(definition)
    return definition
end

local function objection_to(definition)
    for _, index in ipairs(definition.indexes) do
        if index.func and not index.func.body then
            return ("the function of its index '%s' is not Lua"):format(index.name)
        end
    end
    return core.objection_to_space(core.encode(definition))
end

-- Keeps as much as kvgate can, so that requests are still authorised and its tuples come along.
local function cut_down(definition, row, lack)
    local name = definition.name
    if row[6].view or (definition.engine ~= 'memtx' and definition.engine ~= 'vinyl') then
        lack(name, "'%s' is a view, or has the engine %s", name, definition.engine)
        definition.engine, definition.format, definition.indexes = 'memtx', {}, {}
    elseif row[6].is_sync then
        lack(name, "the space '%s' is synchronous, as only a route's `copies` makes one", name)
    end
    local objection = objection_to(definition)
    if objection then
        definition.format, definition.indexes = {}, {definition.indexes[1]}
        definition.scripted = realm.has_rules(definition)
        local loses_tuples = objection_to(definition)
        definition.indexes = loses_tuples and {} or definition.indexes
        lack(name, "the space '%s' would lose its format and %s: %s", name,
            loses_tuples and 'all its tuples' or 'its secondary indexes', objection)
    end
end

local function read_spaces(parts, theirs, names, version, lack)
    local spaces, rows = {}, {}
    for _, row in ipairs(parts.spaces) do
        if row[1] >= core.FIRST_USER_SPACE then
            spaces[row[1]], rows[row[1]] = read_space(row, version), row
        end
    end
    for _, row in ipairs(parts.indexes) do
        if spaces[row[1]] then
            local index = read_index(row, names['function'], theirs.functions or {})
            table.insert(spaces[row[1]].indexes, index)
        end
    end
    for _, row in ipairs(parts.attachments or {}) do
        local primary = spaces[row[1]] and spaces[row[1]].indexes[1]
        if primary and names.sequence[row[2]] then
            primary.sequence = {
                id = row[2], name = names.sequence[row[2]], generated = row[3],
                field = row[4] or primary.parts[1].field, path = row[5] ~= '' and row[5] or nil,
            }
        end
    end
    for id, definition in pairs(spaces) do
        table.sort(definition.indexes, function(left, right) return left.id < right.id end)
        cut_down(definition, rows[id], lack)
    end
    return spaces
end

-- kvgate shows every user these.
local function is_given_to_all(user, kind, name)
    return user == 'public' and (kind == 'space' and name:sub(1, 1) == '_')
end

-- Sets what Tarantool keeps among a user's grants, and kvgate beside them.
local function add_grant(user, name, kind, object, bits)
    if kind == 'universe' then
        user.disabled = not user.is_role and bit.band(bits, SESSION_AND_USAGE) ~= SESSION_AND_USAGE
        bits = bit.band(bits, bit.bnot(SESSION_AND_USAGE))
    end
    if bits ~= 0 and not (kind == 'role' and object == 'public' or kind == 'user' and object == name
        or is_given_to_all(name, kind, object) or name == 'admin') then
        user.grants[kind .. ' ' .. object] = bit.band(bits, 0xffff)
    end
end

local function read_users(parts, theirs, names, lack)
    local users = {}
    for _, row in ipairs(parts.users) do
        local name, hash = row[3], row[5]['chap-sha1']
        if next(row[5]) and not hash then
            lack(nil, "the user '%s' has another kind of password than chap-sha1", name)
        end
        users[name] = name ~= 'replication' and name ~= 'super' and {
            id = row[1], is_role = row[4] == 'role', disabled = row[4] ~= 'role',
            grants = {}, owns = {},
            verifier = hash and name ~= 'guest' and realm.modules.digest.base64_decode(hash) or '',
        } or nil
    end
    for _, row in ipairs(parts.privileges) do
        local name, kind, id = names.user[row[2]], row[3], row[4]
        local object = (kind == 'universe' or id == '') and '' or kind == 'lua_call' and id
            or (names[kind] or {})[id]
        local is_known = object and (kind == 'role' and row[5] == 4 and object ~= ''
            or kind == 'user' and object == name
            or kind ~= 'user' and kind ~= 'role'
                and (names[kind] or kind == 'universe' or kind == 'lua_call')
                and not object:find('*', 1, true))
        if users[name or false] and is_known then
            add_grant(users[name], name, kind, object, tonumber(row[5] % 0x10000))
        elseif users[name or false] and (object or not names[kind]) then
            lack(nil, "'%s' has a privilege on the %s '%s' that kvgate cannot grant",
                name, kind, object)
        end
    end
    local owned = {space = parts.spaces, ['function'] = parts.functions, sequence = parts.sequences}
    for kind, rows in pairs(owned) do
        for _, row in ipairs(rows) do
            local owner = row[2] ~= 1 and users[names.user[row[2]] or false]
            if owner and names[kind][row[1]] then
                owner.owns[kind .. ' ' .. row[3]] = true
            end
        end
    end
    return users
end

local function names_of(rows, is_kept)
    local names = {}
    for _, row in ipairs(rows or {}) do
        names[row[1]] = is_kept(row) and row[3] or nil
    end
    return names
end

local function read_structure(parts, version)
    local theirs = {lacks = {}}
    local function lack(space, ...)
        table.insert(theirs.lacks, {space = space, text = string.format(...)})
    end
    local function any() return true end
    local names = {user = names_of(parts.users, any), sequence = names_of(parts.sequences, any)}
    names.role = names.user
    theirs.functions = parts.functions and read_functions(parts.functions, names.user, lack)
    names['function'] = names_of(parts.functions, function(row) return theirs.functions[row[3]] end)
    names.space = names_of(parts.spaces, function(row)
        return row[1] >= core.FIRST_USER_SPACE or kernel.definitions[row[1]]
    end)
    theirs.spaces = read_spaces(parts, theirs, names, version, lack)
    theirs.users = parts.users and parts.privileges and read_users(parts, theirs, names, lack)
    theirs.sequences, theirs.sequence_names = parts.sequences and {}, names.sequence
    for _, row in ipairs(parts.sequences or {}) do
        theirs.sequences[row[3]] = {row[1], row[7], row[5], row[6], row[4], row[9]}
    end
    theirs.markers = parts.markers and by_first_field(parts.markers)
    for key in pairs(parts.markers and SERVERS_OWN or {}) do
        theirs.markers[key] = nil
    end
    if not (theirs.users and theirs.functions and theirs.sequences and theirs.markers) then
        lack(nil, "the store's user may not read all the system spaces; give it the role super")
    end
    return theirs
end

local PARTS = {
    'spaces', 'indexes', 'markers', 'sequences', 'functions', 'users', 'privileges', 'attachments',
}

-- Sequences move all the time, and the rest seldom. Returns `before` itself if only they have.
function model.read_theirs(packed, before)
    local given, parts = core.decode(packed), {}
    for at, name in ipairs(PARTS) do
        parts[name] = given[at + 1] or nil
    end
    local theirs = before and kernel.same(before.packed, parts) and before
    if not theirs then
        local rows = {}
        for name, text in pairs(parts) do
            rows[name] = core.decode(text)
        end
        theirs = read_structure(rows, given[1])
        theirs.packed = parts
    end
    theirs.values = {}
    for _, row in ipairs(given[#PARTS + 2]) do
        theirs.values[theirs.sequence_names[row[1]] or false] = row[2]
    end
    theirs.values[false] = nil
    return theirs
end

---- The gateway's ----

-- Those that Lua, or the server, has made.
function model.our_users()
    local users = {}
    for _, user in ipairs(kernel.list_users()) do
        local name = user.name
        if user.notes and name ~= 'replication' and name ~= 'super' then
            users[name] = {id = user.id, is_role = user.is_role, disabled = user.disabled,
                verifier = user.verifier, grants = {}, owns = {}}
            for _, grant in ipairs(kernel.list_grants(user)) do
                add_grant(users[name], name, grant.type, grant.name, grant.bits)
            end
            users[name].disabled = user.disabled
            for _, privilege in ipairs(user.notes.privileges) do
                local object = privilege[4] and kernel.privilege_name(privilege[1], privilege[2])
                users[name].owns[privilege[1] .. ' ' .. (object or '')] = object and true or nil
            end
        end
    end
    return users
end

-- A user of the configuration hides the server's of that name, and neither follows the other.
function model.is_configured(name)
    local namesake = core.find_user(name == 'guest' and 'anonymous' or name)
    return namesake and not namesake.notes
end

function model.our_markers()
    local markers = {}
    for _, tuple in realm.space_methods.pairs(realm.space_object(SCHEMA_SPACE)) do
        markers[tuple[1]] = not SERVERS_OWN[tuple[1]] and tuple:totable() or nil
    end
    return markers
end

function model.our_spaces()
    local spaces = {}
    for id, definition in pairs(kernel.definitions) do
        if id == definition.id and id >= core.FIRST_USER_SPACE
            and core.is_upstreams(definition.name) then
            spaces[id] = definition
        end
    end
    return spaces
end

---- What counts in a comparison. The ids of functions and sequences are each side's own. ----

function model.shape_of_space(definition)
    local format = {}
    for at, field in ipairs(definition.format) do
        format[at] = kernel.copy(field)
        format[at].is_nullable = field.is_nullable or nil
    end
    return {definition.name, definition.engine, definition.field_count, definition.flags, format}
end

function model.shape_of_index(index)
    return {index.id, index.name, index.type:upper(), index.unique, index.parts,
        index.dimension or 0, index.distance or '', index.func and index.func.name or ''}
end

function model.shape_of_attachment(definition)
    local sequence = (definition.indexes[1] or {}).sequence
    return sequence
        and {sequence.name, sequence.generated, sequence.field, sequence.path or ''} or {}
end

function model.shape_of_function(declared)
    return {declared.setuid and declared.owner or '', declared.body or '',
        declared.is_deterministic or false, declared.is_sandboxed or false,
        declared.is_multikey or false}
end

-- A sequence goes with the space that it numbers, and otherwise with the system spaces.
function model.is_upstreams_sequence(...)
    local spaces_of = {}
    for _, spaces in ipairs{...} do
        for _, definition in pairs(spaces) do
            spaces_of[model.shape_of_attachment(definition)[1] or false] = definition.name
        end
    end
    return function(name) return core.is_upstreams(spaces_of[name]) end
end

return model
