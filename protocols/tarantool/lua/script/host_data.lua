-- What the first box.cfg does for the program `tarantool`: its folders, its files, and its data.
local core, kernel = ...
local fio, libc = kernel.host('fio'), kernel.host('libc')

local FOLDER = 'kvgate-data'
local DURABILITY = {none = 'none', write = 'write', fsync = 'fsync'}

local data = {}

-- TT_LISTEN and the like, for the options in each of the sets.
function data.add_environment(options, ...)
    for _, known in ipairs{...} do
        for name in pairs(known) do
            local text = os.getenv('TT_' .. name:upper())
            if options[name] == nil and text and text ~= '' then
                options[name] = text ~= 'false' and (text == 'true' or tonumber(text) or text)
            end
        end
    end
end

local function check(option, done, fault)
    return done or kernel.fail('CFG', option, tostring(fault))
end

local function redirect_log(target)
    local path = target:gsub('^file:', '')
    if path:find('^|') or path:find('^pipe:') or path:find('^syslog:') then
        kernel.refuse('logging to a pipe or to syslog')
    end
    local file = check('log', fio.open(path, {'O_WRONLY', 'O_CREAT', 'O_APPEND'}))
    libc.C.kvg_dup2(file.descriptor, 2)
    file:close()
end

-- Starting empty beside Tarantool's own files would look like the loss of all that they hold.
local function find_folder(options)
    local home = options.memtx_dir or options.snap_dir or options.wal_dir or '.'
    check('memtx_dir', fio.path.is_dir(home), ("'%s' is no directory"):format(home))
    local folder = fio.abspath(fio.pathjoin(home, FOLDER))
    for _, name in ipairs(fio.path.exists(folder) and {} or fio.listdir(home)) do
        if name:find('^%d+%.snap$') then
            error(("%s has Tarantool's own files, such as %s, which kvgate does not read. Move the "
                .. 'data over, or make the folder %s to start empty'):format(home, name, folder), 0)
        end
    end
    return folder
end

function data.open(options)
    if options.background then
        kernel.refuse("box.cfg's option background")
    end
    local durability = check('wal_mode', DURABILITY[options.wal_mode or 'fsync'],
        "should be 'none', 'write' or 'fsync'")
    if options.work_dir ~= nil then
        check('work_dir', fio.chdir(options.work_dir))
    end
    local folder = find_folder(options)
    if (options.log or options.logger) ~= nil then
        redirect_log(options.log or options.logger)
    end
    core.open_data(folder, durability)
    if options.pid_file ~= nil then
        local file = check('pid_file', fio.open(options.pid_file, {'O_WRONLY', 'O_CREAT', 'O_TRUNC'}))
        file:write(core.pid .. '\n')
        file:close()
    end
    kernel.open_box()
end

return data
