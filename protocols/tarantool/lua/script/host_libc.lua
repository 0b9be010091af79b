-- The C library, for the other host_ scripts. They are the operator's alone, and a client's code
-- cannot see their functions (box_view.lua). The names have a prefix, so that they cannot clash
-- with an application's own declarations.
local core, kernel = ...
local ffi = require('ffi')

for result, name, arguments in ([[
    int open(const char *, int, int) int close(int) long read(int, void *, size_t)
    long write(int, const char *, size_t) long pread(int, void *, size_t, long)
    long pwrite(int, const char *, size_t, long) long lseek(int, long, int) int fsync(int)
    int ftruncate(int, long) int truncate(const char *, long) int unlink(const char *)
    int rename(const char *, const char *) int link(const char *, const char *)
    int symlink(const char *, const char *) long readlink(const char *, char *, size_t)
    int mkdir(const char *, int) int rmdir(const char *) int chdir(const char *)
    int chmod(const char *, int) int umask(int) char* getcwd(char *, size_t) char* mkdtemp(char *)
    int statx(int, const char *, int, unsigned, void *) int glob(const char *, int, void *, void *)
    void globfree(void *) char* strerror(int) int setenv(const char *, const char *, int)
    int unsetenv(const char *) int dup2(int, int) int isatty(int) int fcntl(int, int, long)
    int socket(int, int, int) int bind(int, const char *, unsigned) int listen(int, int)
    int connect(int, const char *, unsigned) int accept4(int, void *, void *, int)
    int shutdown(int, int) int getsockname(int, void *, unsigned *)
    int getpeername(int, void *, unsigned *) int setsockopt(int, int, int, void *, unsigned)
    int getsockopt(int, int, int, void *, unsigned *) char* inet_ntop(int, void *, char *, unsigned)
    int pipe2(int *, int) int kill(int, int) int waitpid(int, int *, int) void _exit(int)
    int posix_spawnp(int *, const char *, void *, void *, const char **, const char **)
    int posix_spawn_file_actions_init(void *) int posix_spawn_file_actions_destroy(void *)
    int posix_spawn_file_actions_adddup2(void *, int, int) int socketpair(int, int, int, int *)
]]):gmatch('(%S+) ([%w_]+)(%b())') do
    ffi.cdef(('%s kvg_%s%s asm("%s");'):format(result, name, arguments, name))
end
ffi.cdef('extern char **kvg_environ asm("environ");')

local libc = {C = ffi.C, NONBLOCK = 0x800, CLOEXEC = 0x80000, READABLE = 1, WRITABLE = 4}

libc.errors = {
    EPERM = 1, ENOENT = 2, ESRCH = 3, EINTR = 4, EIO = 5, EBADF = 9, ECHILD = 10, EAGAIN = 11,
    EWOULDBLOCK = 11, ENOMEM = 12, EACCES = 13, EBUSY = 16, EEXIST = 17, ENOTDIR = 20, EISDIR = 21,
    EINVAL = 22, EMFILE = 24, ENOSPC = 28, EPIPE = 32, ENOTEMPTY = 39, EADDRINUSE = 98,
    EADDRNOTAVAIL = 99, ECONNABORTED = 103, ECONNRESET = 104, ENOTCONN = 107, ETIMEDOUT = 110,
    ECONNREFUSED = 111, EHOSTUNREACH = 113, EINPROGRESS = 115,
}

function libc.strerror(code)
    return ffi.string(ffi.C.kvg_strerror(code or ffi.errno()))
end

-- An error object for errno, which it leaves as it is.
function libc.fault(code)
    code = code or ffi.errno()
    local fault = kernel.new_error(0, libc.strerror(code), nil, 'SystemError')
    kernel.errors[fault].errno = code
    ffi.errno(code)
    return fault
end

libc.wait, libc.resolve = core.wait_for, core.resolve

-- Calls attempt(fd) until it gives a count from 0, waiting in between. Returns nil, with errno set,
-- on failure or at the deadline. `holder.descriptor` is read each time, as it may have been closed.
function libc.patiently(holder, events, deadline, attempt)
    while true do
        local fd = holder.descriptor
        local result, code = tonumber(attempt(fd)), ffi.errno()
        if result >= 0 then
            return result
        elseif code == libc.errors.EAGAIN and kernel.now() < deadline then
            core.wait_for(fd, events, deadline - kernel.now())
        elseif code ~= libc.errors.EINTR then
            ffi.errno(code == libc.errors.EAGAIN and libc.errors.ETIMEDOUT or code)
            return nil
        end
    end
end

local ROOM_BYTES = 64 * 1024
local room = ffi.new('char[?]', ROOM_BYTES)

-- What has come, up to `most` bytes; '' at the end.
function libc.read_some(holder, most, deadline)
    local count = libc.patiently(holder, libc.READABLE, deadline, function(fd)
        return ffi.C.kvg_read(fd, room, math.min(most or ROOM_BYTES, ROOM_BYTES))
    end)
    return count and ffi.string(room, count)
end

-- What leaves the process must not tell of a write that could still be lost.
function libc.write_all(holder, bytes, deadline)
    core.await_writes()
    local done = 0
    while done < #bytes do
        local count = libc.patiently(holder, libc.WRITABLE, deadline, function(fd)
            return ffi.C.kvg_write(fd, ffi.cast('const char *', bytes) + done, #bytes - done)
        end)
        if not count then
            return nil
        end
        done = done + count
    end
    return done
end

function libc.environ()
    local variables, at = {}, 0
    while ffi.C.kvg_environ[at] ~= nil do
        local name, value = ffi.string(ffi.C.kvg_environ[at]):match('^([^=]*)=?(.*)')
        variables[name], at = value, at + 1
    end
    return variables
end

return libc
