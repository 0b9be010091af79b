-- What Tarantool adds to the operator's os, package, debug and ffi.
local core, kernel, realm = ...
local system, debugging, exit = realm.globals.os, realm.globals.debug, os.exit

function system.environ()
    return kernel.host('libc').environ()
end

function system.setenv(name, value)
    local C = kernel.host('libc').C
    if (value == nil and C.kvg_unsetenv(name) or C.kvg_setenv(name, value, 1)) ~= 0 then
        error(('os.setenv: %s'):format(kernel.host('libc').strerror()), 2)
    end
end

-- Once there is data, the gateway stops in good order, and this fiber with it.
function system.exit(status)
    status = status == false and 1 or tonumber(status) or 0
    io.stdout:flush()
    if not kernel.is_open then
        exit(status)
    elseif not (kernel.has_started or core.arguments) then
        core.await_writes(true)
        kernel.host('libc').C.kvg__exit(status)
    end
    core.stop(status)
    while true do
        pcall(core.wait)
    end
end

local search_root

function package.setsearchroot(folder)
    local fio = kernel.host('fio')
    search_root = fio.abspath(folder or fio.dirname(debug.getinfo(2, 'S').source:sub(2)))
    kernel.search_in(search_root)
end

function package.searchroot()
    return search_root or kernel.host('fio').cwd()
end

function package.search(name)
    return package.searchpath(name, package.path) or package.searchpath(name, package.cpath) or nil
end

function debugging.sourcefile(level)
    return (debug.getinfo(level or 2, 'S').source:match('^@(.*)'))
end

function debugging.sourcedir(level)
    return (debugging.sourcefile((level or 2) + 1) or ''):match('(.*)/') or '.'
end

-- Modules declare C functions in terms of these.
require('ffi').cdef[[
    typedef int pid_t; typedef unsigned uid_t; typedef unsigned gid_t; typedef unsigned mode_t;
    typedef long off_t; typedef long time_t; typedef unsigned socklen_t;
]]
