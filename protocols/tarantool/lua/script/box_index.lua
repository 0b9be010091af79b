-- Creating, changing and dropping indexes.
local core, kernel, realm = ...
local fail, refuse = kernel.fail, kernel.refuse

local MAX_INDEXES, MAX_PARTS, FIRST_NUMBER = 128, 255, 2

local INDEX_OPTIONS = {
    name = 'string', type = 'string', unique = 'boolean', parts = 'table', id = 'number',
    if_not_exists = 'boolean', sequence = 'boolean, number, string, table', func = 'number, string',
    dimension = 'number', distance = 'string',
    -- These only tune Tarantool's own structures.
    hint = 'boolean', bloom_fpr = 'number', page_size = 'number', range_size = 'number',
    run_count_per_level = 'number', run_size_ratio = 'number',
}

local PART_OPTIONS = {
    'number, string', 'string', field = 'number, string', fieldno = 'number', type = 'string',
    is_nullable = 'boolean', exclude_null = 'boolean', sort_order = 'string',
    collation = 'string, number', path = 'string',
}

local function field_number(definition, field)
    if type(field) == 'number' then
        return field >= 1 and field % 1 == 0 and field or nil
    end
    for number, declared in ipairs(definition.format) do
        if declared.name == field then
            return number
        end
    end
end

-- From 'doc.age' or '[2].age' to the field's number and the rest.
local function split_path(definition, path)
    for _, pattern in ipairs{'^%[(%d+)%](.*)', '^%["(.-)"%](.*)', "^%['(.-)'%](.*)",
        '^%.?([^.[]+)(.*)'} do
        local head, rest = path:match(pattern)
        if head then
            return field_number(definition, pattern:find('%d', 1, true) and tonumber(head) or head),
                rest ~= '' and rest or nil
        end
    end
end

local function read_part(definition, at, given)
    given = kernel.check_options(type(given) == 'table' and given or {given}, PART_OPTIONS)
    local named = given.field or given.fieldno
    local field = named or given[1]
    local number, path = field_number(definition, field), given.path
    if not number and type(field) == 'string' then
        number, path = split_path(definition, field)
    end
    if not number then
        fail('ILLEGAL_PARAMS', (type(field) == 'string'
            and "options.parts[%d]: field was not found by name '%s'"
            or 'options.parts[%d]: field (name or number from 1) is expected'):format(at, field))
    end
    if given.sort_order ~= nil and given.sort_order ~= 'asc' and given.sort_order ~= 'desc' then
        fail('WRONG_INDEX_PARTS', at, "sort_order must be 'asc' or 'desc'")
    end
    local declared = not path and definition.format[number] or {type = 'scalar'}
    local nullable = given.is_nullable
    if nullable == nil then
        nullable = (definition.format[number] or {}).is_nullable or given.exclude_null
    elseif given.exclude_null and not nullable then
        fail('WRONG_INDEX_PARTS', at, 'exclude_null=true and is_nullable=false are incompatible')
    end
    return {
        field = number - 1,
        path = path,
        collation = realm.collation_id(given.collation or declared.collation),
        type = realm.type_named(given.type or given[named and 1 or 2] or declared.type),
        is_nullable = nullable or nil,
        exclude_null = given.exclude_null or nil,
        sort_order = given.sort_order == 'desc' and 'desc' or nil,
    }
end

