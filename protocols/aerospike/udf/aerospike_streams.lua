-- Runs a stream UDF: calls it to learn its steps, then passes each record through those that are a
-- server's to run. Those are the steps up to the first `reduce`, which the client runs again with
-- all that follow. This chunk has the call's own globals, and runs before the module can change them.
local list, map, pairs, type, getmetatable, error = list, map, pairs, type, getmetatable, error
local collectgarbage = collectgarbage

local LARGE_STATE_KIB, RECORDS_PER_LOOK = 24 * 1024, 64

local function clone(value)
    local kind = getmetatable(value)
    if kind == "Map" then return map.clone(value) end
    if kind == "List" then return list.clone(value) end
    if type(value) ~= "table" then return value end
    local copy = {}
    for key, member in pairs(value) do copy[key] = member end
    return copy
end

-- Each of these makes a step that feeds the next one. A step is two functions: one takes a value,
-- and the other passes on what the step has gathered, after which it starts afresh.
local makers = {}

function makers.filter(give, finish, passes)
    return function(value)
        if passes(value) then give(value) end
    end, finish
end

function makers.map(give, finish, transform)
    return function(value)
        value = transform(value)
        if value ~= nil then give(value) end
    end, finish
end

local function fold(give, finish, start, combine)
    local result, started
    return function(value)
        if started then
            result = combine(result, value)
        else
            result, started = start(value), true
        end
    end, function()
        if result ~= nil then give(result) end
        result, started = nil, false
        finish()
    end
end

function makers.aggregate(give, finish, initial, combine)
    return fold(give, finish, function(value) return combine(clone(initial), value) end, combine)
end

function makers.reduce(give, finish, combine)
    return fold(give, finish, function(value) return value end, combine)
end

local stream, steps, reduced = {}, {}, false

for name, make in pairs(makers) do
    stream[name] = function(self, first, second)
        if not reduced then
            steps[#steps + 1] = function(give, finish) return make(give, finish, first, second) end
        end
        reduced = reduced or name == "reduce"
        return self
    end
end

function stream:groupby(key_of)
    local function add(groups, value)
        local key = key_of(value)
        local group = groups[key] or list()
        list.append(group, value)
        groups[key] = group
        return groups
    end
    return self:aggregate(map(), add):reduce(function(a, b) return map.merge(a, b, list.merge) end)
end

return function(read, write, udf, ...)
    if udf(stream, ...) ~= stream then error("a stream UDF must return its stream", 0) end
    local give, finish = write, function() end
    for i = #steps, 1, -1 do give, finish = steps[i](give, finish) end

    -- The client reduces whatever parts it is sent, so a result that grows large goes in several.
    -- The first partition is a part too: the original's results come by partition, and the Go client
    -- gives its callers numbers of another type if its own `reduce` has not run.
    local count, first_partition = 0, nil
    for record, partition in read do
        if count == 0 then first_partition = partition end
        count = count + 1
        local ends_part = first_partition and partition ~= first_partition
            or count % RECORDS_PER_LOOK == 0 and collectgarbage("count") > LARGE_STATE_KIB
        if reduced and ends_part then
            first_partition = nil
            finish()
        end
        give(record)
    end
    finish()
end
