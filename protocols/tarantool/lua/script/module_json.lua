local core, kernel, realm = ...

local ESCAPES = {
    ['"'] = '\\"', ['\\'] = '\\\\', ['\b'] = '\\b', ['\f'] = '\\f', ['\n'] = '\\n', ['\r'] = '\\r',
    ['\t'] = '\\t',
}

local function quote(text)
    return '"' .. string.gsub(text, '[%z\1-\31"\\\127]', function(character)
        return ESCAPES[character] or ('\\u%04x'):format(character:byte())
    end) .. '"'
end

local function number_text(number)
    if kernel.is_integer64(number) then
        return (tostring(number):gsub('U?LL', ''))
    end
    return (number % 1 == 0 and math.abs(number) < 2 ^ 63 and '%d' or '%.14g'):format(number)
end

-- `value` has been through MessagePack, so a table is an array exactly if it has no metatable and
-- only the keys from 1 to its length.
local function write(value, out)
    local kind = type(value)
    if value == nil then
        out[#out + 1] = 'null'
    elseif kind == 'boolean' then
        out[#out + 1] = tostring(value)
    elseif kind == 'number' or kernel.is_integer64(value) then
        out[#out + 1] = number_text(value)
    elseif kind ~= 'table' then
        out[#out + 1] = quote(tostring(value))
    else
        local is_map = getmetatable(value) ~= nil
        for key in pairs(value) do
            is_map = is_map or type(key) ~= 'number'
        end
        out[#out + 1] = is_map and '{' or '['
        local separator = ''
        for key, member in (is_map and pairs or ipairs)(value) do
            if not is_map then
                out[#out + 1] = separator
            elseif type(key) == 'string' then
                out[#out + 1] = separator .. quote(key) .. ':'
            elseif type(key) == 'number' or kernel.is_integer64(key) then
                out[#out + 1] = separator .. quote(number_text(key)) .. ':'
            else
                error('table key must be a number or string', 0)
            end
            write(member, out)
            separator = ','
        end
        out[#out + 1] = is_map and '}' or ']'
    end
end

local function refuse_options(options)
    if options ~= nil and next(options) ~= nil then
        kernel.refuse("json's option " .. tostring((next(options))))
    end
end

function realm.encode_json(value, options)
    refuse_options(options)
    local out = {}
    write(kernel.normalize(value), out)
    return table.concat(out)
end

realm.modules.json = kernel.lacking({
    NULL = kernel.NULL,
    null = kernel.NULL,
    encode = realm.encode_json,
    decode = function(text, options)
        refuse_options(options)
        return core.decode_json(text)
    end,
    array_mt = {__serialize = 'seq'},
    map_mt = {__serialize = 'map'},
}, 'json.', 'cfg new')
