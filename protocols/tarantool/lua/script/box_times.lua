-- Datetimes and intervals, which both realms share. The state of each is its MessagePack.
local core, kernel = ...
local times = {}

local DAY = 86400
local UNITS = {'year', 'month', 'week', 'day', 'hour', 'min', 'sec', 'nsec'}
local ADJUSTMENTS = {[0] = 'excess', 'none', 'last', excess = 0, none = 1, last = 2}
local ADJUST_FIELD = 8

local new_datetime, datetimes, new_interval, intervals

local function wrap(packed)
    return (select(2, core.payload(core.raw(packed))) == kernel.DATETIME and new_datetime
        or new_interval)(packed)
end

local function check_integer(value, name, least, most, also)
    if type(value) ~= 'number' and not kernel.is_integer64(value) then
        error(('%s: expected number, but received %s'):format(name, type(value)), 0)
    end
    value = tonumber(value)
    if value % 1 ~= 0 then
        error(('%s: integer value expected, but received %s'):format(name, value), 0)
    elseif (value < least or value > most) and value ~= also then
        error(('value %d of %s is out of allowed range [%d, %d]'):format(value, name, least, most),
            0)
    end
    return value
end

local function nanoseconds_of(given, least, most)
    local found
    for name, scale in pairs{nsec = 1, usec = 1e3, msec = 1e6} do
        if given[name] ~= nil and found then
            error('only one of nsec, usec or msecs may be defined simultaneously', 0)
        elseif given[name] ~= nil then
            found = scale * check_integer(given[name], name, least / scale, most / scale)
        end
    end
    return found
end

---- Intervals ----

local function pack_interval(given)
    if type(given) ~= 'table' then
        error('interval.new(): expected table, but received ' .. type(given), 0)
    end
    local values = {nsec = nanoseconds_of(given, 1 - 2 ^ 31, 2 ^ 31 - 1)}
    local bytes, count = '', 0
    local function add(field, value)
        if value ~= 0 then
            bytes, count = bytes .. string.char(field) .. core.encode(value), count + 1
        end
    end
    for at, name in ipairs(UNITS) do
        add(at - 1, values[name] or check_integer(given[name] or 0, name, -2 ^ 53, 2 ^ 53))
    end
    add(ADJUST_FIELD, type(given.adjust or '') == 'string' and ADJUSTMENTS[given.adjust or 'none']
        or error(('unknown adjust value %s'):format(given.adjust), 0))
    local packed = kernel.pack_bytes(string.char(count) .. bytes, kernel.INTERVAL)
    return core.add_times(packed, '+', kernel.pack_bytes('\0', kernel.INTERVAL))
        or error('the interval is out of allowed range', 0)
end

local function interval_table(self)
    local bytes, at = core.payload(core.raw(intervals[self])), 1
    local values = {adjust = ADJUSTMENTS[0]}
    for _, name in ipairs(UNITS) do
        values[name] = 0
    end
    at = select(2, core.decode(bytes, at))
    while at <= #bytes do
        local field, value
        field, at = core.decode(bytes, at)
        value, at = core.decode(bytes, at)
        values[UNITS[field + 1] or 'adjust'] =
            field == ADJUST_FIELD and ADJUSTMENTS[value] or tonumber(value)
    end
    return values
end

local function compare_intervals(left, right)
    left, right = interval_table(left), interval_table(right)
    for _, name in ipairs(UNITS) do
        if left[name] ~= right[name] then
            return left[name] - right[name]
        end
    end
    return 0
end

local function operand(value)
    return datetimes[value] or intervals[value] or pack_interval(value)
end

local function combine(left, symbol, right)
    if symbol == '+' and datetimes[right] and not datetimes[left] then
        left, right = right, left
    end
    return core.add_times(operand(left), symbol, operand(right))
        or error(('operator %s: the operands do not fit, or the result is out of range'):format(
            symbol), 0)
end

local function class(index, compare)
    local make, states
    make, states = kernel.class{
        __type = 'cdata',
        __index = index,
        __tostring = function(self) return core.show(self) end,
        __serialize = function(self) return core.raw(states[self]) end,
        __eq = function(left, right) return compare(left, right) == 0 end,
        __lt = function(left, right) return compare(left, right) < 0 end,
        __add = function(left, right) return wrap(combine(left, '+', right)) end,
        __sub = function(left, right) return wrap(combine(left, '-', right)) end,
    }
    return make, states
end

new_interval, intervals = class(function(self, name)
    local values = interval_table(self)
    values.usec, values.msec = math.modf(values.nsec / 1e3), (math.modf(values.nsec / 1e6))
    return name == 'totable' and interval_table or values[name]
end, compare_intervals)

function times.new_interval(given)
    return new_interval(pack_interval(given or {}))
end

---- Datetimes ----

local function days_since_1970(year, month, day)
    year = year + math.floor((month - 3) / 12)
    return 365 * year + math.floor(year / 4) - math.floor(year / 100) + math.floor(year / 400)
        + math.floor((153 * ((month - 3) % 12) + 2) / 5) + day - 719469
end

