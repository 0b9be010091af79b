-- What a client may see of the operator's values: tables through read-only proxies, a library as
-- the client's own copy of it, and a C function, a host_ script's or a pointer not at all.
local _, kernel = ...
local raw_type, raw_next = kernel.raw_type, next

-- From the operator's library to the client's copy, or to false if clients have none.
local counterpart = {}
local client_libraries = {}

local function pair_up(operators, clients)
    counterpart[operators] = clients or false
    if raw_type(operators) == 'table' and clients then
        client_libraries[clients] = true
        for name, value in raw_next, operators do
            local kind = raw_type(value)
            if (kind == 'table' or kind == 'function') and counterpart[value] == nil then
                pair_up(value, rawget(clients, name))
            end
        end
    end
end

local origins = kernel.weak_keys()
local function origin_of(func)
    if not origins[func] then
        local info = debug.getinfo(func, 'S')
        origins[func] = (info.what == 'C' or info.linedefined < 0
            or info.source:sub(1, 14) == '@builtin/host_') and 'native'
            or info.source:sub(1, 9) == '@builtin/' and 'library'
            or 'application'
    end
    return origins[func]
end

local new_proxy, targets
local proxies = setmetatable({}, {__mode = 'kv'})

local function view(value)
    local kind = raw_type(value)
    if kind == 'cdata' then
        return (kernel.is_integer64(value) or kernel.is_decimal(value) or value == nil) and value
            or nil
    elseif kind == 'userdata' then
        return type(value) ~= 'userdata' and value or nil
    elseif kind == 'thread' then
        return nil
    elseif kind ~= 'table' and kind ~= 'function' then
        return value
    elseif counterpart[value] ~= nil then
        return counterpart[value] or nil
    elseif kind == 'function' then
        return origin_of(value) ~= 'native' and value or nil
    end
    local proxy = proxies[value] or new_proxy(value)
    proxies[value] = proxy
    return proxy
end

-- A plain table that the operator's code hands over is the client's to keep.
local function view_results(...)
    local results, count = {...}, select('#', ...)
    for i = 1, count do
        local value = results[i]
        if raw_type(value) ~= 'table' or counterpart[value] ~= nil
            or getmetatable(value) ~= nil then
            results[i] = view(value)
        end
    end
    return unpack(results, 1, count)
end

-- `func` is given the real object only as the `self` of its own method.
local function view_member(owner, value)
    local func = view(value)
    if raw_type(func) ~= 'function' or not rawequal(func, value) then
        return func
    end
    return function(...)
        if owner ~= nil and rawequal((...), owner) then
            return view_results(func(targets[owner], select(2, ...)))
        end
        return view_results(func(...))
    end
end

local function proxy_pairs(proxy)
    local key, value
    return function()
        repeat
            key, value = raw_next(targets[proxy], key)
        until key == nil or (not rawequal(view(key), nil) and not rawequal(view(value), nil))
        return view(key), view_member(proxy, value)
    end
end

new_proxy, targets = kernel.class{
    __type = 'table',
    __index = function(self, key) return view_member(self, targets[self][key]) end,
    __len = function(self) return #targets[self] end,
    __call = function(self, ...) return view_results(targets[self](...)) end,
    __pairs = proxy_pairs,
    __ipairs = function(self)
        return function(_, i)
            if i < #self then
                return i + 1, self[i + 1]
            end
        end, self, 0
    end,
    __newindex = function()
        error("a client's code cannot change the init script's tables", 2)
    end,
    __serialize = function(self)
        local metatable = debug.getmetatable(targets[self])
        local method = metatable and rawget(metatable, '__serialize')
        if raw_type(method) == 'function' then
            return view(method(targets[self]))
        end
        return setmetatable(kernel.copy(self), {__serialize = method})
    end,
}

return {
    view = view,
    view_member = view_member,
    pair_up = pair_up,
    origin_of = origin_of,
    counterpart = counterpart,
    client_libraries = client_libraries,
    targets = targets,
}
