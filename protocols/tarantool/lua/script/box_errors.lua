-- Error objects, and their form on the wire, which wire/iproto.h describes.
local core, kernel = ...

local TYPE, FILE, LINE, MESSAGE, ERRNO, CODE, FIELDS = 0, 1, 2, 3, 4, 5, 6
local MOST_FRAMES, MOST_LEVELS = 32, 12
local OWN_FIELDS = kernel.set_of('code message type base_type trace errno prev')

local names = {}
for name, known in pairs(core.errors) do
    names[known.code] = name
end

local methods = {}
local new_error, errors
local function message_of(value)
    return errors[value] and errors[value].message or value
end

new_error, errors = kernel.class{
    __type = 'cdata',
    __index = function(self, name)
        local fields = errors[self]
        if methods[name] or fields[name] ~= nil then
            return methods[name] or type(fields[name]) == 'table' and kernel.normalize(fields[name])
                or fields[name]
        end
        return name == 'name' and fields.base_type == 'ClientError' and names[fields.code] or nil
    end,
    __tostring = message_of,
    __serialize = message_of,
    __concat = function(left, right)
        return message_of(left) .. message_of(right)
    end,
}
kernel.errors = errors

-- The nearest line that is not one of ours.
function kernel.caller()
    for level = 2, MOST_LEVELS do
        local info = debug.getinfo(level, 'Sl')
        if info and info.currentline > 0 and info.source:sub(1, 9) ~= '@builtin/' then
            return {file = info.short_src, line = info.currentline}
        end
    end
end

function kernel.new_error(code, message, custom_type, base_type)
    local fields = {code = code, message = message, custom_type = custom_type}
    if code == core.errors.ACCESS_DENIED.code and not custom_type then
        base_type = 'AccessDeniedError'
        fields.access_type, fields.object_type, fields.object_name =
            string.match(message:sub(1, 1024), "^(%a+) access to (%a+) '(.*)' is denied")
    elseif message == 'fiber is cancelled' and not custom_type then
        base_type = 'FiberIsCancelled'
    end
    fields.base_type = custom_type and 'CustomError' or base_type or 'ClientError'
    fields.type = custom_type or fields.base_type
    fields.trace = {kernel.caller() or {file = 'kvgate', line = 1}}
    return new_error(fields)
end

local function remember(object)
    core.self().last_error = object
    return object
end

function kernel.client_error(code, message)
    return remember(kernel.new_error(code, message))
end

function methods.raise(self)
    error(remember(self))
end

function methods.unpack(self)
    local fields = {}
    for name in pairs(errors[self]) do
        fields[name] = self[name]
    end
    return fields
end

function methods.match(self, ...)
    return errors[self].message:match(...)
end

function methods.set_prev(self, cause)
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

local AS_MAP = {__serialize = 'map'}

function kernel.pack_error(object)
    local frames = {}
    while object ~= nil and #frames < MOST_FRAMES do
        local fields, payload = errors[object], {}
        for name, value in pairs(fields) do
            if not OWN_FIELDS[name] then
                payload[name] = value
            end
        end
        frames[#frames + 1] = setmetatable({
            [TYPE] = fields.base_type, [FILE] = fields.trace[1].file, [LINE] = fields.trace[1].line,
            [MESSAGE] = fields.message, [ERRNO] = fields.errno or 0, [CODE] = fields.code,
            [FIELDS] = next(payload) and payload,
        }, AS_MAP)
        object = fields.prev
    end
    return core.encode{[0] = frames}
end

-- From the decoded stack, which may be anything. Returns nil if it holds no error.
function kernel.unpack_error(stack)
    local frames, cause = type(stack) == 'table' and stack[0], nil
    for at = type(frames) == 'table' and math.min(#frames, MOST_FRAMES) or 0, 1, -1 do
        local frame = type(frames[at]) == 'table' and frames[at] or {}
        local fields = type(frame[FIELDS]) == 'table' and frame[FIELDS] or {}
        fields.custom_type = fields.custom_type and tostring(fields.custom_type)
        fields.code, fields.message = tonumber(frame[CODE]) or 0, tostring(frame[MESSAGE] or '')
        fields.base_type = tostring(frame[TYPE] or 'ClientError')
        fields.type = fields.custom_type or fields.base_type
        fields.trace = {{file = tostring(frame[FILE] or ''), line = tonumber(frame[LINE]) or 0}}
        fields.errno, fields.prev = frame[ERRNO] ~= 0 and tonumber(frame[ERRNO]) or nil, cause
        cause = new_error(fields)
    end
    return cause
end

core.export{
    new_error = kernel.client_error,
    describe_error = function(value)
        if not errors[value] then
            value = kernel.new_error(core.errors.PROC_LUA.code, tostring(value), nil, 'LuajitError')
        end
        return errors[value].code, kernel.pack_error(value), errors[value].message
    end,
}
