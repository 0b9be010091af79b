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

-- A hash that is called, or that gathers its input with new() and update().
local function incremental(compute, default_seed)
    local function new(options)
        local pieces, seed = {}, type(options) == 'table' and options.seed or tonumber(options)
        return {
            update = function(_, bytes) pieces[#pieces + 1] = bytes end,
            result = function() return compute(table.concat(pieces), seed or default_seed) end,
            clear = function(_, new_seed) pieces, seed = {}, new_seed or seed end,
            copy = function()
                local copy = new(seed)
                copy:update(table.concat(pieces))
                return copy
            end,
        }
    end
    return setmetatable({new = new, default_seed = default_seed}, {
        __call = function(_, bytes, seed) return compute(bytes, tonumber(seed) or default_seed) end,
    })
end

digest.crc32 = incremental(function(bytes, seed) return core.crc32c(seed, bytes) end, 0xffffffff)
digest.murmur = incremental(core.murmur, 13)
digest.xxhash32 = incremental(core.xxhash, 0)
digest.xxhash64 = incremental(function(bytes, seed)
    return core.xxhash(bytes, seed, true) + 0ULL
end, 0)

function digest.crc32_update(crc, bytes)
    return core.crc32c(tonumber(crc), bytes)
end

-- Jump consistent hashing, as Guava has it.
function digest.guava(state, buckets)
    local candidate = 0
    state = 0ULL + state
    while true do
        state = state * 2862933555777941757ULL + 1
        local next_one = math.floor((candidate + 1) / ((tonumber(state / 2 ^ 33) + 1) / 2 ^ 31))
        if next_one >= buckets then
            return candidate
        end
        candidate = next_one
    end
end

function digest.pbkdf2(password, salt, iterations, size)
    return core.pbkdf2(password, salt, iterations or 100000, size or 128)
end

function digest.pbkdf2_hex(...)
    return kernel.hex(digest.pbkdf2(...))
end

digest.aes256cbc = {
    encrypt = function(bytes, key, iv) return core.aes256cbc(bytes, key, iv, true) end,
    decrypt = function(bytes, key, iv) return core.aes256cbc(bytes, key, iv, false) end,
}

realm.modules.digest = kernel.lacking(digest, 'digest.', 'md4 md4_hex')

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
