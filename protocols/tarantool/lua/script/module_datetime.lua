-- The module datetime, and its reading of text. box_times.lua has the objects.
local core, kernel, realm = ...
local times = kernel.times

local MONTHS = {'jan', 'feb', 'mar', 'apr', 'may', 'jun', 'jul', 'aug', 'sep', 'oct', 'nov', 'dec'}

-- Each reader takes the text, a position and the fields so far, and returns the next position.

local function number(name, pattern, convert)
    return function(text, at, fields)
        local digits, after = text:match('^ ?(' .. pattern .. ')()', at)
        fields[name] = digits and (convert or tonumber)(digits)
        return after
    end
end

local function nanoseconds(digits)
    return tonumber((digits .. '000000000'):sub(1, 9))
end

local function month_name(text, at, fields)
    local word, after = text:match('^(%a+)()', at)
    for month, name in ipairs(MONTHS) do
        if word and word:sub(1, 3):lower() == name then
            fields.month = month
            return after
        end
    end
end

local function zone(text, at, fields)
    local offset, after = text:match('^ ?([+-]%d%d?:?%d?%d?)()', at)
    if offset then
        fields.tzoffset = offset
        return after
    end
    fields.tz, after = text:match('^ ?(%a[%w/_+-]*)()', at)
    return after
end

local function word(text, at)
    return text:match('^%a+()', at)
end

local TWO = '%d%d?'
local READERS = {
    Y = number('year', '%-?%d%d?%d?%d?'), m = number('month', TWO), d = number('day', TWO),
    e = number('day', TWO), H = number('hour', TWO), I = number('hour', TWO),
    M = number('min', TWO), S = number('sec', TWO), j = number('yday', '%d%d?%d?'),
    f = number('nsec', '%d+', nanoseconds), s = number('timestamp', '%-?%d+'),
    p = number('half', '[AaPp][Mm]', string.lower), b = month_name, B = month_name, h = month_name,
    y = number('year', TWO, function(year)
        return year + (tonumber(year) < 69 and 2000 or 1900)
    end),
    z = zone, Z = zone, a = word, A = word,
}
local SHORTHANDS = {
    F = '%Y-%m-%d', T = '%H:%M:%S', X = '%H:%M:%S', R = '%H:%M', D = '%m/%d/%y', x = '%m/%d/%y',
    c = '%a %b %e %H:%M:%S %Y',
}

-- Adds to `fields` only if all of `format` matches.
local function scan(text, at, format, fields)
    local found = {}
    for mark, letter in format:gsub('%%%d?(.)', function(letter)
        return SHORTHANDS[letter] or '%' .. letter
    end):gmatch('(%%?)(.)') do
        if mark == '' or letter == '%' then
            at = letter == ' ' and text:match('^%s*()', at) or text:sub(at, at) == letter and at + 1
        else
            at = (READERS[letter] or kernel.refuse("datetime.parse's %" .. letter))(text, at, found)
        end
        if not at then
            return nil
        end
    end
    for name, value in pairs(found) do
        fields[name] = value
    end
    return at
end

local function scan_any(text, at, formats, fields)
    for format in formats:gmatch('%S+') do
        local after = scan(text, at, format, fields)
        if after then
            return after
        end
    end
end

local function scan_date(text, fields)
    return text:find('^%-?%d%d%d%d%-?%d%d%d%f[%D]') and scan_any(text, 1, '%Y-%j %Y%j', fields)
        or scan_any(text, 1, '%Y-%m-%d %Y%m%d', fields)
end

local function scan_iso(text, fields)
    local at = scan_date(text, fields)
    local after = at and text:find('^[Tt ]', at)
        and scan_any(text, at + 1, '%T.%f %T,%f %T %R %H%M%S.%f %H%M%S %H%M %H', fields)
    return after and (zone(text, after, fields) or after) or at
end

local function finish(text, fields, after)
    if not after then
        error(("could not parse '%s'"):format(text), 3)
    elseif fields.half then
        fields.hour = (fields.hour or 0) % 12 + (fields.half == 'pm' and 12 or 0)
    end
    local result = times.new_datetime(fields)
    return fields.yday and result:add{day = fields.yday - 1} or result, after - 1
end

local datetime = {
    new = times.new_datetime,
    is_datetime = times.is_datetime,
    interval = {new = times.new_interval, is_interval = times.is_interval},
    TZ = setmetatable({}, {
        __index = function(_, key)
            local found = type(key) == 'number' and core.describe_zone(key) or core.zone_named(key)
            return found ~= '' and found ~= 0 and found ~= -1 and found or nil
        end,
    }),
}

function datetime.parse(text, options)
    options = options or {}
    local fields, format = {}, options.format or 'iso8601'
    local after
    if format == 'iso8601' or format == 'rfc3339' then
        after = scan_iso(text, fields)
    else
        after = scan(text, 1, format, fields)
    end
    if not (fields.tz or fields.tzoffset) then
        fields.tz, fields.tzoffset = options.tz, options.tzoffset
    end
    return finish(text, fields, after)
end

function datetime.parse_date(text)
    local fields = {}
    return finish(text, fields, scan_date(text, fields))
end

function datetime.now()
    local seconds, nanoseconds_past = core.clock('realtime')
    local offset = times.new_datetime{tzoffset = os.date('%z', seconds)}.tzoffset
    return times.new_datetime{
        timestamp = seconds + 60 * offset, nsec = nanoseconds_past, tzoffset = offset,
    }
end

realm.modules.datetime = datetime
