-- The stream sockets of the module socket: tcp_connect, tcp_server, and their objects.
local _, kernel, realm = ...
local ffi, libc, fiber = require('ffi'), kernel.host('libc'), realm.modules.fiber
local C, deadline_of = libc.C, kernel.deadline_of

local UNIX, INTERNET, INTERNET6, STREAM, BACKLOG = 1, 2, 10, 1, 4096
local SOCKET_LEVEL, REUSE_ADDRESS, SOCKET_ERROR, KEEP_ALIVE, TCP_LEVEL, NO_DELAY = 1, 2, 4, 9, 6, 1
local FLAGS = libc.NONBLOCK + libc.CLOEXEC

local methods = {}

local function wrap(fd)
    return setmetatable({descriptor = fd, pending = ''}, {__index = methods})
end

local function noted(self, result)
    self.code = result == nil and ffi.errno() or nil
    return result
end

function methods.fd(self) return self.descriptor end
function methods.errno(self) return self.code or 0 end
function methods.error(self) return self.code and libc.strerror(self.code) end

-- It always is, as waiting for it must not hold up other fibers.
function methods.nonblock(_, wanted)
    return wanted ~= false or kernel.refuse('blocking sockets')
end

function methods.detach(self)
    self.descriptor = -1
end

function methods.shutdown(self, how)
    return C.kvg_shutdown(self.descriptor, ({R = 0, W = 1, SHUT_RD = 0, SHUT_WR = 1})[how]
        or 2) == 0
end

function methods.close(self)
    local fd = self.descriptor
    methods.detach(self)
    for waiter in pairs(self.waiters or {}) do
        waiter:wakeup()
    end
    return C.kvg_close(fd) == 0
end

-- A close in another fiber must end the wait, before the number is some other file's.
local function waiting(self, func, ...)
    self.waiters = self.waiters or {}
    self.waiters[fiber.self()] = true
    local result = func(self, ...)
    self.waiters[fiber.self()] = nil
    return noted(self, result)
end

function methods.write(self, bytes, timeout)
    return waiting(self, libc.write_all, bytes, deadline_of(timeout))
end

function methods.sysread(self, most)
    return waiting(self, libc.read_some, most, 0)
end

function methods.readable(self, timeout)
    return self.pending ~= '' or libc.wait(self.descriptor, libc.READABLE, timeout)
end

function methods.writable(self, timeout)
    return libc.wait(self.descriptor, libc.WRITABLE, timeout)
end

-- Where in `text` the first of the delimiters ends.
local function find_end(text, delimiters)
    local nearest
    for _, delimiter in ipairs(delimiters) do
        local last = select(2, text:find(delimiter, 1, true))
        nearest = last and math.min(last, nearest or last) or nearest
    end
    return nearest
end

