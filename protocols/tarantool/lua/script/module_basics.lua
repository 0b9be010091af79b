-- The modules clock, log, tarantool and strict.
local core, _, realm = ...
local modules = realm.modules

modules.tarantool = {version = core.version, package = 'Tarantool', build = {}}

local json = modules.json.new()
json.cfg{encode_use_tostring = true}

local clock = {}
for name, source in pairs{
    time = 'realtime', realtime = 'realtime', monotonic = 'monotonic', proc = 'proc',
    thread = 'thread',
} do
    clock[name] = function()
        local seconds, nanoseconds = core.clock(source)
        return seconds + nanoseconds / 1e9
    end
    clock[name .. '64'] = function()
        local seconds, nanoseconds = core.clock(source)
        return 1000000000LL * seconds + nanoseconds
    end
end
local processor_time = clock.proc

function clock.bench(func, ...)
    local start = processor_time()
    local results = {0, func(...)}
    results[1] = processor_time() - start
    return results
end
modules.clock = clock

local log = {}
for name, level in pairs{
    error = 'error', warn = 'warn', info = 'info', verbose = 'debug', debug = 'debug',
} do
    log[name] = function(message, ...)
        if type(message) == 'table' then
            message = json.encode(message)
        elseif select('#', ...) > 0 then
            local values = {...}
            for i = 1, select('#', ...) do
                if type(values[i]) == 'table' then
                    values[i] = json.encode(values[i])
                end
            end
            local fits, text = pcall(string.format, message, unpack(values, 1, select('#', ...)))
            message = fits and text or ('%s (%s)'):format(message, text)
        end
        core.log(level, tostring(message))
    end
end

-- The gateway has one log, and these only tune Tarantool's own.
function log.cfg() end
log.level, log.log_format, log.rotate = log.cfg, log.cfg, log.cfg

function log.new()
    return log
end
modules.log = log

-- The clients' globals are shared, and already lead on to the operator's, so only it has this.
if realm.trusted then
    local declared = {}
    local checked = {
        __newindex = function(globals, name, value)
            if not declared[name] and debug.getinfo(2, 'S').what == 'Lua' then
                error(("assign to undeclared variable '%s'"):format(name), 2)
            end
            declared[name] = true
            rawset(globals, name, value)
        end,
        __index = function(_, name)
            if not declared[name] and debug.getinfo(2, 'S').what ~= 'C' then
                error(("variable '%s' is not declared"):format(name), 2)
            end
        end,
    }
    modules.strict = {
        on = function() setmetatable(realm.globals, checked) end,
        off = function() setmetatable(realm.globals, nil) end,
    }
end
