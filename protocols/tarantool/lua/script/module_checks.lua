-- The module checks, which tests the arguments of the function that calls it.
local core, kernel, realm = ...
local ffi = require('ffi')

local function is_whole(value, least, cdata_type, crosses)
    if type(value) == 'number' then
        return value % 1 == 0 and value >= least and value < 2 ^ 53
    end
    return kernel.is_integer64(value) and (ffi.istype(cdata_type, value) or crosses(value))
end

local checkers = {
    uint64 = function(value)
        return is_whole(value, 0, 'uint64_t', function(n) return n >= 0 end)
    end,
    int64 = function(value)
        return is_whole(value, 1 - 2 ^ 53, 'int64_t', function(n) return n < 2 ^ 63 end)
    end,
    uuid = realm.modules.uuid.is_uuid,
    uuid_str = function(value)
        return type(value) == 'string' and realm.modules.uuid.fromstr(value) ~= nil
    end,
    uuid_bin = function(value) return type(value) == 'string' and #value == 16 end,
    decimal = kernel.is_decimal,
    datetime = kernel.times.is_datetime,
    interval = kernel.times.is_interval,
    error = function(value) return kernel.errors[value] ~= nil end,
    tuple = function(value) return core.tuple_names(value) ~= nil end,
}
realm.globals.checkers = checkers

local function fits(value, qualifier)
    if qualifier == '?' or (value == nil and qualifier:sub(1, 1) == '?') then
        return true
    end
    local metatable = type(value) == 'table' and getmetatable(value)
    for name in qualifier:gmatch('[^|?]+') do
        if type(value) == name or (metatable and metatable.__type == name)
            or (checkers[name] and checkers[name](value)) then
            return true
        end
    end
    return false
end

-- Returns the argument's name, as in 'options.limit', and what is wrong with it; or nothing.
local function find_fault(value, expected, name)
    if type(expected) == 'string' then
        if not fits(value, expected) then
            return name, ('%s expected, got %s'):format(expected, type(value))
        end
        return nil
    elseif type(expected) ~= 'table' then
        error(('checks: type %q is not supported'):format(type(expected)), 0)
    elseif not fits(value, '?table') then
        return find_fault(value, '?table', name)
    end
    value = value ~= nil and value or {}
    for key, inner in pairs(expected) do
        local where, fault = find_fault(value[key], inner, ('%s.%s'):format(name, key))
        if where then
            return where, fault
        end
    end
    for key in pairs(value) do
        if expected[key] == nil then
            return ('%s.%s'):format(name, key)
        end
    end
end

-- checks([level,] qualifier, ...)
local function checks(...)
    local has_level = type((...)) == 'number'
    local level, qualifiers = (has_level and (...) or 1) + 1, {select(has_level and 2 or 1, ...)}
    for at, expected in ipairs(qualifiers) do
        local name, value = debug.getlocal(level, at)
        local where, fault = find_fault(value, expected,
            type(expected) == 'table' and name or '#' .. at)
        if where then
            local func = debug.getinfo(level, 'n').name
            error(fault and ('bad argument %s to %s (%s)'):format(where, func, fault)
                or ('unexpected argument %s to %s'):format(where, func), level + 1)
        end
    end
end

realm.globals.checks = checks
realm.modules.checks = setmetatable({checks = checks}, {
    __call = function(_, ...) return checks(...) end,
})
