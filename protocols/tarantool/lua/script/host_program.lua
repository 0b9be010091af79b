-- The command line of the program `tarantool`.
local core, kernel, realm = ...
local globals, words = realm.globals, core.arguments

local USAGE = [[
kvgate, standing in for Tarantool. Usage: tarantool [OPTION]... [SCRIPT [ARGUMENT]...]

  -e CODE         run CODE
  -l NAME         require the module NAME
  -i              enter the console afterwards
  -v, --version   print the version of Tarantool that it speaks
  -h, --help      print this
]]

local function require_into_global(name)
    rawset(globals, name, globals.require(name))
end

-- Returns the steps to take before the script, the script's place among the words, and whether -i
-- was given.
local function read_options()
    local steps, at, interactive = {}, 1, false
    while words[at] and words[at]:find('^%-.') and words[at] ~= '--' do
        local word = words[at]
        local letter, value = word:match('^%-([el])(.*)')
        if letter then
            at = at + (value == '' and 1 or 0)
            value = value ~= '' and value or words[at] or error(word .. ' needs a value', 0)
            table.insert(steps, letter == 'e' and assert(loadstring(value, '=(command line)'))
                or function() require_into_global(value) end)
        elseif word == '-i' then
            interactive = true
        elseif word == '-v' or word == '-V' or word == '--version' then
            io.write(('Tarantool %s\nTarget: kvgate\n'):format(core.version))
            os.exit(0)
        elseif word == '-h' or word == '--help' then
            io.write(USAGE)
            os.exit(0)
        else
            kernel.refuse(("the option %s; run a script that calls box.cfg"):format(word))
        end
        at = at + 1
    end
    return steps, at + (words[at] == '--' and 1 or 0), interactive
end

local function run()
    local steps, script_at, interactive = read_options()
    local script = words[script_at]
    globals.arg = {[-1] = kernel.host('fio').abspath(words[0])}
    if not words[0]:find('/') then
        globals.arg[-1] = package.searchpath(words[0], (os.getenv('PATH') or ''):gsub(':', '/?;')
            .. '/?')
    end
    for at = script_at, #words do
        globals.arg[at - script_at] = words[at]
    end
    kernel.search_in(kernel.host('fio').cwd())
    package.path = package.path
        .. ';/usr/local/share/tarantool/?.lua;/usr/local/share/tarantool/?/init.lua'
        .. ';/usr/share/tarantool/?.lua;/usr/share/tarantool/?/init.lua'
    io.stdout:setvbuf('line')

    for _, step in ipairs(steps) do
        kernel.run_chunk(step)
    end
    local has_nothing = not (script or interactive) and #steps == 0
    interactive = interactive or (has_nothing and kernel.host('libc').C.kvg_isatty(0) == 1)
    if script or (has_nothing and not interactive) then
        kernel.run_chunk(assert(loadfile(script ~= '-' and script or nil)), unpack(globals.arg))
    end
    if interactive then
        kernel.host('console').start()
        globals.os.exit(0)
    end
end

return function()
    local ok, fault = pcall(run)
    if not ok then
        io.stderr:write(('tarantool: %s\n'):format(fault))
        globals.os.exit(1)
    end
    -- With no data and no fibers there is nothing to stay for.
    while not kernel.is_open do
        if core.count_fibers() == 1 then
            globals.os.exit(0)
        end
        core.wait(0.01)
    end
end
