-- Running the init script again. The files that have changed run again, and so do those that
-- required them, up to the script itself. The triggers, watchers and fibers whose functions are
-- from those files end once the new run has succeeded, so that none is there twice.
local core, kernel, operator = ...

local INIT = {}

-- By module name, or INIT: {path, text, requirers}.
local files = {}
local real_require = require

local function read(path)
    local file = io.open(path, 'rb')
    local text = file and file:read('*a')
    if file then
        file:close()
    end
    return text
end

local function note(key, path)
    files[key] = {path = path, text = read(path), requirers = {}}
end

local function leave(handle, before, name, ok, ...)
    handle.loading = before
    if files[name] then
        files[name].requirers[before or INIT] = true
    end
    if not ok then
        package.loaded[name] = nil
        error((...), type((...)) == 'string' and (...):sub(1, 8) == "module '" and 2 or 0)
    end
    return ...
end

function operator.globals.require(name)
    local handle = core.self()
    local before = handle.loading
    if package.loaded[name] then
        return before and leave(handle, before, name, true, real_require(name))
            or real_require(name)
    end
    local path = type(name) == 'string' and not package.preload[name]
        and package.searchpath(name, package.path)
    if path and core.init ~= '' then
        note(name, path)
    end
    handle.loading = name
    return leave(handle, before, name, pcall(real_require, name))
end

function kernel.run_file(path)
    note(INIT, path)
    core.self().loading = INIT
    kernel.run_chunk(assert(loadfile(path)))
end

function kernel.forget_files()
    files = {}
end

local function find_stale()
    local stale = {}
    local function spoil(key)
        if files[key] and not stale[key] then
            stale[key] = files[key]
            for requirer in pairs(files[key].requirers) do
                spoil(requirer)
            end
        end
    end
    for key, file in pairs(files) do
        if read(file.path) ~= file.text then
            assert(loadfile(file.path))
            spoil(key)
        end
    end
    return stale
end

-- The set of the triggers, and of the fibers' handles, whose functions are from `sources`.
local function find_offspring(sources)
    local found = {}
    local function consider(holder)
        found[holder] = type(holder.func) == 'function'
            and sources[debug.getinfo(holder.func, 'S').source] or nil
    end
    for list in pairs(kernel.trigger_lists) do
        for _, trigger in ipairs(list.triggers) do
            consider(trigger)
        end
    end
    for _, handle in ipairs(core.handles()) do
        consider(handle)
    end
    return found
end

local function retire(doomed)
    for list in pairs(kernel.copy(kernel.trigger_lists)) do
        kernel.remove_triggers(list, function(trigger) return doomed[trigger] end)
    end
    for _, handle in ipairs(core.handles()) do
        if doomed[handle] then
            core.wake(handle, true)
        end
    end
end

local function reload()
    kernel.reloads = (kernel.reloads or 0) + 1
    if not kernel.review_application() then
        return
    end
    local stale, sources, modules = find_stale(), {}, {}
    if next(stale) == nil then
        return
    end
    for key, file in pairs(stale) do
        sources['@' .. file.path] = true
        modules[key], package.loaded[key] = package.loaded[key], nil
    end
    local old, globals = find_offspring(sources), kernel.copy(operator.globals)
    local ok, fault = pcall(kernel.run_file, core.init)
    if ok then
        retire(old)
        core.log('info', 'the init script has run again')
        return
    end
    local new = find_offspring(sources)
    for holder in pairs(old) do
        new[holder] = nil
    end
    retire(new)
    for key, file in pairs(stale) do
        files[key], package.loaded[key] = file, modules[key]
    end
    kernel.restore(operator.globals, globals)
    error('the init script failed, and its earlier functions stay: ' .. fault, 0)
end

core.export{reload = reload}
