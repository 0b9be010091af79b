-- The modules json and msgpack, and what they share with yaml: cfg and new.
local core, kernel, realm = ...
local raw_type = kernel.raw_type

local DEFAULTS = {
    encode_max_depth = 128, encode_deep_as_nil = false, encode_invalid_numbers = true,
    encode_number_precision = 14, encode_load_metatables = true, encode_use_tostring = false,
    encode_invalid_as_nil = false, encode_sparse_convert = true, encode_sparse_ratio = 2,
    encode_sparse_safe = 10, encode_error_as_ext = true, encode_escape_forward_slash = false,
    decode_invalid_numbers = true, decode_save_metatables = true, decode_max_depth = 128,
}
local FIXED = kernel.set_of('encode_sparse_convert encode_sparse_ratio encode_sparse_safe')

local function with(settings, options)
    if options == nil then
        return settings
    end
    local merged = kernel.copy(settings)
    for name, value in pairs(options) do
        if FIXED[name] and value ~= DEFAULTS[name] then
            kernel.refuse("a serializer's option " .. name)
        end
        merged[name] = value
    end
    return merged
end

-- A copy of `value` that the encoder, which has no options, treats as they ask.
local function adapt(value, settings, depth)
    if settings.encode_load_metatables and type(value) == 'table' then
        value = kernel.serialized(value)
    end
    if kernel.errors[value] and not settings.encode_error_as_ext then
        return tostring(value)
    elseif type(value) ~= 'table' then
        if not (raw_type(value) ~= 'cdata' and type(value) == 'cdata') and
            not pcall(core.encode, value) then
            return settings.encode_use_tostring and tostring(value)
                or settings.encode_invalid_as_nil and kernel.NULL or value
        end
        return value
    elseif depth >= settings.encode_max_depth then
        return settings.encode_deep_as_nil and kernel.NULL or error('Too high nest level', 0)
    end
    local copy, metatable = {}, settings.encode_load_metatables and debug.getmetatable(value)
    for key, member in pairs(value) do
        copy[key] = adapt(member, settings, depth + 1)
    end
    local hint = metatable and rawget(metatable, '__serialize')
    return setmetatable(copy, raw_type(hint) == 'string' and {__serialize = hint} or nil)
end

local function prepared(value, settings)
    local plain = settings.encode_max_depth >= DEFAULTS.encode_max_depth
        and settings.encode_load_metatables and settings.encode_error_as_ext
        and not (settings.encode_deep_as_nil or settings.encode_use_tostring
            or settings.encode_invalid_as_nil)
    if plain then
        return value
    end
    return adapt(value, settings, 0)
end

-- `furnish(module, settings)` adds the functions. `settings` stays the same table.
function realm.new_serializer(furnish)
    local settings = kernel.copy(DEFAULTS)
    local module = {
        NULL = kernel.NULL,
        null = kernel.NULL,
        array_mt = {__serialize = 'seq'},
        map_mt = {__serialize = 'map'},
        new = function() return realm.new_serializer(furnish) end,
        cfg = setmetatable({}, {
            __index = settings,
            __serialize = function() return kernel.copy(settings) end,
            __call = function(_, options)
                for name, value in pairs(with(settings, options)) do
                    settings[name] = value
                end
            end,
        }),
    }
    furnish(module, settings)
    return module
end

realm.modules.json = realm.new_serializer(function(json, own)
    function json.encode(value, options)
        local settings = with(own, options)
        return core.encode_json(prepared(value, settings), settings.encode_max_depth,
            settings.encode_number_precision, settings.encode_invalid_numbers,
            settings.encode_escape_forward_slash)
    end

    function json.decode(text, options)
        local settings = with(own, options)
        return core.decode_json(text, settings.decode_max_depth, 0, settings.decode_invalid_numbers)
    end
end)

---- msgpack ----

local object_methods, objects = {}, nil
local new_object
new_object, objects = kernel.class{
    __type = 'cdata',
    __serialize = function(self) return objects[self] end,
    __tostring = function() return 'msgpack.object' end,
    __index = function(self, key) return object_methods[key] or object_methods.get(self, key) end,
}

function object_methods.decode(self)
    return kernel.normalize(objects[self])
end

function object_methods.get(self, key)
    return object_methods.decode(self)[key]
end

-- Only the operator has pointers.
local function bytes_at(pointer, size)
    if not realm.trusted or raw_type(pointer) ~= 'cdata' then
        error('msgpack: a string is expected', 3)
    end
    return require('ffi').string(pointer, size)
end

local function header_reader(small, wide, name)
    return function(pointer, size)
        local bytes = bytes_at(pointer, math.min(tonumber(size), 5))
        local first = bytes:byte() or 0
        local width = first == wide and 2 or first == wide + 1 and 4 or 0
        if (width == 0 and bit.band(first, 0xf0) ~= small) or width >= #bytes then
            error(('msgpack.decode_%s_header: unexpected msgpack type'):format(name), 2)
        end
        return width == 0 and first - small or tonumber(kernel.hex(bytes:sub(2, width + 1)), 16),
            pointer + 1 + width
    end
end

realm.modules.msgpack = realm.new_serializer(function(msgpack, settings)
    -- encode(value [, ibuf])
    function msgpack.encode(value, buffer)
        local bytes = core.encode(prepared(value, settings))
        if buffer == nil or not realm.trusted then
            return bytes
        end
        require('ffi').copy(buffer:alloc(#bytes), bytes, #bytes)
        return #bytes
    end

    -- decode(string [, position]), or decode(pointer, size)
    function msgpack.decode(source, position)
        if raw_type(source) == 'string' then
            return core.decode(source, position)
        end
        local value, after = core.decode(bytes_at(source, position
            or kernel.refuse('decoding at a pointer without a size')))
        return value, source + after - 1
    end

    function msgpack.object(value)
        return new_object(core.raw(core.encode(value)))
    end

    function msgpack.object_from_raw(source, size)
        return new_object(core.raw(raw_type(source) == 'string' and source
            or bytes_at(source, size)))
    end

    function msgpack.is_object(value)
        return objects[value] ~= nil
    end

    msgpack.decode_unchecked = msgpack.decode
    msgpack.decode_array_header = header_reader(0x90, 0xdc, 'array')
    msgpack.decode_map_header = header_reader(0x80, 0xde, 'map')
end)
