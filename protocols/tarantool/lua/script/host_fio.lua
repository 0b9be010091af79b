-- The module fio. Its calls do not yield.
local core, kernel = ...
local ffi, libc = require('ffi'), kernel.host('libc')
local C = libc.C

local fio = {path = {}}

local function outcome(result)
    if result < 0 then
        return false, libc.fault()
    end
    return true
end

---- Names ----

function fio.pathjoin(...)
    local path = ''
    for _, part in ipairs{...} do
        path = part == '' and path or path == '' and part or path .. '/' .. part
    end
    return path == '' and '.' or (path:gsub('//+', '/'):gsub('(.)/$', '%1'))
end

function fio.basename(path, suffix)
    local name = path:match('[^/]*$')
    return suffix and suffix ~= '' and name:sub(-#suffix) == suffix and name:sub(1, -#suffix - 1)
        or name
end

function fio.dirname(path)
    local folder = path:gsub('(.)/+$', '%1'):match('^(.-)/+[^/]*$')
    return folder == '' and '/' or folder or '.'
end

function fio.cwd()
    local room = ffi.new('char[4096]')
    return C.kvg_getcwd(room, 4096) ~= nil and ffi.string(room) or nil
end

function fio.abspath(path)
    local parts = {}
    for part in (path:sub(1, 1) == '/' and path or fio.cwd() .. '/' .. path):gmatch('[^/]+') do
        if part == '..' then
            table.remove(parts)
        elseif part ~= '.' then
            table.insert(parts, part)
        end
    end
    return '/' .. table.concat(parts, '/')
end

---- Looking ----

local statx = ffi.typeof[[struct {
    uint32_t mask, blksize; uint64_t attributes; uint32_t nlink, uid, gid; uint16_t mode, spare;
    uint64_t inode, size, blocks, attributes_mask;
    struct { int64_t seconds; uint32_t nanoseconds, spare; } atime, btime, ctime, mtime;
    uint64_t rest[16];
}]]
local CURRENT_FOLDER, NO_FOLLOW, EMPTY_PATH, BASIC_FIELDS = -100, 0x100, 0x1000, 0x7ff

local stat_methods = {}
for name, kind in pairs{fifo = 1, chr = 2, dir = 4, blk = 6, reg = 8, link = 10, sock = 12} do
    stat_methods['is_' .. name] = function(self) return bit.rshift(self.mode, 12) == kind end
end

local function stat(fd, path, flags)
    local found, result = statx(), {}
    if C.kvg_statx(fd, path, flags, BASIC_FIELDS, found) ~= 0 then
        return nil, libc.fault()
    end
    for name in pairs(kernel.set_of('blksize nlink uid gid mode inode size blocks')) do
        result[name] = tonumber(found[name])
    end
    for name in pairs(kernel.set_of('atime ctime mtime')) do
        result[name] = tonumber(found[name].seconds) + found[name].nanoseconds / 1e9
    end
    return setmetatable(result, {__index = stat_methods})
end

function fio.stat(path) return stat(CURRENT_FOLDER, path, 0) end
function fio.lstat(path) return stat(CURRENT_FOLDER, path, NO_FOLLOW) end
function fio.path.exists(path) return fio.stat(path) ~= nil end
function fio.path.lexists(path) return fio.lstat(path) ~= nil end

for name, test in pairs{is_file = 'is_reg', is_dir = 'is_dir', is_link = 'is_link'} do
    fio.path[name] = function(path)
        local found = (name == 'is_link' and fio.lstat or fio.stat)(path)
        return found ~= nil and found[test](found)
    end
end

local glob_result = ffi.typeof('struct { size_t count; char **paths; size_t rest[16]; }')

local function glob(pattern, flags)
    local found, paths = glob_result(), {}
    C.kvg_glob(pattern, flags, nil, found)
    for at = 1, tonumber(found.count) do
        paths[at] = ffi.string(found.paths[at - 1])
    end
    C.kvg_globfree(found)
    return paths
end

function fio.glob(pattern)
    return glob(pattern, 0)
end

function fio.listdir(path)
    local WITH_HIDDEN, names = 0x80, {}
    if not fio.path.is_dir(path) then
        return nil, ("can't listdir %s: it is no directory"):format(path)
    end
    for _, found in ipairs(glob(path:gsub('[\\*?[]', '\\%0') .. '/*', WITH_HIDDEN)) do
        local name = fio.basename(found)
        names[#names + 1] = name ~= '.' and name ~= '..' and name or nil
    end
    return names
end

function fio.readlink(path)
    local room = ffi.new('char[4096]')
    local size = C.kvg_readlink(path, room, 4096)
    if size < 0 then
        return nil, libc.fault()
    end
    return ffi.string(room, size)
end

---- Changing ----

for name in pairs(kernel.set_of('unlink rename link symlink rmdir chdir chmod')) do
    fio[name] = function(...) return outcome(C['kvg_' .. name](...)) end
end

function fio.mkdir(path, mode) return outcome(C.kvg_mkdir(path, mode or 0x1ff)) end
function fio.truncate(path, size) return outcome(C.kvg_truncate(path, size or 0)) end

function fio.umask(mask)
    local before = C.kvg_umask(mask or 0)
    C.kvg_umask(mask or before)
    return before
end

function fio.tempdir()
    local pattern = (os.getenv('TMPDIR') or '/tmp') .. '/XXXXXX'
    local path = ffi.new('char[?]', #pattern + 1, pattern)
    if C.kvg_mkdtemp(path) == nil then
        return nil, libc.fault()
    end
    return ffi.string(path)
end

function fio.mktree(path, mode)
    if fio.path.is_dir(path) then
        return true
    end
    fio.mktree(fio.dirname(path), mode)
    return fio.mkdir(path, mode)
end

function fio.rmtree(path)
    if fio.path.is_link(path) or not fio.path.is_dir(path) then
        return fio.unlink(path)
    end
    for _, name in ipairs(fio.listdir(path)) do
        fio.rmtree(path .. '/' .. name)
    end
    return fio.rmdir(path)
end

---- Files ----

local FLAGS = {
    O_RDONLY = 0, O_WRONLY = 1, O_RDWR = 2, O_CREAT = 0x40, O_EXCL = 0x80, O_TRUNC = 0x200,
    O_APPEND = 0x400, O_NONBLOCK = 0x800, O_SYNC = 0x101000, O_CLOEXEC = libc.CLOEXEC,
}
local MODES = {
    S_IRUSR = 0x100, S_IWUSR = 0x80, S_IXUSR = 0x40, S_IRGRP = 0x20, S_IWGRP = 0x10, S_IXGRP = 8,
    S_IROTH = 4, S_IWOTH = 2, S_IXOTH = 1, S_IRWXU = 0x1c0, S_IRWXG = 0x38, S_IRWXO = 7,
}
fio.c = {flag = FLAGS, mode = MODES, seek = {SEEK_SET = 0, SEEK_CUR = 1, SEEK_END = 2}}

local function bits_of(given, names)
    local bits = 0
    for _, name in ipairs(type(given) == 'table' and given or {given}) do
        bits = bit.bor(bits, tonumber(name) or names[name]
            or error('fio.open(): unknown flag ' .. name))
    end
    return bits
end

local file = {}

function file.read(self, size)
    local pieces, left = {}, size or math.huge
    repeat
        local piece = libc.read_some(self, left, math.huge)
        if not piece then
            return nil, libc.fault()
        end
        pieces[#pieces + 1], left = piece, left - #piece
    until piece == '' or left == 0
    return table.concat(pieces)
end

function file.pread(self, size, offset)
    local room = ffi.new('char[?]', size)
    local count = C.kvg_pread(self.descriptor, room, size, offset or 0)
    if count < 0 then
        return nil, libc.fault()
    end
    return ffi.string(room, count)
end

function file.write(self, bytes)
    return outcome(libc.write_all(self, tostring(bytes), math.huge) or -1)
end

function file.pwrite(self, bytes, offset)
    core.await_writes()
    return outcome(C.kvg_pwrite(self.descriptor, bytes, #bytes, offset or 0))
end

function file.seek(self, offset, whence)
    local position = tonumber(C.kvg_lseek(self.descriptor, offset, bits_of(whence, fio.c.seek)))
    return position >= 0 and position or nil, position < 0 and libc.fault() or nil
end

function file.truncate(self, size) return outcome(C.kvg_ftruncate(self.descriptor, size or 0)) end
function file.fsync(self) return outcome(C.kvg_fsync(self.descriptor)) end
function file.stat(self) return stat(self.descriptor, '', EMPTY_PATH) end
file.fdatasync = file.fsync

function file.close(self)
    local fd = self.descriptor
    self.descriptor = -1
    return outcome(C.kvg_close(fd))
end

function fio.open(path, flags, mode)
    local fd = C.kvg_open(path, bit.bor(bits_of(flags, FLAGS), libc.CLOEXEC),
        bits_of(mode or 0x1b6, MODES))
    if fd < 0 then
        return nil, libc.fault()
    end
    return setmetatable({descriptor = fd, fh = fd}, {__index = file})
end

function fio.copyfile(from, to)
    local source, fault = fio.open(from)
    local target = source and fio.open(fio.path.is_dir(to) and to .. '/' .. fio.basename(from)
        or to,
        {'O_WRONLY', 'O_CREAT', 'O_TRUNC'}, source:stat().mode)
    local copied = false
    if target then
        copied, fault = target:write(assert(source:read()))
        target:close()
    end
    fault = not copied and (fault or libc.fault()) or nil
    if source then
        source:close()
    end
    return copied, fault
end

function fio.copytree(from, to)
    local copied, fault = fio.mktree(to)
    for _, name in ipairs(copied and fio.listdir(from) or {}) do
        local source = from .. '/' .. name
        if copied then
            copied, fault = (fio.path.is_dir(source) and fio.copytree or fio.copyfile)(source,
                to .. '/' .. name)
        end
    end
    return copied, fault
end

return kernel.lacking(fio, 'fio.', 'chown sync utime')
