-- What a migration runs inside a real Tarantool server, from 2.4.1 on. It keeps nothing on disk,
-- and its triggers go half a minute after the gateway does. Keys and tuples come as strings of
-- MessagePack, since Lua would make 1.0 an integer and a varbinary a string.
local ffi, fiber = require('ffi'), require('fiber')

local FIRST_USER_SPACE, LAPSE_S, MOST_KEYS, MOST_WRITERS = 512, 30, 100000, 1000
local agent = {}

-- So that those of an agent from another release are not taken for the application's.
local own_triggers = package.loaded['kvgate.triggers'] or setmetatable({}, {__mode = 'k'})
package.loaded['kvgate.triggers'] = own_triggers

for _, declaration in ipairs{
    'typedef struct tuple_format box_tuple_format_t;',
    'box_tuple_format_t *box_tuple_format_default(void);',
    'box_tuple_t *box_tuple_new(box_tuple_format_t *format, const char *data, const char *end);',
} do
    pcall(ffi.cdef, declaration)
end
local bless = (box.internal.tuple or {}).bless or box.tuple.bless

local function tuple_of(packed)
    local start = ffi.cast('const char *', packed)
    local tuple = ffi.C.box_tuple_new(ffi.C.box_tuple_format_default(), start, start + #packed)
    return tuple ~= nil and bless(tuple) or box.error()
end

local function each_space(visit)
    for id, space in pairs(box.space) do
        if type(id) == 'number' and id >= FIRST_USER_SPACE then
            visit(space)
        end
    end
end

---- The watch: who else writes, and to which keys of the spaces that the log leaves out ----

local watch

local function is_unlogged(space)
    return space.temporary or space.is_local
end

local function note_writer(space)
    local kind = box.session.type()
    if not watch or kind == 'binary' and box.session.storage.kvgate == watch.gateway then
        return
    end
    local session = kind == 'binary' and box.session.id() or 0
    local key = space.id .. ' ' .. session
    if watch.writers[key] == nil then
        watch.writer_count = watch.writer_count + 1
        session = watch.writer_count <= MOST_WRITERS and session or 0
        key = space.id .. ' ' .. session
    end
    watch.writers[key] = {
        at = fiber.clock(), space = space.name, session = session,
        who = kind == 'binary' and ("a client of the user '%s'"):format(box.session.user())
            or kind == 'background' and ("the fiber '%s'"):format(fiber.self():name())
            or ('a session of the type %s'):format(kind),
    }
end

-- `true` stands for all of a space.
local function note_change(id, tuple)
    for _, reader in pairs(watch and watch.readers or {}) do
        reader.count = reader.count + 1
        if tuple == nil or reader.count > MOST_KEYS then
            reader.changes[id] = true
        elseif reader.changes[id] ~= true then
            reader.changes[id] = reader.changes[id] or {}
            table.insert(reader.changes[id], tuple)
        end
    end
end

local function add_trigger(space)
    local function trigger(old, new)
        note_writer(space)
        if is_unlogged(space) and (new or old) then
            note_change(space.id, new or old)
            -- The key may be read before the transaction ends.
            local function note_again() note_change(space.id, new or old) end
            box.on_commit(note_again)
            box.on_rollback(note_again)
        end
    end
    own_triggers[trigger] = true
    space:on_replace(trigger)
    watch.triggers[space.id] = {space = space, func = trigger}
    if is_unlogged(space) then
        note_change(space.id)
    end
end

local function end_watch()
    for _, trigger in pairs(watch and watch.triggers or {}) do
        pcall(trigger.space.on_replace, trigger.space, nil, trigger.func)
    end
    watch = nil
end

local function guard(guarded)
    fiber.self():name('kvgate')
    while watch == guarded do
        for id, reader in pairs(watch.readers) do
            watch.readers[id] = fiber.clock() - reader.at < LAPSE_S and reader or nil
        end
        if next(watch.readers) == nil then
            return end_watch()
        end
        fiber.sleep(1)
    end
end

local function review_space(space)
    local known = watch.triggers[space.id]
    local is_watched = false
    for _, trigger in ipairs(known and space:on_replace() or {}) do
        is_watched = is_watched or trigger == known.func
    end
    if not is_watched then
        add_trigger(space)
    end
    if is_unlogged(space) then
        local truncations = (box.space._truncate:get(space.id) or {})[2]
        if truncations ~= watch.triggers[space.id].truncations then
            watch.triggers[space.id].truncations = truncations
            note_change(space.id)
        end
    end
end

-- {gateway, reader, barrier}
-- -> {is_new, {id = lsn}, the replica set's uuid, {space = true or tuples}}
function agent.poll(asked)
    local gateway, id, barrier = asked[1], asked[2], asked[3]
    if barrier and not box.info.ro then
        -- A write can be read before it is in the log. This one, of nothing, comes after those.
        box.begin()
        box.space._schema:replace{'kvgate'}
        box.space._schema:delete{'kvgate'}
        box.commit()
    end
    local is_fresh = watch == nil or watch.gateway ~= gateway
    if is_fresh then
        end_watch()
        watch = {gateway = gateway, readers = {}, triggers = {}, writers = {}, writer_count = 0}
    end
    each_space(review_space)
    local reader = watch.readers[id]
    watch.readers[id] = {at = fiber.clock(), changes = {}, count = 0}
    if is_fresh then
        fiber.new(guard, watch)
    end
    local info, clock = box.info(), setmetatable({}, {__serialize = 'map'})
    for replica, lsn in pairs(info.vclock) do
        clock[replica] = replica ~= 0 and lsn or nil
    end
    return {reader == nil, clock, (info.replicaset or info.cluster).uuid,
        setmetatable(reader and reader.changes or {}, {__serialize = 'map'})}
end

-- What a new session of the gateway's wrote in an on_connect trigger was not a stranger's.
package.loaded['kvgate.welcome'] = function()
    for key, writer in pairs(watch and watch.writers or {}) do
        watch.writers[key] = writer.session ~= box.session.id() and writer or nil
    end
end

-- {session ids}: returns once their on_disconnect triggers have run.
function agent.await_gone(ids)
    local deadline = fiber.clock() + 5
    for _, id in ipairs(ids) do
        while box.session.exists(id) and fiber.clock() < deadline do
            fiber.sleep(0.001)
        end
    end
    return true
end

---- What stands in the way ----

local function has_triggers(space)
    for _, list in ipairs{space:on_replace(), space:before_replace()} do
        for _, trigger in ipairs(list) do
            if not own_triggers[trigger] then
                return true
            end
        end
    end
end

-- seconds -> {{kind, space or '', text}}
function agent.inspect(quiet)
    local found, writers, count = {}, {}, 0
    for key, writer in pairs(watch and watch.writers or {}) do
        if fiber.clock() - writer.at <= quiet then
            writers[key], count = writer, count + 1
            table.insert(found, {'writes', writer.space,
                ("%s writes to the space '%s' without going through kvgate"):format(writer.who,
                    writer.space)})
        end
    end
    if watch then
        watch.writers, watch.writer_count = writers, count
    end
    each_space(function(space)
        if has_triggers(space) then
            table.insert(found, {'triggers', space.name,
                ("the triggers of the space '%s' would fire again on the flow back")
                    :format(space.name)})
        end
    end)
    for name, field in pairs{_trigger = 2, _fk_constraint = 2, _ck_constraint = 1} do
        for _, row in ipairs(box.space[name] and box.space[name]:select() or {}) do
            local space = box.space[row[field]].name
            table.insert(found, {'unserved', space,
                ("the space '%s' has an SQL trigger or constraint"):format(space)})
        end
    end
    return found
end

-- -> {{name, tuples, bytes, whether its listing can miss keys}}
function agent.census()
    local spaces = {}
    each_space(function(space)
        local primary = space.index[0]
        table.insert(spaces, {space.name, primary and space:len() or 0, space:bsize(),
            primary ~= nil and primary.type == 'HASH'})
    end)
    return spaces
end

-- -> {{id, the last number}}
function agent.sequences()
    local values = {}
    for _, row in box.space._sequence:pairs() do
        local sequence = box.sequence[row[3]]
        local current = assert(sequence.current, 'it is older than 2.4.1')
        local has_started, value = pcall(current, sequence)
        if not has_started and value.code ~= box.error.SEQUENCE_NOT_STARTED then
            error(value, 0)
        end
        values[#values + 1] = has_started and {row[1], value} or nil
    end
    return values
end

-- -> sentences on what lives in the server alone
function agent.review()
    local notes = {}
    local function note(space, ...)
        table.insert(notes, {space, string.format(...)})
    end
    for _, finding in ipairs(agent.inspect(math.huge)) do
        note(finding[2], '%s', finding[3])
    end
    each_space(function(space)
        if space.is_sync then
            note(space.name, "the space '%s' is synchronous; give its route `copies`", space.name)
        end
    end)
    if package.loaded.expirationd then
        note('', 'expirationd is loaded: stop its tasks before the switch, and start them in '
            .. '`tarantool.init`')
    end
    if box.cfg.wal_mode == 'none' then
        note('', "with wal_mode = 'none' it has no log to follow, so it cannot be migrated")
    end
    if box.cfg.memtx_max_tuple_size > 1024 * 1024 then
        note('', 'its memtx_max_tuple_size is %d; set that in `tarantool.init` too',
            box.cfg.memtx_max_tuple_size)
    end
    return notes
end

---- Records ----

-- {space, limit, keys}: a HASH goes on only from a key that is still there.
function agent.list_hash(asked)
    local primary = box.space[asked[1]].index[0]
    for _, packed in ipairs(asked[3]) do
        if primary:get(tuple_of(packed)) then
            return primary:select(tuple_of(packed), {iterator = 'GT', limit = asked[2]})
        end
    end
    return {}
end

local function try_replace(space, row)
    local stored, fault = pcall(space.replace, space, tuple_of(row[2]))
    if not stored and (type(fault) ~= 'cdata' or fault.code ~= box.error.TUPLE_FOUND) then
        error(fault, 0)
    end
    return stored
end

-- Tuples may have swapped values in a unique index, so one that meets another makes way first.
local function write_rows(space, rows)
    local deferred, left_out = {}, {}
    for at, row in ipairs(rows) do
        if row[2] == '' or not try_replace(space, row) then
            space:delete(tuple_of(row[1]))
            deferred[#deferred + 1] = row[2] ~= '' and at or nil
        end
    end
    for _, at in ipairs(deferred) do
        left_out[#left_out + 1] = not try_replace(space, rows[at]) and at - 1 or nil
    end
    return left_out
end

-- {space, {{key, tuple or ''}}} -> the positions of those that must come again
function agent.write(asked)
    local space = box.space[asked[1]] or error('it has yet to be given the space ' .. asked[1], 0)
    box.begin()
    space:run_triggers(false)
    local written, result = pcall(write_rows, space, asked[2])
    space:run_triggers(true)
    if not written then
        box.rollback()
        error(result, 0)
    end
    box.commit()
    return result
end

---- The schema's way back. lua/script/host_upstream_push.lua makes the steps. ----

local steps = {}

local function user_id(name)
    return (box.space._user.index.name:get(name or 'admin') or {1})[1]
end

local function object_id(kind, name)
    local registry = ({space = '_space', ['function'] = '_func', sequence = '_sequence',
        role = '_user'})[kind]
    return kind == 'universe' and 0
        or registry and name ~= '' and box.space[registry].index.name:get(name)[1] or name
end

-- The old tuples may not fit the new format, nor the new tuples the old. The space then has none
-- until they have flowed back.
function steps.put_space(id, name, engine, field_count, flags, format, owner)
    local spaces = box.space._space
    local old = spaces:get(id)
    local stored, fault = pcall(spaces.replace, spaces, {id, old and old[2] or user_id(owner), name,
        engine, field_count, setmetatable(flags, {__serialize = 'map'}), format})
    if not stored then
        if old and (old[5] ~= 0 or #old[7] > 0) then
            spaces:update(id, {{'=', 5, 0}, {'=', 7, {}}})
        end
        error(fault, 0)
    end
    if ((box.space._schema:get('max_id') or {})[2] or id) < id then
        box.space._schema:replace{'max_id', id}
    end
end

local function is_for_its_tuples(space, fault)
    local code, codes = type(fault) == 'cdata' and fault.code, box.error
    return code == codes.FIELD_TYPE or code == codes.FIELD_MISSING or code == codes.TUPLE_FOUND
        or code == codes.UNSUPPORTED and space.engine == 'vinyl' and tostring(fault):find('non%-empty')
end

-- Nothing can flow back under another primary key than the gateway's. So if the old tuples do not
-- fit that they go, which the log tells, and the space is copied again.
function steps.put_index(space, id, name, kind, options, parts, func)
    options.func = func and object_id('function', func) or nil
    local indexes, row = box.space._index, {space, id, name, kind, options, parts}
    local stored, fault = pcall(indexes.replace, indexes, row)
    if not stored then
        if id ~= 0 or not is_for_its_tuples(box.space[space], fault) then
            error(fault, 0)
        end
        box.space[space]:truncate()
        indexes:replace(row)
    end
    if func then
        box.space._func_index:replace{space, id, options.func}
    end
end

function steps.attach_sequence(space, name, is_generated, field, path)
    box.space._space_sequence:delete(space)
    if name then
        box.space._space_sequence:insert{space, object_id('sequence', name),
            is_generated, field, path}
    end
end

function steps.put_sequence(name, options)
    (box.sequence[name] and box.schema.sequence.alter or box.schema.sequence.create)(name, options)
end

function steps.set_sequence(name, value)
    if value then
        box.sequence[name]:set(value)
    else
        box.sequence[name]:reset()
    end
end

function steps.put_function(name, options, owner)
    box.schema.func.drop(name, {if_exists = true})
    box.session.su(user_id(options.setuid and owner or nil), box.schema.func.create, name, options)
end

function steps.put_user(name, is_role, hash)
    box.schema[is_role and 'role' or 'user'].create(name, {if_not_exists = true})
    if hash then
        box.space._user:update(user_id(name), {{'=', 5, {['chap-sha1'] = hash}}})
    end
end

function steps.grant(user, kind, name, bits)
    if bits == 0 then
        box.space._priv:delete{user_id(user), kind, object_id(kind, name)}
    else
        box.space._priv:replace{1, user_id(user), kind, object_id(kind, name), bits}
    end
end

function steps.drop(kind, name)
    box.schema[kind].drop(name, {if_exists = true})
end

function steps.yield_name(id) box.space[id]:rename('kvgate_renames_' .. id) end
function steps.drop_space(id) box.space[id]:drop() end
function steps.drop_index(space, id) box.space[space].index[id]:drop() end
function steps.put_marker(tuple) box.space._schema:replace(tuple) end
function steps.drop_marker(key) box.space._schema:delete(key) end

-- {{step, arguments ...}}. One that fails does not keep the rest from being tried.
function agent.apply(wanted)
    local first_fault
    for _, step in ipairs(wanted) do
        local done, fault = pcall(box.session.su, 'admin', steps[step[1]], unpack(step, 2))
        first_fault = first_fault or not done and ('%s %s: %s'):format(step[1], step[2], fault)
    end
    return first_fault and error(first_fault, 0) or true
end

return agent
