-- box.space, and reading and writing through its spaces and indexes.
--
-- The objects are plain tables that an application may add to, so methods go by a private state:
-- {space_id, id, names, definition, index}, where `index` is part of `definition`.
local core, kernel, realm = ...
local box, fail = realm.box, kernel.fail

local ITERATORS = {
    EQ = 0, REQ = 1, ALL = 2, LT = 3, LE = 4, GE = 5, GT = 6, BITS_ALL_SET = 7, BITS_ANY_SET = 8,
    BITS_ALL_NOT_SET = 9, OVERLAPS = 10, NEIGHBOR = 11, NP = 12, PP = 13,
}
local NO_LIMIT, LARGEST_PAGE = 0xffffffff, 256
box.index = kernel.copy(ITERATORS)

local function new_kind(name, missing)
    local kind = {methods = {}, states = kernel.weak_keys()}
    kind.metatable = {
        __metatable = false,
        __index = kernel.refusing(name .. ':', missing, kind.methods),
    }
    function kind.define(method_name, body)
        kind.methods[method_name] = function(self, ...)
            local state = kind.states[self] or fail('ILLEGAL_PARAMS',
                ('Use %s:%s(...) instead of %s.%s(...)'):format(name, method_name, name,
                    method_name))
            return body(state, ...)
        end
    end
    return kind
end

local spaces = new_kind('space', [[
    before_replace create_check_constraint insert_arrow on_replace run_triggers stat upgrade
]])
local indexes = new_kind('index', 'bsize compact offset_of stat tuple_pos')
realm.define_space_method, realm.define_index_method = spaces.define, indexes.define

-- A space stands for its primary index.
local function define_both(name, body)
    spaces.define(name, body)
    indexes.define(name, body)
end

---- Reading ----

local function read_options(options)
    if type(options) ~= 'table' then
        options = {iterator = options}
    end
    local iterator = options.iterator
    if iterator == nil or type(iterator) == 'number' then
        return options, tonumber(iterator)
    end
    return options, ITERATORS[tostring(iterator):upper()] or fail('ITERATOR_TYPE', iterator)
end

