-- The module popen.
local core, kernel = ...
local ffi, libc = require('ffi'), kernel.host('libc')
local C = libc.C

local SET_FLAGS, READ_WRITE, NO_HANG, POLL_S = 4, 2, 1, 0.01
local STREAMS = {[0] = 'stdin', 'stdout', 'stderr'}

local popen = {
    opts = {INHERIT = 'inherit', DEVNULL = 'devnull', CLOSE = 'close', PIPE = 'pipe'},
    signal = {SIGHUP = 1, SIGINT = 2, SIGQUIT = 3, SIGKILL = 9, SIGTERM = 15},
    state = {ALIVE = 'alive', EXITED = 'exited', SIGNALED = 'signaled'},
}

local methods = {}

local function poll(self)
    local status = ffi.new('int[1]')
    if self.status.state == 'alive' and C.kvg_waitpid(self.pid, status, NO_HANG) > 0 then
        local signal = status[0] % 128
        self.status = signal == 0 and {state = 'exited', exit_code = bit.rshift(status[0], 8)}
            or {state = 'signaled', signo = signal}
        self.pid = nil
    end
    return self.status
end

local function outcome(result)
    return result, result == nil and libc.fault() or nil
end

function methods.read(self, options)
    options = options or {}
    return outcome(libc.read_some(self.pipes[options.stderr and 'stderr' or 'stdout'], nil,
        kernel.deadline_of(options.timeout)))
end

function methods.write(self, bytes, options)
    return outcome(libc.write_all(self.pipes.stdin, bytes,
        kernel.deadline_of((options or {}).timeout)) and true)
end

function methods.shutdown(self, which)
    for name, pipe in pairs(self.pipes) do
        if which[name] and pipe.descriptor >= 0 then
            C.kvg_close(pipe.descriptor)
            pipe.descriptor = -1
        end
    end
    return true
end

function methods.signal(self, number)
    if poll(self).state ~= 'alive' then
        return nil, libc.fault(libc.errors.ESRCH)
    end
    return outcome(C.kvg_kill(self.pid, number) == 0 or nil)
end

function methods.terminate(self) return self:signal(popen.signal.SIGTERM) end
function methods.kill(self) return self:signal(popen.signal.SIGKILL) end
function methods.info(self) return {pid = self.pid, command = self.command, status = poll(self)} end

function methods.wait(self)
    while poll(self).state == 'alive' do
        core.wait(POLL_S)
    end
    return self.status
end

function methods.close(self)
    self:kill()
    self:wait()
    return self:shutdown(self.pipes)
end

local function c_strings(list)
    return ffi.new('const char *[?]', #list + 1, list)
end

-- Returns the child's end, or nil if it inherits ours.
local function prepare_stream(self, number, how)
    if how == 'pipe' then
        local ends = ffi.new('int[2]')
        assert(C.kvg_pipe2(ends, libc.CLOEXEC) == 0, 'popen: there are no descriptors left')
        local ours = number == 0 and 1 or 0
        C.kvg_fcntl(ends[ours], SET_FLAGS, libc.NONBLOCK)
        self.pipes[STREAMS[number]] = {descriptor = ends[ours]}
        return ends[1 - ours]
    elseif how == 'devnull' or how == 'close' then
        return C.kvg_open('/dev/null', READ_WRITE + libc.CLOEXEC, 0)
    end
end

function popen.new(arguments, options)
    options = kernel.check_options(options, {
        stdin = 'string', stdout = 'string', stderr = 'string', env = 'table', shell = 'boolean',
        close_fds = 'boolean', restore_signals = 'boolean', keep_child = 'boolean',
        inherit_fds = 'table',
    })
    local self = setmetatable({
        command = table.concat(arguments, ' '), pipes = {}, status = {state = 'alive'},
    }, {__index = methods})
    arguments = options.shell and {'sh', '-c', self.command} or arguments
    local environment = {}
    for name, value in pairs(options.env or libc.environ()) do
        table.insert(environment, name .. '=' .. value)
    end

    local actions, pid, theirs = ffi.new('uint64_t[32]'), ffi.new('int[1]'), {}
    C.kvg_posix_spawn_file_actions_init(actions)
    for number, name in pairs(STREAMS) do
        theirs[number] = prepare_stream(self, number, options[name])
        if theirs[number] then
            C.kvg_posix_spawn_file_actions_adddup2(actions, theirs[number], number)
        end
    end
    for _, fd in ipairs(options.inherit_fds or {}) do
        C.kvg_posix_spawn_file_actions_adddup2(actions, fd, fd)
    end
    local argv, envp = c_strings(arguments), c_strings(environment)
    argv[#arguments], envp[#environment] = nil, nil
    local code = C.kvg_posix_spawnp(pid, arguments[1], actions, nil, argv, envp)
    C.kvg_posix_spawn_file_actions_destroy(actions)
    for _, fd in pairs(theirs) do
        C.kvg_close(fd)
    end
    if code ~= 0 then
        self:shutdown(self.pipes)
        return nil, libc.fault(code)
    end
    self.pid = pid[0]
    return self
end

function popen.shell(command, mode)
    local function pipe_if(letter) return (mode or ''):find(letter) and 'pipe' or nil end
    return popen.new({command},
        {shell = true, stdin = pipe_if('w'), stdout = pipe_if('r'), stderr = pipe_if('R')})
end

return popen