-- `wanted` is a size, a delimiter, or {chunk, delimiter}. At the end it gives what is left.
function methods.read(self, wanted, timeout)
    local OVERLAP_BYTES = 64
    local options = type(wanted) == 'table' and wanted
        or {[type(wanted) == 'number' and 'chunk' or 'delimiter'] = wanted}
    local most, delimiters = options.chunk or options.size or math.huge, options.delimiter or {}
    delimiters = type(delimiters) == 'table' and delimiters or {delimiters}
    local deadline, pieces, size, tail =
        deadline_of(timeout), {self.pending}, #self.pending, self.pending
    local stop = find_end(tail, delimiters)
    while not stop and size < most do
        local piece = waiting(self, libc.read_some, nil, deadline)
        if not piece then
            self.pending = table.concat(pieces)
            return nil
        elseif piece == '' then
            break
        end
        tail, size, pieces[#pieces + 1] = tail:sub(-OVERLAP_BYTES) .. piece, size + #piece, piece
        stop = find_end(tail, delimiters)
    end
    local all = table.concat(pieces)
    stop = math.min(stop and size - #tail + stop or size, most)
    self.pending = all:sub(stop + 1)
    return all:sub(1, stop)
end

function methods.accept(self, timeout)
    local fd = waiting(self, libc.patiently, libc.READABLE, deadline_of(timeout),
        function(listening)
        return C.kvg_accept4(listening, nil, nil, FLAGS)
    end)
    return fd and wrap(fd)
end

local function describe(self, ask)
    local address, text = ffi.new('uint8_t[128]'), ffi.new('char[64]')
    if ask(self.descriptor, address, ffi.new('unsigned[1]', 127)) ~= 0 then
        return noted(self, nil)
    end
    local family = ffi.cast('uint16_t *', address)[0]
    if family == UNIX then
        return {family = 'AF_UNIX', host = 'unix/', port = ffi.string(address + 2)}
    end
    C.kvg_inet_ntop(family, address + (family == INTERNET and 4 or 8), text, 64)
    return {
        family = family == INTERNET6 and 'AF_INET6' or 'AF_INET', host = ffi.string(text),
        port = 256 * address[2] + address[3],
    }
end

function methods.name(self) return describe(self, C.kvg_getsockname) end
function methods.peer(self) return describe(self, C.kvg_getpeername) end

---- Making them ----

local function enable(fd, level, option)
    C.kvg_setsockopt(fd, level, option, ffi.new('int[1]', 1), 4)
end

-- Returns the socket and the address's bytes, or nil and why.
local function open(host, port)
    local address, fault
    if host == 'unix/' then
        address = ffi.string(ffi.new('uint16_t[1]', UNIX), 2) .. port .. '\0'
    else
        address, fault = libc.resolve(('%s:%s'):format(host:find(':') and '[' .. host .. ']'
            or host, port))
    end
    local fd = address and C.kvg_socket(ffi.cast('const uint16_t *', address)[0], STREAM + FLAGS, 0)
    if not fd or fd < 0 then
        return nil, fault or libc.strerror()
    end
    enable(fd, SOCKET_LEVEL, KEEP_ALIVE)
    enable(fd, TCP_LEVEL, NO_DELAY)
    return wrap(fd), address
end

local function give_up(socket, code)
    socket:close()
    ffi.errno(code)
    return nil, libc.strerror(code)
end

local sockets = {}

function sockets.tcp_connect(host, port, timeout)
    local socket, address = open(host, port)
    if not socket then
        return nil, address
    end
    local code = ffi.new('int[1]', C.kvg_connect(socket:fd(), address, #address) == 0 and 0
        or ffi.errno())
    if code[0] == libc.errors.EINPROGRESS then
        code[0] = libc.errors.ETIMEDOUT
        if socket:writable(timeout) then
            C.kvg_getsockopt(socket:fd(), SOCKET_LEVEL, SOCKET_ERROR, code,
                ffi.new('unsigned[1]', 4))
        end
    end
    if code[0] ~= 0 then
        return give_up(socket, code[0])
    end
    return socket
end

function sockets.socketpair(family, kind)
    local ends = ffi.new('int[2]')
    if family ~= 'AF_UNIX' or kind ~= 'SOCK_STREAM' then
        kernel.refuse('socket pairs other than AF_UNIX streams')
    elseif C.kvg_socketpair(UNIX, STREAM + FLAGS, 0, ends) ~= 0 then
        return nil
    end
    return wrap(ends[0]), wrap(ends[1])
end

function sockets.bind(host, port)
    -- A socket's file outlives the process that listened on it, and an empty file reserves a name.
    local existing = host == 'unix/' and kernel.host('fio').lstat(port)
    if existing and (existing:is_sock() or (existing:is_reg() and existing.size == 0)) then
        local answered = sockets.tcp_connect(host, port)
        if answered then
            answered:close()
        else
            C.kvg_unlink(port)
        end
    end
    local socket, address = open(host, port)
    if not socket then
        return nil, address
    end
    enable(socket:fd(), SOCKET_LEVEL, REUSE_ADDRESS)
    if C.kvg_bind(socket:fd(), address, #address) ~= 0
        or C.kvg_listen(socket:fd(), BACKLOG) ~= 0 then
        return give_up(socket, ffi.errno())
    end
    return socket
end

-- `handler` is a function, or {handler, name}. Each client has a fiber, and is closed at its end.
function sockets.tcp_server(host, port, handler)
    local server, fault = sockets.bind(host or '0.0.0.0', port)
    if not server then
        return nil, fault
    end
    handler = type(handler) == 'table' and handler.handler or handler
    local function serve(client)
        local ok, raised = pcall(handler, client, client:peer())
        client:close()
        return ok or error(raised, 0)
    end
    fiber.create(function()
        while server:fd() >= 0 do
            local client = server:accept()
            if client then
                fiber.create(serve, client)
            elseif server:fd() >= 0 then
                fiber.sleep(0.1) -- Descriptors have run out.
            end
        end
    end)
    return server, server:name()
end

return setmetatable(sockets, {
    __index = kernel.refusing('socket.', 'connect getaddrinfo iowait tcp'),
    __call = function() kernel.refuse('socket(), but only tcp_connect and tcp_server') end,
})
