-- box.cfg's option listen, for the program `tarantool`. Workers accept on the sockets made here.
local core, kernel = ...
local sockets, uri = kernel.host('socket'), kernel.host('uri')

local current = {}

local function list_addresses(value)
    local addresses = {}
    if type(value) == 'table' and value.uri == nil then
        for at, each in ipairs(value) do
            addresses[at] = value.params and {each, params = value.params} or each
        end
    elseif type(value) == 'table' then
        addresses[1] = value
    elseif value ~= nil then
        for each in tostring(value):gmatch('[^, ]+') do
            table.insert(addresses, each)
        end
    end
    for at, given in ipairs(addresses) do
        addresses[at] = uri.parse(given)
        if not (addresses[at] and addresses[at].service) then
            kernel.fail('CFG', 'listen', 'expected host:service or /unix.socket')
        elseif (((addresses[at].params or {}).transport or {})[1] or 'plain') ~= 'plain' then
            kernel.refuse("TLS in box.cfg's listen; it is set up under `tls` in kvgate's YAML file")
        end
    end
    return addresses
end

-- Returns nothing, or what has failed.
local function listen(addresses)
    core.stop_listening()
    local names = {}
    for at, address in ipairs(addresses) do
        local socket, fault = sockets.bind(address.host or '0.0.0.0', address.service)
        if not socket then
            return ('cannot listen on %s: %s'):format(uri.format(address), fault)
        end
        names[at] = uri.format{host = socket:name().host, service = socket:name().port}
        core.listen(at, socket:fd())
    end
    current, kernel.address = addresses, #names > 1 and names or names[1]
end

return function(value)
    local addresses = list_addresses(value)
    local fault = not kernel.same(addresses, current) and listen(addresses)
    if fault then
        listen(current)
        kernel.fail('CFG', 'listen', fault)
    end
end
