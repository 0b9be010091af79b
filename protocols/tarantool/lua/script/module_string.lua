-- What Tarantool adds to Lua's string and table libraries, and tonumber64.
local _, kernel, realm = ...
local strings, tables = realm.globals.string, realm.globals.table

function strings.split(text, separator, most)
    local pieces, at = {}, 1
    if separator == nil then
        at = text:find('%S') or #text + 1
    elseif separator == '' then
        error('string.split: the separator is empty', 2)
    end
    while #pieces < (most or math.huge) do
        local first, last = text:find(separator or '%s+', at, separator ~= nil)
        if not first then
            break
        end
        pieces[#pieces + 1], at = text:sub(at, first - 1), last + 1
    end
    if separator ~= nil or at <= #text then
        pieces[#pieces + 1] = text:sub(at)
    end
    return pieces
end

local function is_among(text, at, characters)
    return (characters or ' \t\n\v\f\r'):find(text:sub(at, at), 1, true)
end

local function strip_left(text, characters)
    local first = 1
    while first <= #text and is_among(text, first, characters) do
        first = first + 1
    end
    return text:sub(first)
end

local function strip_right(text, characters)
    local last = #text
    while last >= 1 and is_among(text, last, characters) do
        last = last - 1
    end
    return text:sub(1, last)
end

strings.lstrip, strings.rstrip = strip_left, strip_right

function strings.strip(text, characters)
    return strip_left(strip_right(text, characters), characters)
end

function strings.startswith(text, head, first, last)
    return text:sub(first or 1, last or -1):sub(1, #head) == head
end

function strings.endswith(text, tail, first, last)
    return tail == '' or text:sub(first or 1, last or -1):sub(-#tail) == tail
end

function strings.ljust(text, width, padding)
    return text .. (padding or ' '):rep(width - #text)
end

function strings.rjust(text, width, padding)
    return (padding or ' '):rep(width - #text) .. text
end

function strings.center(text, width, padding)
    local left = (padding or ' '):rep(math.floor((width - #text) / 2))
    return left .. text .. (padding or ' '):rep(width - #text - #left)
end

function kernel.hex(bytes)
    return (string.gsub(bytes, '.', function(character)
        return ('%02x'):format(character:byte())
    end))
end

function kernel.from_hex(text)
    if #text % 2 ~= 0 or text:find('%X') then
        error('string.fromhex: the text is not pairs of hex digits', 2)
    end
    return (string.gsub(text, '..', function(digits)
        return string.char(tonumber(digits, 16))
    end))
end

strings.hex, strings.fromhex = kernel.hex, kernel.from_hex

local function deep_copy(value, copies)
    if type(value) ~= 'table' then
        return value
    elseif copies[value] == nil then
        local copy = {}
        copies[value] = copy
        for key, member in pairs(value) do
            copy[deep_copy(key, copies)] = deep_copy(member, copies)
        end
        setmetatable(copy, getmetatable(value) or nil)
    end
    return copies[value]
end

function tables.deepcopy(value)
    return deep_copy(value, {})
end

function tables.copy(value)
    if type(value) ~= 'table' then
        return value
    end
    return setmetatable(kernel.copy(value), getmetatable(value) or nil)
end

tables.new, tables.clear = require('table.new'), require('table.clear')

local function equal(left, right)
    if type(left) ~= 'table' or type(right) ~= 'table' then
        return type(left) == type(right) and left == right
    end
    for key, value in pairs(left) do
        if not equal(value, right[key]) then
            return false
        end
    end
    for key in pairs(right) do
        if rawequal(left[key], nil) then
            return false
        end
    end
    return true
end
tables.equals = equal

local function to_integer(value, base)
    if type(value) == 'number' or kernel.is_integer64(value) then
        return value
    end
    local sign, digits = tostring(value):lower():match('^%s*(-?)(%w+)%s*$')
    digits = (digits or ''):gsub('u?ll$', '')
    local marked = ({['0x'] = 16, ['0b'] = 2})[digits:sub(1, 2)]
    if marked and (base or marked) == marked then
        base, digits = marked, digits:sub(3)
    end
    base = base or 10
    local number = 0ULL
    for i = 1, math.max(#digits, 1) do
        local digit = tonumber(digits:sub(i, i), 36)
        if not digit or digit >= base or number > (0xffffffffffffffffULL - digit) / base then
            return nil
        end
        number = number * base + digit
    end
    if number < 1e14 then
        return tonumber(number) * (sign == '-' and -1 or 1)
    elseif sign == '-' then
        return number <= 0x8000000000000000ULL and require('ffi').cast('int64_t', -number) or nil
    end
    return number
end
realm.globals.tonumber64, kernel.to_integer = to_integer, to_integer
