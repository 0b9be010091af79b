-- box.broadcast and box.watch. box/events.h keeps the values, and serves other processes.
local core, kernel, realm = ...
local box = realm.box

-- By key: a list of triggers, each also with {user, is_due, is_running}.
kernel.watchers = kernel.watchers or {}
local watchers = kernel.watchers

-- One that is still running is called again afterwards, with only the latest value.
local function notify(key, watcher)
    watcher.is_due = true
    if watcher.is_running then
        return
    end
    core.spawn(function()
        while watcher.is_due do
            watcher.is_due = false
            local ok, fault = pcall(function()
                if watcher.user == 'admin' and not kernel.is_open then
                    return watcher.func(key, (core.event(key)))
                end
                core.call_as(watcher.user, watcher.func, key, (core.event(key)))
            end)
            if not ok then
                core.log('error', ("the watcher of '%s': %s"):format(key, fault))
            end
        end
        watcher.is_running = false
    end, not watcher.trusted)
    watcher.is_running = true
end

function kernel.broadcast(key, value)
    core.broadcast(key, value)
    for _, watcher in ipairs(watchers[key] and watchers[key].triggers or {}) do
        notify(key, watcher)
    end
end

local function check_key(key, usage)
    if type(key) ~= 'string' then
        kernel.fail('ILLEGAL_PARAMS', 'Usage: ' .. usage)
    end
end

function box.broadcast(key, value)
    check_key(key, 'box.broadcast(key[, value])')
    if key:sub(1, 4) == 'box.' then
        kernel.fail('ILLEGAL_PARAMS', "System event can't be overridden")
    end
    kernel.broadcast(key, value)
end

function box.watch_once(key)
    check_key(key, 'box.watch_once(key)')
    return core.event(key)
end

function box.watch(key, func)
    check_key(key, 'box.watch(key, func)')
    local watcher = kernel.new_trigger(realm, func)
    watcher.user = core.identity()
    watchers[key] = watchers[key] or kernel.new_trigger_list(function(list)
        watchers[key] = #list.triggers > 0 and list or nil
    end)
    local list = watchers[key]
    table.insert(list.triggers, watcher)
    notify(key, watcher)
    return setmetatable({}, {
        __tostring = function() return 'box.watcher' end,
        __serialize = function() return 'box.watcher' end,
        __index = {
            unregister = function()
                if watcher.is_gone then
                    error('Watcher is already unregistered', 2)
                end
                watcher.is_gone, watcher.is_due = true, false
                kernel.remove_triggers(list, function(other) return other == watcher end)
            end,
        },
    })
end
