-- After the switch: the steps that give a real server the gateway's schema.
-- wire/tarantool_agent.lua takes them. Only what the gateway has had is ever dropped there.
local core, kernel = ...
local model = kernel.host('upstream_model')

local SESSION_AND_USAGE = 24
local AS_MAP = {__serialize = 'map'}

local function differs(shape, ours, theirs)
    return theirs == nil or not kernel.same(shape(ours), shape(theirs))
end

local function indexes_by_id(definition)
    local indexes = {}
    for _, index in ipairs(definition and definition.indexes or {}) do
        indexes[index.id] = index
    end
    return indexes
end

local function creator_of(users, grant)
    for name, user in pairs(users) do
        if user.owns[grant] then
            return name
        end
    end
    return 'admin'
end

local function push_space(add, ours, theirs, users)
    if theirs and theirs.engine ~= ours.engine then
        add('drop_space', ours.id)
        theirs = nil
    end
    local our_indexes, their_indexes = indexes_by_id(ours), indexes_by_id(theirs)
    local attachment = model.shape_of_attachment(ours)
    local their_attachment = theirs and model.shape_of_attachment(theirs) or {}
    local reattaches = not kernel.same(attachment, their_attachment)
    if reattaches and theirs then
        add('attach_sequence', ours.id)
    end
    -- One that has changed could stand in the way of the format, the tuples or another's name.
    for at = theirs and #theirs.indexes or 0, 1, -1 do
        local index = theirs.indexes[at]
        local wanted = our_indexes[index.id]
        if not wanted or index.id ~= 0 and differs(model.shape_of_index, wanted, index) then
            add('drop_index', ours.id, index.id)
        end
    end
    if differs(model.shape_of_space, ours, theirs) then
        add('put_space', ours.id, ours.name, ours.engine, ours.field_count, ours.flags,
            model.shape_of_space(ours)[5], creator_of(users, 'space ' .. ours.name))
    end
    for _, index in ipairs(ours.indexes) do
        if differs(model.shape_of_index, index, their_indexes[index.id]) then
            add('put_index', ours.id, index.id, index.name, index.type:lower(),
                setmetatable({unique = index.unique, dimension = index.dimension,
                    distance = index.distance}, AS_MAP),
                index.parts, index.func and index.func.name or false)
        end
    end
    if reattaches and attachment[1] then
        add('attach_sequence', ours.id, unpack(attachment))
    end
end

local function push_sequences(add, theirs, is_theirs)
    local values = core.list_records('value')
    for name, record in pairs(core.list_records('sequence')) do
        local known = theirs.sequences[name]
        local is_same = known and kernel.same({unpack(record, 2)}, {unpack(known, 2)})
        if is_theirs(name) and not is_same then
            add('put_sequence', name, {start = record[2], min = record[3], max = record[4],
                step = record[5], cycle = record[6]})
        end
        if is_theirs(name) and values[name] ~= theirs.values[name] then
            add('set_sequence', name, values[name] or false)
        end
    end
end

local function push_functions(add, theirs)
    for name, declared in pairs(kernel.functions) do
        if differs(model.shape_of_function, declared, theirs[name]) then
            add('put_function', name, {
                setuid = declared.setuid, body = declared.body, comment = declared.comment,
                is_deterministic = declared.is_deterministic, is_sandboxed = declared.is_sandboxed,
                opts = declared.is_multikey and {is_multikey = true} or nil,
            }, declared.owner)
        end
    end
end

local function all_grants(user)
    local grants = kernel.copy(user.grants)
    if not (user.is_role or user.disabled) then
        grants['universe '] = (grants['universe '] or 0) + SESSION_AND_USAGE
    end
    return grants
end

-- What is granted on an object that has been dropped has gone with it.
local function push_grants(add, name, ours, theirs, exists)
    local wanted = all_grants(ours)
    local given = all_grants(theirs or {is_role = ours.is_role, grants = {}})
    for grant in pairs(given) do
        wanted[grant] = wanted[grant] or 0
    end
    for grant, bits in pairs(wanted) do
        local kind, object = grant:match('^(%S+) (.*)$')
        if bits ~= given[grant] and name ~= 'admin' and (object == '' or exists(kind, object)) then
            add('grant', name, kind, object, bits)
        end
    end
end

local function push_markers(add, theirs, was_ours)
    local ours = model.our_markers()
    for key, tuple in pairs(ours) do
        if not kernel.same(theirs[key] or {}, tuple) then
            add('put_marker', tuple)
        end
    end
    for key in pairs(theirs) do
        if not ours[key] and was_ours('marker', key) then
            add('drop_marker', key)
        end
    end
end

local function push_drops(add, kind, ours, theirs, was_ours)
    for name, object in pairs(theirs) do
        if not ours[name] and was_ours(kind, name) and not (kind == 'user' and model.is_configured(name)) then
            add('drop', kind == 'user' and object.is_role and 'role' or kind, name)
        end
    end
end

-- was_ours(kind, name or id)
return function(theirs, was_ours)
    local steps = {}
    local function add(...)
        table.insert(steps, {...})
    end
    local has_system, users, spaces = core.is_upstreams(), model.our_users(), model.our_spaces()
    local is_theirs = model.is_upstreams_sequence(kernel.definitions, theirs.spaces)
    for id, definition in pairs(theirs.spaces) do
        if not kernel.definitions[id] and core.is_upstreams(definition.name)
            and was_ours('space', id) then
            add('drop_space', id)
        elseif spaces[id] and spaces[id].name ~= definition.name and kernel.definitions[definition.name] then
            add('yield_name', id)
        end
    end
    for name, user in pairs(has_system and users or {}) do
        local known = theirs.users[name]
        if not known or known.verifier ~= user.verifier then
            add('put_user', name, user.is_role,
                user.verifier ~= '' and core.to_base64(user.verifier))
        end
    end
    if has_system then
        push_functions(add, theirs.functions)
        push_markers(add, theirs.markers, was_ours)
    end
    push_sequences(add, theirs, is_theirs)
    for id, definition in pairs(spaces) do
        push_space(add, definition, theirs.spaces[id], users)
    end
    if not has_system then
        return steps
    end
    local registries = {role = users, ['function'] = kernel.functions, sequence = kernel.sequences}
    for name, user in pairs(users) do
        push_grants(add, name, user, theirs.users[name], function(kind, object)
            if kind == 'space' then
                local definition = kernel.definitions[object]
                return definition and (spaces[definition.id] or theirs.spaces[definition.id]
                    or definition.id < core.FIRST_USER_SPACE)
            end
            return not registries[kind] or registries[kind][object] or object == 'super'
                or object == 'replication'
        end)
    end
    push_drops(add, 'func', kernel.functions, theirs.functions, was_ours)
    push_drops(add, 'sequence', kernel.sequences, theirs.sequences, was_ours)
    push_drops(add, 'user', users, theirs.users, was_ours)
    return steps
end
