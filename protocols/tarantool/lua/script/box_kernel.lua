-- What both realms share: errors, and the objects that C makes. Their metatables are hidden, so
-- neither realm can change them under the other.
local core, kernel = ...
local ffi = require('ffi')
local raw_type, raw_pairs, raw_ipairs, raw_next = type, pairs, ipairs, next
local metatable_of = debug.getmetatable

local NULL = ffi.cast('void *', 0)
kernel.NULL = NULL

function kernel.weak_keys()
    return setmetatable({}, {__mode = 'k'})
end

function kernel.copy(source)
    local copy = {}
    for key, value in pairs(source) do
        copy[key] = value
    end
    return copy
end

function kernel.set_of(words)
    local set = {}
    for word in words:gmatch('%S+') do
        set[word] = true
    end
    return set
end

-- Returns a function that makes opaque objects, each with a private state, and the table from an
-- object to its state. Besides the usual metamethods there are __type, __pairs and __ipairs.
function kernel.class(metamethods)
    local prototype, states = newproxy(true), kernel.weak_keys()
    local metatable = getmetatable(prototype)
    for name, method in raw_pairs(metamethods) do
        metatable[name] = method
    end
    metatable.__metatable = false
    return function(state)
        local object = newproxy(prototype)
        states[object] = state
        return object
    end, states
end

local function metafield(value, name)
    local metatable = raw_type(value) == 'userdata' and metatable_of(value)
    return metatable and rawget(metatable, name)
end

-- Tarantool's tuples and errors are cdata, which these three treat specially.
function type(value)
    return metafield(value, '__type') or raw_type(value)
end

-- Debian 12's LuaJIT now and then compiles a call of the real `next` into code that cuts a pointer
-- to 32 bits. No trace can pass through this one, so such loops are interpreted, as in Tarantool.
function next(source, key)
    return raw_next(source, key)
end
jit.off(table.foreach)

function pairs(value)
    local step, source, key = (metafield(value, '__pairs') or raw_pairs)(value)
    return step == raw_next and next or step, source, key
end

function ipairs(value)
    return (metafield(value, '__ipairs') or raw_ipairs)(value)
end

for _, loopless in raw_ipairs{metafield, type, pairs, ipairs} do
    jit.on(loopless)
end

---- Errors ----

local error_methods = {}
local errors
local function message_of(value)
    return errors[value] and errors[value].message or value
end

kernel.new_error, errors = kernel.class{
    __type = 'cdata',
    __index = function(self, name)
        return error_methods[name] or errors[self][name]
    end,
    __tostring = message_of,
    __serialize = message_of,
    __concat = function(left, right)
        return message_of(left) .. message_of(right)
    end,
}
kernel.errors = errors

function kernel.error_fields(code, message, custom_type)
    local base = custom_type and 'CustomError'
        or code == core.errors.ACCESS_DENIED.code and 'AccessDeniedError'
        or 'ClientError'
    return {
        code = code,
        message = message,
        type = custom_type or base,
        base_type = base,
        custom_type = custom_type,
    }
end

local function remember(object)
    core.self().last_error = object
    return object
end

function error_methods.raise(self)
    error(remember(self))
end

function error_methods.unpack(self)
    return kernel.copy(errors[self])
end

function error_methods.match(self, ...)
    return errors[self].message:match(...)
end

function error_methods.set_prev(self, cause)
    if cause ~= nil and not errors[cause] then
        error('Usage: error1:set_prev(error2)', 2)
    end
    local link = cause
    while link ~= nil do
        if link == self then
            error('Cycles are not allowed', 2)
        end
        link = errors[link].prev
    end
    errors[self].prev = cause
end

local function client_error(code, message)
    return remember(kernel.new_error(kernel.error_fields(code, message)))
end

-- As in fail('NO_SUCH_SPACE', name).
function kernel.fail(name, ...)
    local known = core.errors[name]
    error(client_error(known.code, known.format:format(...)))
end

function kernel.refuse(feature)
    kernel.fail('UNSUPPORTED', 'kvgate', feature)
end

-- An __index that names what is missing, for each of the words in `names`.
function kernel.refusing(prefix, names, fallback)
    local missing = kernel.set_of(names)
    return function(_, name)
        local found = fallback and fallback[name]
        if found == nil and missing[name] then
            kernel.refuse(prefix .. name)
        end
        return found
    end
end

function kernel.lacking(module, prefix, names)
    return setmetatable(module, {__index = kernel.refusing(prefix, names)})
end

-- Raises an error unless the user has `right` on `name`, or on everything if that is nil.
function kernel.require_right(right, name, access, object_type, object_name)
    if bit.band(core.rights(name), right) == 0 then
        kernel.fail('ACCESS_DENIED', access, object_type, object_name, (core.identity()))
    end
end

function kernel.check_identifier(name)
    if type(name) ~= 'string' then
        kernel.fail('ILLEGAL_PARAMS', 'name should be a string')
    elseif #name == 0 or #name > 65000 or name:find('[%z\1-\31\127]') then
        kernel.fail('IDENTIFIER', name)
    end
end