local function datetime_table(self)
    local seconds, nanoseconds, offset, zone = core.unpack_datetime(datetimes[self])
    local values = os.date('!*t', seconds + 60 * offset)
    values.tz, values.isdst = core.describe_zone(zone, seconds)
    values.nsec, values.tzoffset, values.timestamp =
        nanoseconds, offset, seconds + nanoseconds / 1e9
    return values
end

local function offset_of(given)
    if type(given) == 'string' then
        local sign, hours, minutes = given:match('^([+-])(%d%d?):?(%d?%d?)$')
        given = given == 'Z' and 0 or sign and (sign .. 1) * (60 * hours + (tonumber(minutes) or 0))
            or error(('invalid time-zone format %s'):format(given), 0)
    end
    return check_integer(given, 'tzoffset', -720, 840)
end

local function zone_of(name)
    local zone = core.zone_named(name)
    return (zone > 0 or name == '') and zone
        or error(("could not parse '%s' - %s timezone"):format(name,
            zone < 0 and 'ambiguous' or 'unknown'), 0)
end

local START = {year = 1970, month = 1, day = 1, hour = 0, min = 0, sec = 0, nsec = 0, tzoffset = 0}
local RANGES = {
    year = {-5879610, 5879611}, month = {1, 12}, day = {1, 31, -1}, hour = {0, 23}, min = {0, 59},
    sec = {0, 60},
}

local function wall_seconds(given, base)
    local at = {}
    for name, range in pairs(RANGES) do
        at[name] = check_integer(given[name] or base[name], name, unpack(range))
    end
    local first = days_since_1970(at.year, at.month, 1)
    local length = days_since_1970(at.year, at.month + 1, 1) - first
    if at.day > length then
        error(('invalid number of days %d in month %d for %d'):format(at.day, at.month, at.year), 0)
    end
    return (first + (at.day < 0 and length or at.day) - 1) * DAY + at.hour * 3600 + at.min * 60
        + at.sec
end

-- What `given` leaves out comes from `base`. As in Tarantool 3.3, a timestamp is on the zone's
-- clocks.
local function pack_datetime(given, base)
    if type(given) ~= 'table' then
        error('datetime.new(): expected table, but received ' .. type(given), 0)
    end
    local nanoseconds, seconds = nanoseconds_of(given, 0, 1e9 - 1), tonumber(given.timestamp)
    if seconds then
        for name in pairs(RANGES) do
            if given[name] ~= nil then
                error(('timestamp is not allowed if %s provided'):format(name), 0)
            end
        end
        if seconds % 1 ~= 0 and nanoseconds then
            error('only integer values allowed in timestamp if nsec, usec, or msecs provided', 0)
        end
        nanoseconds = nanoseconds or math.floor(seconds % 1 * 1e9)
    end
    local packed = core.pack_datetime(seconds and math.floor(seconds) or wall_seconds(given, base),
        nanoseconds or base.nsec, offset_of(given.tzoffset or base.tzoffset),
        zone_of(given.tz or not given.tzoffset and base.tz or ''))
    return core.unpack_datetime(packed) and packed or error('the date is out of allowed range', 0)
end

local methods = {totable = datetime_table}

function methods.set(self, given)
    datetimes[self] = pack_datetime(given or {}, datetime_table(self))
    return self
end

for name, symbol in pairs{add = '+', sub = '-'} do
    methods[name] = function(self, interval)
        datetimes[self] = combine(self, symbol,
            datetimes[interval] and error('an interval is expected', 2) or interval)
        return self
    end
end

function methods.format(self, format)
    if format == nil then
        return tostring(self)
    end
    local values = datetime_table(self)
    local seconds, offset = core.unpack_datetime(datetimes[self]), values.tzoffset
    local own = {
        z = ('%s%02d%02d'):format(offset < 0 and '-' or '+', math.abs(offset) / 60,
            math.abs(offset) % 60),
        Z = values.tz, s = ('%d'):format(seconds), ['%'] = '%%',
    }
    return os.date('!' .. format:gsub('%%(%d?)(.)', function(width, letter)
        if letter ~= 'f' then
            return own[letter]
        end
        return ('%09d'):format(values.nsec):sub(1, tonumber(width)
            or values.nsec % 1e6 == 0 and 3 or values.nsec % 1e3 == 0 and 6 or 9)
    end), seconds + 60 * offset)
end

new_datetime, datetimes = class(function(self, name)
    if methods[name] then
        return methods[name]
    end
    local seconds, nanoseconds, _, zone = core.unpack_datetime(datetimes[self])
    return ({
        epoch = seconds, tzindex = zone, usec = math.floor(nanoseconds / 1e3),
        msec = math.floor(nanoseconds / 1e6),
    })[name] or datetime_table(self)[name]
end, function(left, right)
    local left_s, left_ns = core.unpack_datetime(datetimes[left])
    local right_s, right_ns = core.unpack_datetime(datetimes[right])
    return left_s ~= right_s and left_s - right_s or left_ns - right_ns
end)

function times.new_datetime(given)
    return new_datetime(pack_datetime(given or {}, START))
end

function times.is_datetime(value) return datetimes[value] ~= nil end
function times.is_interval(value) return intervals[value] ~= nil end

kernel.extensions[kernel.DATETIME], kernel.extensions[kernel.INTERVAL] = new_datetime, new_interval
kernel.times = times
