-- The values that plain Lua lacks, as both realms see them: 64-bit integers, binaries, uuids and
-- decimals. box_times.lua adds datetimes and intervals.
local core, kernel = ...
local ffi = require('ffi')
local raw_type = kernel.raw_type

kernel.DECIMAL, kernel.UUID, kernel.ERROR, kernel.DATETIME, kernel.INTERVAL = 1, 2, 3, 4, 6

local int64, uint64 = ffi.typeof('int64_t'), ffi.typeof('uint64_t')

function kernel.is_integer64(value)
    return raw_type(value) == 'cdata' and (ffi.istype(int64, value) or ffi.istype(uint64, value))
end

local function new_integer(high, low, negative)
    local bits = uint64(high) * 2 ^ 32 + low
    return negative and int64(bits) or bits
end

-- The MessagePack of an extension, or with no `type` of a binary.
function kernel.pack_bytes(bytes, type)
    local size = #bytes
    local wide = string.char(bit.rshift(size, 24), bit.band(bit.rshift(size, 16), 255),
        bit.band(bit.rshift(size, 8), 255), bit.band(size, 255))
    local width = size < 2 ^ 8 and 0 or size < 2 ^ 16 and 1 or 2
    local fixed = type and ({[1] = 0xd4, [2] = 0xd5, [4] = 0xd6, [8] = 0xd7, [16] = 0xd8})[size]
    return (fixed and string.char(fixed)
        or string.char((type and 0xc7 or 0xc4) + width) .. wide:sub(-2 ^ width))
        .. (type and string.char(type) or '') .. bytes
end

---- Binaries and uuids ----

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

for name, method in pairs{
    __metatable = false,
    __type = 'cdata',
    __index = function(self, name)
        return select(2, core.payload(self)) == kernel.UUID and uuid_methods[name] or nil
    end,
    __tostring = function(self)
        local bytes, extension = core.payload(self)
        return extension and core.show(self) or bytes
    end,
    __len = function(self) return #core.payload(self) end,
    __eq = function(left, right)
        local left_bytes, left_type = core.payload(left)
        local right_bytes, right_type = core.payload(right)
        return left_type == right_type and left_bytes == right_bytes
    end,
    __lt = function(left, right) return core.payload(left) < core.payload(right) end,
} do
    core.extension_metatable[name] = method
end

---- Decimals ----

-- Only cdata can be compared with a number. Its MessagePack lies in fields that have no names.
local DECIMAL_BYTES = 32
local decimal = ffi.typeof('struct { int :32, :32, :32, :32, :32, :32, :32, :32; }')
assert(ffi.sizeof(decimal) == DECIMAL_BYTES)

function kernel.is_decimal(value)
    return raw_type(value) == 'cdata' and ffi.istype(decimal, value)
end

function kernel.new_decimal(packed)
    local object = decimal()
    ffi.copy(object, packed or error('decimal operation failed', 3), #packed)
    return object
end

local function try_decimal(value)
    if kernel.is_decimal(value) then
        return ffi.string(value, DECIMAL_BYTES)
    elseif kernel.is_integer64(value) then
        return core.decimal('copy', core.encode(value))
    elseif raw_type(value) == 'number' or raw_type(value) == 'string' then
        return core.parse_decimal(raw_type(value) == 'number' and ('%.15g'):format(value) or value)
    end
end

-- The MessagePack of a decimal that equals `value`.
function kernel.to_decimal(value)
    return try_decimal(value) or error(
        (raw_type(value) == 'number' or raw_type(value) == 'string')
            and ("incorrect value to convert to decimal: '%s'"):format(value)
            or 'expected decimal, number or string as argument', 3)
end

local function compare(left, right)
    return core.compare_decimals(kernel.to_decimal(left), kernel.to_decimal(right))
end

local decimal_metamethods = {
    __tostring = function(self) return core.show(self) end,
    __unm = function(self) return 0 - self end,
    __lt = function(left, right) return compare(left, right) < 0 end,
    __le = function(left, right) return compare(left, right) <= 0 end,
    __eq = function(left, right)
        return try_decimal(left) ~= nil and try_decimal(right) ~= nil and compare(left, right) == 0
    end,
}
for name in pairs(kernel.set_of('add sub mul div mod pow')) do
    decimal_metamethods['__' .. name] = function(left, right)
        return (kernel.new_decimal(
            core.decimal(name, kernel.to_decimal(left), kernel.to_decimal(right))))
    end
end
ffi.metatype(decimal, decimal_metamethods)

---- To and from MessagePack ----

-- By the extension's type: from its MessagePack to an object.
kernel.extensions = {
    [kernel.DECIMAL] = function(packed) return kernel.new_decimal(core.decimal('copy', packed)) end,
    [kernel.ERROR] = function(packed)
        local raw = core.raw(packed)
        local decoded, stack = pcall(core.decode, (core.payload(raw)))
        return decoded and kernel.unpack_error(stack) or raw
    end,
}

-- What the object's __serialize makes of it, and whether it has one that is a function.
function kernel.serialized(value)
    local metatable = raw_type(value) ~= 'cdata' and debug.getmetatable(value)
    local method = metatable and rawget(metatable, '__serialize')
    if raw_type(method) == 'function' then
        return (method(value)), true
    end
    return value, false
end

local function serialize(value, errors_as_text)
    if kernel.is_integer64(value) then
        local bits = uint64(value)
        return tonumber(bits / 2 ^ 32), tonumber(bits % 2 ^ 32), value < 0
    elseif kernel.is_decimal(value) then
        return core.raw(try_decimal(value))
    elseif raw_type(value) == 'cdata' and value == nil then
        return nil
    elseif kernel.errors[value] and not errors_as_text then
        return core.raw(kernel.pack_bytes(kernel.pack_error(value), kernel.ERROR))
    elseif raw_type(value) == 'cdata' and ffi.istype('double', value) then
        local bytes = ffi.string(ffi.new('double[1]', value), 8)
        return core.raw('\xcb' .. (ffi.abi('le') and bytes:reverse() or bytes))
    elseif raw_type(value) == 'cdata' and tonumber(value) then
        return tonumber(value)
    end
    local result, has_method = kernel.serialized(value)
    if not has_method then
        error(("unsupported Lua type '%s'"):format(raw_type(value)), 0)
    end
    return result
end

core.export{
    new_integer = new_integer,
    new_extension = function(type, packed) return kernel.extensions[type](packed) end,
    serialize = serialize,
}
