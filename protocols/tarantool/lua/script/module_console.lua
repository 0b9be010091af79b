-- console.eval, which `tarantoolctl connect` calls. host_console.lua has the rest, for the
-- operator.
local core, kernel, realm = ...

local SHOWS_ALL = {encode_use_tostring = true}
local SETTINGS = {language = 'lua', output = 'yaml'}
local load_text = realm.globals.loadstring

local function format(ok, ...)
    local values = setmetatable({}, {__serialize = 'sequence'})
    for at = 1, select('#', ...) do
        local value = select(at, ...)
        values[at] = rawequal(value, nil) and kernel.NULL or value
    end
    if not ok then
        values = {{error = values[1]}}
    end
    local shown, text = pcall(realm.encode_yaml, values, SHOWS_ALL)
    return not shown and format(false, tostring(text)) or #values == 0 and '---\n...\n' or text
end

local function obey(command)
    local name, value = command:match('^\\set%s+(%a+)%s*(%S*)')
    if not name then
        error('Invalid command ' .. command, 0)
    elseif name == 'delimiter' then
        core.self().delimiter = value
    elseif SETTINGS[name] ~= value and name ~= 'continuation' then
        kernel.refuse(("the console's %s '%s'"):format(name, value))
    end
    return true
end

-- An expression, or else statements.
function realm.compile_line(line)
    local chunk = load_text('return ' .. line)
    if chunk then
        return chunk
    end
    return load_text(line)
end

local function eval(line)
    if line:sub(1, 1) == '\\' then
        return format(pcall(obey, line))
    end
    local chunk, fault = realm.compile_line(line)
    if not chunk then
        return format(false, fault)
    end
    return format(realm.globals.pcall(chunk))
end

local console = {eval = eval}
if realm.trusted then
    for name in pairs(kernel.set_of('listen start connect delimiter')) do
        console[name] = function(...) return kernel.host('console')[name](...) end
    end
end
realm.modules.console = console
