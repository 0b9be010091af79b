-- The text console. Whoever reaches it is the operator, so it listens on loopback unless it is
-- given a host, and hangs up on a browser.
local core, kernel, realm = ...
local libc, eval = kernel.host('libc'), realm.modules.console.eval

local MOST_COMMAND_BYTES = 64 * 1024 * 1024

local console = {}

function console.delimiter(text)
    if text == nil then
        return core.self().delimiter or ''
    end
    core.self().delimiter = text
end

-- Gathers lines until they make a whole command. Nil at the end of the input.
local function read_command(read_line)
    local text, delimiter = '', console.delimiter()
    while true do
        local line = read_line(text ~= '')
        if not line or #text + #line > MOST_COMMAND_BYTES then
            return nil
        end
        text = text .. line:gsub('\r?\n$', '')
        if text:sub(1, 1) == '\\' then
            return text
        elseif delimiter ~= '' and text:sub(-#delimiter) == delimiter then
            return text:sub(1, -#delimiter - 1)
        elseif delimiter == '' and not (select(2, realm.compile_line(text))
            or ''):find("'<eof>'$") then
            return text
        end
        text = text .. '\n'
    end
end

local function converse(read_line, write, evaluate)
    repeat
        local command = read_command(read_line)
    until not command or not write(evaluate(command))
end

local function serve(client, peer)
    core.self().session = {
        id = core.new_session_id(), type = 'console',
        peer = peer and ('%s:%s'):format(peer.host, peer.port),
    }
    client:write(('%-63s\n%-63s\n'):format(('Tarantool %s (Lua console)'):format(core.version),
        "type 'help' for interactive help"))
    converse(function()
        local line = client:read{chunk = MOST_COMMAND_BYTES, delimiter = '\n'}
        local is_http = line and line:find('^%u+ [/*]%S* HTTP/%d')
        return line and line:sub(-1) == '\n' and not is_http and line
    end, function(text) return client:write(text) end, eval)
end

function console.listen(address)
    local parts = kernel.host('uri').parse(address or 0)
    if not (parts and parts.service) then
        error('Usage: console.listen(uri)', 2)
    end
    local server, fault =
        kernel.host('socket').tcp_server(parts.host or '127.0.0.1', parts.service, serve)
    return server or error(('failed to create server %s: %s'):format(address, fault), 2)
end

local remote

function console.connect(address, options)
    local connection = kernel.host('net_box').connect(address, options)
    remote = connection:is_connected() and connection or error(connection.error, 2)
    return true
end

-- On standard input, until that ends.
function console.start()
    local input = {descriptor = 0, pending = ''}
    core.self().session = {id = core.new_session_id(), type = 'repl'}
    converse(function(continues)
        if libc.C.kvg_isatty(0) == 1 then
            io.stdout:write(continues and '         > ' or 'tarantool> '):flush()
        end
        while not input.pending:find('\n') do -- It is a blocking descriptor.
            local piece = libc.wait(0, libc.READABLE) and libc.read_some(input, nil, math.huge)
            if piece == nil or piece == '' then
                break
            end
            input.pending = input.pending .. (piece or '')
        end
        local line, rest = input.pending:match('^([^\n]*\n?)(.*)')
        input.pending = rest
        return line ~= '' and line
    end, function(text)
        core.await_writes()
        return io.stdout:write(text, '\n'):flush()
    end, function(command)
        return remote and remote:eval("return require('console').eval(...)", {command})
            or eval(command)
    end)
end

return console
