-- The modules digest and uuid.
local core, kernel, realm = ...

local digest = {urandom = function(size) return core.random(size) end}

for name in pairs(kernel.set_of('md5 sha1 sha224 sha256 sha384 sha512')) do
    digest[name] = function(bytes) return core.hash(name, bytes) end
    digest[name .. '_hex'] = function(bytes) return kernel.hex(core.hash(name, bytes)) end
end

function digest.base64_encode(bytes, options)
    options = options or {}
    local text = core.to_base64(bytes)
    if options.urlsafe or options.nopad then
        text = string.gsub(text, '=', '')
    end
    if options.urlsafe then
        text = string.gsub(text, '[+/]', {['+'] = '-', ['/'] = '_'})
    elseif not options.nowrap then
        text = string.gsub(string.gsub(text, ('.'):rep(72), '%0\n'), '\n$', '')
    end
    return text
end

function digest.base64_decode(text)
    text = string.gsub(text, '[-_%s=]', function(character)
        return character == '-' and '+' or character == '_' and '/' or ''
    end)
    return core.from_base64(text)
end

realm.modules.digest = kernel.lacking(digest, 'digest.',
    'aes256cbc crc32 crc32_update guava md4 md4_hex murmur pbkdf2 pbkdf2_hex xxhash32 xxhash64')

local function uuid_of(bytes)
    return (core.decode('\xd8' .. string.char(kernel.UUID) .. bytes))
end

local function new_uuid()
    local bytes = core.random(16)
    return uuid_of(bytes:sub(1, 6) .. string.char(0x40 + bytes:byte(7) % 0x10) .. bytes:sub(8, 8)
        .. string.char(0x80 + bytes:byte(9) % 0x40) .. bytes:sub(10))
end

local UUID_TEXT = '^' .. ('%x'):rep(8) .. ('%-%x%x%x%x'):rep(4) .. ('%x'):rep(8) .. '$'

realm.modules.uuid = setmetatable({
    NULL = uuid_of(('\0'):rep(16)),
    new = new_uuid,
    str = function() return new_uuid():str() end,
    bin = function(order) return new_uuid():bin(order) end,
    fromstr = function(text)
        return text:find(UUID_TEXT) and uuid_of(kernel.from_hex((text:gsub('%-', '')))) or nil
    end,
    frombin = function(bytes, order)
        assert(#bytes == 16, 'uuid.frombin: 16 bytes are expected')
        return uuid_of(kernel.order_uuid(bytes, order))
    end,
    is_uuid = function(value) return select(2, core.payload(value)) == kernel.UUID end,
}, {__call = new_uuid})
