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

local function write_file(option, path, text)
    local file = check(option, fio.open(path, {'O_WRONLY', 'O_CREAT', 'O_TRUNC'}))
    check(option, file:write(text) and file:fsync())
    file:close()
end

-- Scripts start Tarantool afresh by removing *.snap and *.xlog, so there is such a file. The folder
-- notes where it was when that was written, since a folder that was copied or moved here has lost
-- the file by no wish of anyone's.
local MARKER, PLACE = 'kvgate.snap', '/place'

local function place_of(folder)
    return ('%s %d %d\n'):format(folder, fio.stat(folder).inode,
        fio.stat(fio.dirname(folder)).inode)
end

local function honour_marker(folder)
    local marker, noted = fio.dirname(folder) .. '/' .. MARKER, io.open(folder .. PLACE)
    local has_not_moved = noted and noted:read('*a') == place_of(folder)
    if noted then
        noted:close()
    end
    if has_not_moved and not fio.path.exists(marker) then
        local aside = ('%s.set-aside-%s-%d'):format(folder, os.date('%Y%m%dT%H%M%S'), core.pid)
        check('memtx_dir', fio.rename(folder, aside))
        core.log('warn', ('%s was removed, so this instance starts empty; its data is now in %s')
            :format(marker, aside))
    end
    return function()
        if not (has_not_moved and fio.path.exists(marker)) then
            write_file('memtx_dir', marker,
                ('The data is in %s. Without this file, a start sets it aside.\n'):format(FOLDER))
            local home = check('memtx_dir', fio.open(fio.dirname(folder)))
            check('memtx_dir', home:fsync() and home:close())
            write_file('memtx_dir', folder .. PLACE, place_of(folder))
        end
    end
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
    local write_marker = honour_marker(folder)
    core.open_data(folder, durability)
    write_marker()
    if options.pid_file ~= nil then
        write_file('pid_file', options.pid_file, core.pid .. '\n')
    end
    kernel.open_box()
end

return data