-- `template` gives each option's types, as in 'string, number'.
function kernel.check_options(options, template)
    if options == nil then
        return {}
    elseif type(options) ~= 'table' then
        kernel.fail('ILLEGAL_PARAMS', 'options should be a table')
    end
    local checked = {}
    for name, value in pairs(options) do
        local types = template[name]
        if types == nil then
            kernel.fail('ILLEGAL_PARAMS', ("unexpected option '%s'"):format(name))
        elseif value ~= nil then
            if not types:find(type(value), 1, true) then
                kernel.fail('ILLEGAL_PARAMS',
                    ("options parameter '%s' should be of type %s"):format(name, types))
            end
            checked[name] = value
        end
    end
    return checked
end

-- Ids are never given out twice, so a client that kept one cannot reach something else with it.
function kernel.next_id(kind, least)
    local id = math.max(core.get_record('next_id', kind) or 0, least)
    core.put_record('next_id', kind, id + 1)
    return id
end

-- A change of schema that another gateway's got ahead of is judged again by what is there now, so
-- that `if_not_exists` holds when several start at once.
function kernel.retrying_conflicts(change)
    local MOST_TRIES = 10
    return function(...)
        for try = 1, MOST_TRIES do
            local done, result, note = pcall(change, ...)
            if done and note ~= nil then
                return result, note
            elseif done then
                return result
            end
            local code = errors[result] and errors[result].code
            if try == MOST_TRIES or code ~= core.errors.TRANSACTION_CONFLICT.code then
                error(result, 0)
            end
            kernel.refresh_spaces()
        end
    end
end

-- A copy that looks the way the value would after being stored.
function kernel.normalize(value)
    return (core.decode(core.encode(value)))
end

local function describe_error(value, most)
    local frames = {}
    if not errors[value] then
        return core.errors.PROC_LUA.code, 'LuajitError', '', tostring(value)
    end
    while value ~= nil and #frames < 4 * most do
        local fields = errors[value]
        for _, part in ipairs{
            fields.code, fields.base_type, fields.custom_type or '', fields.message,
        } do
            table.insert(frames, part)
        end
        value = fields.prev
    end
    return unpack(frames)
end

---- Numbers, binaries and extensions ----

local int64, uint64 = ffi.typeof('int64_t'), ffi.typeof('uint64_t')

function kernel.is_integer64(value)
    return raw_type(value) == 'cdata' and (ffi.istype(int64, value) or ffi.istype(uint64, value))
end

local function new_integer(high, low, negative)
    local bits = uint64(high) * 2 ^ 32 + low
    return negative and int64(bits) or bits
end

local function serialize(value)
    if kernel.is_integer64(value) then
        local bits = uint64(value)
        return tonumber(bits / 2 ^ 32), tonumber(bits % 2 ^ 32), value < 0
    elseif raw_type(value) == 'cdata' and value == nil then
        return nil
    end
    local method = raw_type(value) ~= 'cdata' and rawget(metatable_of(value) or {}, '__serialize')
    if raw_type(method) ~= 'function' then
        error(("unsupported Lua type '%s'"):format(raw_type(value)), 0)
    end
    return (method(value))
end

kernel.DECIMAL, kernel.UUID = 1, 2
local uuid_methods = {}

function uuid_methods.str(self)
    return core.show(self)
end

-- Little-endian, unless `order` says otherwise, as in Tarantool.
function kernel.order_uuid(bytes, order)
    if order == 'b' or order == 'n' then
        return bytes
    end
    return bytes:sub(1, 4):reverse() .. bytes:sub(5, 6):reverse() .. bytes:sub(7, 8):reverse()
        .. bytes:sub(9)
end

function uuid_methods.bin(self, order)
    return kernel.order_uuid(core.payload(self), order)
end

function uuid_methods.isnil(self)
    return core.payload(self) == ('\0'):rep(16)
end

local function no_arithmetic()
    kernel.refuse('arithmetic on decimals and datetimes in Lua')
end

local function compare(left, right)
    local left_bytes, left_type = core.payload(left)
    local right_bytes, right_type = core.payload(right)
    if left_type ~= right_type then
        return nil
    elseif left_type ~= nil and left_type ~= kernel.UUID and left_bytes ~= right_bytes then
        kernel.refuse('comparing decimals and datetimes in Lua')
    end
    return left_bytes == right_bytes and 0 or left_bytes < right_bytes and -1 or 1
end

for name, method in raw_next, {
    __metatable = false,
    __type = 'cdata',
    __index = function(self, name)
        if select(2, core.payload(self)) ~= kernel.UUID then
            kernel.refuse('the methods of decimals and datetimes in Lua')
        end
        return uuid_methods[name]
    end,
    __tostring = function(self)
        local bytes, extension = core.payload(self)
        return extension and core.show(self) or bytes
    end,
    __len = function(self) return #core.payload(self) end,
    __eq = function(left, right) return compare(left, right) == 0 end,
    __lt = function(left, right) return compare(left, right) < 0 end,
    __add = no_arithmetic,
    __sub = no_arithmetic,
    __mul = no_arithmetic,
    __div = no_arithmetic,
} do
    core.extension_metatable[name] = method
end

kernel.sessions = {}

core.export{
    null = NULL,
    new_integer = new_integer,
    serialize = serialize,
    new_error = client_error,
    describe_error = describe_error,
    sessions = kernel.sessions,
    raised = false,
}
