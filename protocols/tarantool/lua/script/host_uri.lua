-- The module uri, for the addresses that box.cfg, net.box and the console take.
local _, kernel = ...

local uri = {}

-- {scheme, login, password, host, service, path, query, fragment, params, unix}, or nil.
function uri.parse(given)
    if type(given) == 'table' then
        local parts = uri.parse(given.uri or given[1])
        for name, value in pairs(parts and given.params or {}) do
            parts.params = parts.params or {}
            parts.params[name] = type(value) == 'table' and value or {value}
        end
        return parts
    end
    local parts, rest = {}, tostring(given)
    local function take(name, pattern)
        rest = rest:gsub(pattern, function(found)
            parts[name] = found
            return ''
        end, 1)
    end
    take('fragment', '#(.*)$')
    take('query', '%?(.*)$')
    take('scheme', '^(%a[%w+.-]*)://')
    take('login', '^([^/]*)@')
    if parts.login and parts.login:find(':') then
        parts.login, parts.password = parts.login:match('^(.-):(.*)')
    end
    for name, value in (parts.query or ''):gmatch('([^&=]+)=?([^&]*)') do
        parts.params = parts.params or {}
        parts.params[name] = parts.params[name] or {}
        table.insert(parts.params[name], value)
    end
    parts.unix = rest:match('^unix/:(.+)') or not parts.scheme and rest:match('^%.?/.*') or nil
    if parts.unix then
        parts.host, parts.service = 'unix/', parts.unix
        return parts
    end
    take('path', '(/.*)$')
    take('service', rest:find('^%d+$') and '(.*)' or ':(%w+)$')
    parts.host = rest:match('^%[(.*)%]$') or rest ~= '' and rest or nil
    return (parts.host or parts.service) and not rest:find('%s') and parts or nil
end

function uri.format(parts, with_password)
    local function either_side(before, part, after)
        return part and before .. part .. (after or '') or ''
    end
    local host = parts.host and parts.host:find(':') and '[' .. parts.host .. ']' or parts.host
    return either_side('', parts.scheme, '://')
        .. either_side('', parts.login, either_side(':', with_password and parts.password) .. '@')
        .. (host or '') .. either_side(host and ':' or '', parts.service) .. (parts.path or '')
        .. either_side('?', parts.query) .. either_side('#', parts.fragment)
end

function uri.escape(text)
    return (text:gsub('[^%w._~-]', function(character)
        return ('%%%02X'):format(character:byte())
    end))
end

function uri.unescape(text)
    return (text:gsub('%%(%x%x)', kernel.from_hex))
end

return uri
