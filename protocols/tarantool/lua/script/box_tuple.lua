-- The methods of tuples, which both realms share. Reading a field is in C.
local core, kernel = ...
local methods, metatable = core.tuple_methods, core.tuple_metatable

function methods.totable(self, first, last)
    local fields = {}
    for i = first or 1, math.min(last or #self, #self) do
        fields[#fields + 1] = self[i]
    end
    return fields
end

function methods.unpack(self, first, last)
    return unpack(methods.totable(self, first, last))
end

function methods.tomap(self, options)
    local map = options and options.names_only and {} or methods.totable(self)
    for name, number in pairs(core.tuple_names(self)) do
        if name ~= 0 then
            map[name] = self[number]
        end
    end
    return setmetatable(map, {__serialize = 'map'})
end

function methods.bsize(self)
    return #core.encode(self)
end

function methods.next(self, number)
    number = (number or 0) + 1
    if number <= #self then
        return number, self[number]
    end
end

function methods.pairs(self)
    return methods.next, self, 0
end
methods.ipairs = methods.pairs

-- findall([offset,] value)
function methods.findall(self, ...)
    local offset, value = 0, ...
    if select('#', ...) > 1 then
        offset, value = ...
    end
    local found = {}
    for i = offset + 1, #self do
        if self[i] == value then
            found[#found + 1] = i
        end
    end
    return found
end

function methods.find(self, ...)
    return methods.findall(self, ...)[1]
end

function methods.update(self, operations)
    return core.update_tuple(self, operations, false)
end

function methods.upsert(self, operations)
    return core.update_tuple(self, operations, true)
end

function methods.transform(self, first, removed, ...)
    first = first < 0 and #self + first + 1 or math.min(first, #self + 1)
    if first < 1 or removed < 0 then
        error('tuple.transform(): offset is out of bound', 2)
    end
    local fields = methods.totable(self, 1, first - 1)
    for i = 1, select('#', ...) do
        local value = select(i, ...)
        fields[#fields + 1] = value == nil and kernel.NULL or value
    end
    for i = first + removed, #self do
        fields[#fields + 1] = self[i]
    end
    return core.new_tuple(fields, {})
end

metatable.__metatable = false
metatable.__type = 'cdata'
metatable.__pairs, metatable.__ipairs = methods.pairs, methods.pairs
metatable.__tostring = core.show
-- Tarantool's are equal if they are the same stored tuple, which copies can only tell by its bytes.
metatable.__eq = function(left, right)
    return core.encode(left) == core.encode(right)
end
metatable.__newindex = function()
    error('Tuple is read-only', 2)
end