local function iterator_for(key, iterator)
    local empty = key == nil or ((type(key) == 'table' or core.tuple_names(key)) and #key == 0)
    return iterator or (empty and ITERATORS.ALL or ITERATORS.EQ)
end

local function bound(value, default)
    return value ~= nil
        and (tonumber(value) or fail('ILLEGAL_PARAMS', 'limit and offset are numbers'))
        or default
end

local function after_of(options)
    return options.after ~= nil and options.after or nil
end

local function select_tuples(state, key, options)
    local settings, iterator = read_options(options)
    return core.select(state.space_id, state.id, state.names, key, iterator_for(key, iterator),
        bound(settings.offset, 0), bound(settings.limit, NO_LIMIT), after_of(settings),
        settings.fetch_pos)
end
define_both('select', select_tuples)

define_both('get', function(state, key)
    return core.get(state.space_id, state.id, state.names, key)
end)

local function count(state, key, options)
    local _, iterator = read_options(options)
    return core.count(state.space_id, state.id, state.names, key, iterator_for(key, iterator), 0, 0)
end

local function length(state)
    local measurable = state.id == 0 and not core.in_transaction()
    return measurable and core.measure(state.space_id) or count(state)
end
define_both('len', length)

define_both('count', function(state, key, options)
    return key == nil and options == nil and state.index and length(state)
        or count(state, key, options)
end)

-- It reads ahead, but only trusts that while nothing has been written and nobody else has run.
local function iterate(state, key, options)
    local settings, iterator = read_options(options)
    iterator = iterator_for(key, iterator)
    key = kernel.normalize(key)
    local function read(offset, limit, after)
        return (core.walk(state.space_id, state.id, state.names, key, iterator, offset, limit,
            after))
    end
    local offset, last, limit = bound(settings.offset, 0), after_of(settings), 1
    local page, taken, epoch = read(offset, limit, last), 0, core.epoch()
    return realm.wrap_iterator(function(_, number)
        local fresh = epoch == core.epoch()
        if not fresh or taken == limit then
            limit = fresh and math.min(2 * limit, LARGEST_PAGE) or 1
            page, taken, epoch = read(offset, limit, last), 0, core.epoch()
        end
        if taken < #page then
            taken = taken + 1
            offset, last = 0, page[taken]
            return number + 1, last
        end
    end, key, 0)
end
define_both('pairs', iterate)

spaces.define('bsize', function(state)
    local total = 0
    for _, tuple in iterate(state) do
        total = total + #core.encode(tuple)
    end
    return total
end)

local function first_tuple(state, name, key, iterator)
    if state.index and state.index.type:upper() == 'HASH' then
        fail('UNSUPPORTED_INDEX_FEATURE', state.index.name, 'HASH', state.definition.name,
            state.definition.engine, name)
    end
    return unpack((core.select(state.space_id, state.id, state.names, key, iterator, 0, 1)))
end

indexes.define('min', function(state, key)
    return first_tuple(state, 'min()', key, ITERATORS.EQ)
end)
indexes.define('max', function(state, key)
    return first_tuple(state, 'max()', key, ITERATORS.REQ)
end)

indexes.define('random', function(state, seed)
    local size = length(state)
    if size > 0 then
        local offset = tonumber((seed or math.random(size)) % size)
        return select_tuples(state, nil, {offset = offset, limit = 1})[1]
    end
end)

---- Writing ----

for name, write in pairs{
    insert = core.insert, replace = core.replace, put = core.replace, upsert = core.upsert,
} do
    spaces.define(name, function(state, tuple, operations)
        return write(state.space_id, 0, state.names, tuple, operations)
    end)
end

for name, write in pairs{update = core.update, delete = core.delete} do
    define_both(name, function(state, key, operations)
        return write(state.space_id, state.id, state.names, key, operations)
    end)
end

spaces.define('auto_increment', function(state, fields)
    local tuple = kernel.normalize(fields)
    local last = first_tuple(state, 'max()', nil, ITERATORS.REQ)
    table.insert(tuple, 1, last and last[1] + 1 or 1)
    return core.insert(state.space_id, 0, state.names, tuple)
end)

spaces.define('frommap', function(state, map, options)
    local fields = {}
    for name, value in pairs(map) do
        if name == 0 or state.names[name] == nil then
            return nil, ("Unknown field '%s'"):format(name)
        end
        fields[state.names[name]] = value
    end
    setmetatable(fields, {__serialize = 'seq'})
    return options and options.table and fields or core.new_tuple(fields, state.names)
end)

---- Keeping box.space up to date ----

box.space = setmetatable({}, {
    __index = kernel.refusing('box.space.', [[
        _cluster _func _func_index _priv _sequence _sequence_data _session_settings _trigger
        _truncate _user _vfunc _vpriv _vsequence _vuser
    ]]),
})
local listed, objects, index_objects = box.space, {}, {}

-- A client may have put metamethods on its tables, which must not run in the operator's fiber.
local function assign(target, fields)
    for name, value in pairs(fields) do
        rawset(target, name, value)
    end
    return target
end

local function describe_parts(index)
    local parts = {}
    for i, part in ipairs(index.parts) do
        parts[i] = {
            fieldno = part.field + 1, type = part.type, is_nullable = part.is_nullable or false,
            exclude_null = part.exclude_null or false, sort_order = part.sort_order or 'asc',
        }
    end
    return parts
end

local function list_indexes(definition, names)
    local before, by_id, listing = index_objects[definition.id] or {}, {}, {}
    for _, index in ipairs(definition.indexes) do
        local object = before[index.id] or setmetatable({}, indexes.metatable)
        indexes.states[object] = {
            space_id = definition.id, id = index.id, names = names, definition = definition,
            index = index,
        }
        by_id[index.id], listing[index.id], listing[index.name] = object, object, object
        assign(object, {
            id = index.id, name = index.name, type = index.type:upper(), unique = index.unique,
            space_id = definition.id, parts = describe_parts(index),
        })
        rawset(object, 'sequence_id', index.sequence and index.sequence.id)
    end
    index_objects[definition.id] = by_id
    return listing
end

local function refresh(id, definition)
    local object = objects[id]
    if object and rawget(listed, spaces.states[object].definition.name) == object then
        rawset(listed, spaces.states[object].definition.name, nil)
    end
    if definition == nil then
        objects[id], index_objects[id] = nil, nil
        rawset(listed, id, nil)
        return
    end
    local names = {[0] = id}
    for number, field in ipairs(definition.format) do
        names[field.name] = number
    end
    object = object or setmetatable({}, spaces.metatable)
    spaces.states[object] = {
        space_id = id, id = 0, names = names, definition = definition,
        index = definition.indexes[1],
    }
    objects[id] = assign(object, {
        id = id, name = definition.name, engine = definition.engine,
        field_count = definition.field_count or 0, enabled = #definition.indexes > 0,
        temporary = definition.flags.temporary or false, is_local = definition.flags.group_id == 1,
        is_sync = false, index = list_indexes(definition, names),
    })
    assign(listed, {[id] = object, [definition.name] = object})
end
table.insert(kernel.schema_listeners, refresh)

function realm.space_object(id) return objects[id] end
function realm.index_object(space_id, id) return index_objects[space_id][id] end

-- By id and by name. Nobody changes them.
kernel.definitions = kernel.definitions or {}

function kernel.refresh_space(id)
    local definitions, packed = kernel.definitions, core.definition(id)
    local definition = packed and core.decode(packed)
    -- Of two that have swapped names, the other may have taken this one's already.
    if definitions[id] and definitions[definitions[id].name] == definitions[id] then
        definitions[definitions[id].name] = nil
    end
    definitions[id] = definition
    if definition then
        definitions[definition.name] = definition
    end
    for _, listener in ipairs(kernel.schema_listeners) do
        listener(id, definition)
    end
end