-- Parts come as a list of parts, as one part by itself, or as {field, type, field, type, ...}.
local function list_parts(definition, given)
    for key in pairs(given) do
        if type(key) == 'string' then
            return {given}
        end
    end
    local flat = type(given[1]) ~= 'table' and type(given[2]) == 'string'
        and not field_number(definition, given[2]) and not given[2]:find('[.[]')
    if not flat then
        return given
    end
    local parts = {}
    for i = 1, #given, 2 do
        parts[#parts + 1] = {given[i], given[i + 1]}
    end
    return parts
end

local function read_parts(definition, index, given)
    local parts, seen = {}, {}
    local source = index.func and {format = {}} or definition
    for at, written in ipairs(list_parts(source, given)) do
        local part = read_part(source, at, written)
        local place = part.field .. ' ' .. (part.path or ''):gsub('^%.', '')
        if seen[place] or at > MAX_PARTS then
            fail('MODIFY_INDEX', index.name, definition.name,
                at > MAX_PARTS and 'too many key parts' or 'same key part is indexed twice')
        end
        parts[at], seen[place] = part, true
        index.collation_version = part.collation and core.COLLATION_VERSION
            or index.collation_version
    end
    return parts
end

local function read_options(options)
    return kernel.check_options(options, INDEX_OPTIONS)
end

-- The definition holds a copy, as the function runs where there is nothing else of Lua's.
local function read_function(key)
    local declared, name = kernel.find_function(key)
    if not declared then
        fail('NO_SUCH_FUNCTION', key)
    elseif not (declared.body and declared.is_deterministic and declared.is_sandboxed) then
        fail('WRONG_INDEX_OPTIONS', "referenced function doesn't satisfy functional index "
            .. 'function constraints')
    end
    return {id = declared.id, name = name, body = declared.body, is_multikey = declared.is_multikey}
end

local KINDS = {memtx = kernel.set_of('TREE HASH BITSET RTREE'), vinyl = {TREE = true}}

local function apply_options(definition, index, options)
    index.type = options.type or index.type
    if not KINDS[definition.engine][index.type:upper()] then
        fail('INDEX_TYPE', index.name, definition.name)
    end
    local is_spatial = index.type:upper() == 'RTREE'
    local distance = (options.distance or index.distance or 'euclid'):lower()
    if distance ~= 'euclid' and distance ~= 'manhattan' then
        fail('WRONG_INDEX_OPTIONS', "distance must be either 'euclid' or 'manhattan'")
    end
    index.dimension = is_spatial and (options.dimension or index.dimension or 2) or nil
    index.distance = is_spatial and distance or nil
    index.func = options.func and read_function(options.func) or index.func
    if options.unique ~= nil then
        index.unique = options.unique
    end
    if options.parts then
        index.parts = read_parts(definition, index, options.parts)
    end
end

local function place_of(definition, key, value)
    for at, index in ipairs(definition.indexes) do
        if index[key] == value then
            return at
        end
    end
end

-- The number is spent first, so that a build that fails cannot lend its terms to the next.
local function renumber(definition, index)
    local before = kernel.normalize(kernel.definitions[definition.id])
    index.number = before.next_number or FIRST_NUMBER
    before.next_number, definition.next_number = index.number + 1, index.number + 1
    realm.save_definition(before, 'none')
end

-- Saves the definition, with the sequence that the options ask for.
local function save(definition, index, wanted_sequence, effect)
    local before = {sequence = index.sequence}
    if wanted_sequence and index.id ~= 0 then
        fail('MODIFY_INDEX', index.name, definition.name,
            'sequence cannot be used with a secondary key')
    end
    if wanted_sequence ~= nil
        and not (wanted_sequence == true and (index.sequence or {}).generated) then
        index.sequence = wanted_sequence
            and realm.attach_sequence(definition, index, wanted_sequence) or nil
    end
    local changed = index.sequence ~= before.sequence
    local saved, fault = pcall(realm.save_definition, definition, effect)
    if changed then
        realm.release_sequence(saved and before or index)
    end
    if not saved then
        error(fault, 0)
    end
end

local function create_index(state, name, options)
    options = read_options(options)
    kernel.check_identifier(name)
    local existing = place_of(state.definition, 'name', name)
    if existing and options.if_not_exists then
        return realm.index_object(state.space_id, state.definition.indexes[existing].id),
            'not created'
    elseif existing then
        fail('INDEX_EXISTS', name)
    end
    local definition = realm.edit_definition(state.space_id, 'Create')
    local indexes = definition.indexes
    local id = options.id or (#indexes > 0 and indexes[#indexes].id + 1 or 0)
    if id % 1 ~= 0 or id < 0 or id >= MAX_INDEXES or place_of(definition, 'id', id) then
        fail('MODIFY_INDEX', name, definition.name, 'index id is too big or taken')
    end

    local first_type = (definition.format[1] or {}).type
    local second_type = ({BITSET = 'unsigned', RTREE = 'array'})[(options.type or ''):upper()]
    options.parts = options.parts or second_type and {{2, second_type}}
        or {{1, first_type ~= 'any' and first_type or 'unsigned'}}
    local index = {id = id, name = name, type = 'tree', unique = not second_type}
    apply_options(definition, index, options)
    if id ~= 0 then
        renumber(definition, index)
    end
    table.insert(indexes, index)
    table.sort(indexes, function(left, right) return left.id < right.id end)
    save(definition, index, options.sequence, id == 0 and 'keys' or 'terms')
    return realm.index_object(definition.id, id)
end

realm.define_space_method('create_index', kernel.retrying_conflicts(create_index))

-- What decides the bytes of a key (model/key.h). Other changes of type keep them.
local function layout(index)
    local parts = {}
    for at, part in ipairs(index.parts) do
        parts[at] = {
            part.field, part.type:find('^u?int') ~= nil or part.type == 'unsigned',
            order = part.sort_order, path = part.path, collation = part.collation,
        }
    end
    return parts
end

local function find(state, access)
    local definition = realm.edit_definition(state.space_id, access)
    local at = place_of(definition, 'id', state.id)
        or fail('NO_SUCH_INDEX_ID', state.id, definition.name)
    return definition, definition.indexes[at], at
end

local function alter(state, options)
    options = read_options(options)
    local definition, index = find(state)
    local before = kernel.normalize(index)
    if options.id ~= nil and options.id ~= index.id then
        refuse('changing the id of an index')
    elseif options.name and options.name ~= index.name then
        kernel.check_identifier(options.name)
        if place_of(definition, 'name', options.name) then
            fail('INDEX_EXISTS', options.name)
        end
        index.name = options.name
    end
    apply_options(definition, index, options)

    local effect = 'none'
    local function shape(of)
        local kind = of.type:upper()
        return {of.unique, of.parts, kind == 'HASH' and 'TREE' or kind, of.dimension or 0, of.func}
    end
    if not kernel.same(shape(index), shape(before)) then
        effect = index.id == 0 and not kernel.same(layout(index), layout(before)) and 'keys'
            or 'terms'
        if index.id ~= 0 then
            renumber(definition, index)
        end
    end
    save(definition, index, options.sequence, effect)
end

realm.define_index_method('alter', alter)

realm.define_index_method('rename', function(state, name)
    alter(state, {name = name})
end)

realm.define_index_method('drop', function(state)
    local definition, index, at = find(state, 'Drop')
    if index.id == 0 then
        if #definition.indexes > 1 then
            fail('DROP_PRIMARY_KEY', definition.name)
        end
        kernel.require_writable()
        if not core.in_transaction() then
            core.truncate_space(definition.id)
        end
    end
    table.remove(definition.indexes, at)
    realm.save_definition(definition, index.id == 0 and 'keys' or 'terms')
    realm.release_sequence(index)
end)

-- What a crash has left half done, and the keys that another version of ICU made.
function realm.finish_indexes()
    for id, stored in pairs(kernel.copy(kernel.definitions)) do
        if id == stored.id and stored.rekeying then
            core.lock_space(id)
            realm.finish_rekeying(kernel.normalize(stored))
        end
        for at, index in ipairs(id == stored.id and kernel.definitions[id].indexes or {}) do
            if (index.collation_version or core.COLLATION_VERSION) ~= core.COLLATION_VERSION then
                core.log('info', ("rebuilding the index '%s' of '%s' for another ICU"):format(
                    index.name, stored.name))
                local definition = kernel.normalize(kernel.definitions[id])
                definition.indexes[at].collation_version = core.COLLATION_VERSION
                if index.id ~= 0 then
                    renumber(definition, definition.indexes[at])
                end
                realm.save_definition(definition, index.id == 0 and 'keys' or 'terms')
            end
        end
    end
end
