-- The module tap, which the test suites of Tarantool's modules print their results with.
local _, kernel, realm = ...
local yaml = realm.modules.yaml.new()
yaml.cfg{encode_use_tostring = true}

local methods = {}

local function say(test, format, ...)
    io.write(('    '):rep(test.level), format:format(...), '\n')
end

function methods.diag(test, format, ...) say(test, '# %s', format:format(...)) end

function methods.plan(test, count)
    test.planned = count
    say(test, '1..%d', count)
end

function methods.ok(test, passed, message, details)
    test.total, test.failed = test.total + 1, test.failed + (passed and 0 or 1)
    say(test, '%s - %s', passed and 'ok' or 'not ok', message or '')
    if not passed then
        details = kernel.copy(details or {})
        details.at = kernel.caller()
        for line in yaml.encode(details):gmatch('[^\n]+') do
            say(test, '  %s', line)
        end
    end
    return not not passed
end

function methods.fail(test, message, details) return test:ok(false, message, details) end
function methods.skip(test, message) return test:ok(true, message .. ' # skip') end

local function alike(got, expected, strict)
    if type(got) ~= 'table' or type(expected) ~= 'table' then
        return (got == expected and not (strict and type(got) ~= type(expected)))
            or (got ~= got and expected ~= expected)
    end
    for _, side in ipairs{got, expected} do
        for key in pairs(side) do
            if not alike(got[key], expected[key], strict) then
                return false
            end
        end
    end
    return true
end

for name, compare in pairs{
    is = function(got, expected, strict)
        return got == expected and alike(got, expected, strict)
    end,
    isnt = function(got, expected) return got ~= expected end,
    is_deeply = alike,
    like = function(got, pattern) return tostring(got):match(pattern) ~= nil end,
    unlike = function(got, pattern) return tostring(got):match(pattern) == nil end,
    iscdata = function(got, name) return require('ffi').istype(name, got) end,
} do
    methods[name] = function(test, got, expected, message)
        return test:ok(compare(got, expected, test.strict), message,
            {got = got, expected = expected})
    end
end

for name, kind in pairs{
    isnil = 'nil', isnumber = 'number', isstring = 'string', istable = 'table',
    isboolean = 'boolean', isfunction = 'function', isudata = 'userdata',
} do
    methods[name] = function(test, value, message)
        return test:is(value == nil and 'nil' or type(value), kind, message)
    end
end

function methods.check(test)
    local passed = test.planned == test.total and test.failed == 0
    if test.parent then
        test.parent:ok(passed, test.name, {planned = test.planned, ran = test.total})
    elseif not passed then
        test:diag('failed: %d; planned %d, and ran %d', test.failed, test.planned, test.total)
    end
    return passed
end

function methods.test(parent, name, body, ...)
    local test = setmetatable({
        parent = parent, name = name, level = parent and parent.level + 1 or 0, total = 0,
        failed = 0, planned = 0, strict = parent and parent.strict,
    }, {__index = methods})
    if body == nil then
        return test
    end
    test:diag('%s', name)
    body(test, ...)
    return test:check()
end

return {
    test = function(...)
        io.write('TAP version 13\n')
        return methods.test(nil, ...)
    end,
}
