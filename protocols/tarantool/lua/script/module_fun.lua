-- The part of the module fun that goes with space:pairs().
--
-- An iterator is (gen, param, state). gen(param, state) gives the next state and then the values,
-- or nil at the end.
local core, kernel, realm = ...

local MISSING = [[
    chain cycle drop_while duplicate grep index indexes intersperse is_prefix_of max_by min_by ones
    op operator partition product rands remove_if span split_at tabulate zeros zip
]]

local methods = {}
local metatable = {
    __metatable = false,
    __index = kernel.refusing('fun.', MISSING, methods),
    __call = function(self, param, state) return self.gen(param, state) end,
}
local iterators = kernel.weak_keys()

local function wrap(gen, param, state)
    local iterator = setmetatable({gen = gen, param = param, state = state}, metatable)
    iterators[iterator] = true
    return iterator, param, state
end
realm.wrap_iterator = wrap

local function next_in_array(array, at)
    if at < #array then
        return at + 1, array[at + 1]
    end
end

local function next_in_map(map, key)
    local next_key, value = next(map, key)
    return next_key, next_key, value
end

local function unwrap(source, param, state)
    if iterators[source] then
        return source.gen, source.param, source.state
    elseif type(source) == 'function' then
        return source, param, state
    elseif core.tuple_names(source) or (type(source) == 'table' and #source > 0) then
        return next_in_array, source, 0
    elseif type(source) == 'table' then
        return next_in_map, source, nil
    end
    error(("object %s of type '%s' is not iterable"):format(source, type(source)), 3)
end

local fun = {wrap = wrap}

function fun.iter(...)
    return wrap(unwrap(...))
end

function fun.range(first, last, step)
    if last == nil then
        first, last = first < 0 and -1 or 1, first
        step = first
    end
    step = step or (first <= last and 1 or -1)
    return wrap(function(_, before)
        local value = before + step
        if (last - value) * step >= 0 then
            return value, value
        end
    end, nil, first - step)
end

-- body(gen, param, state, ...) becomes a method, and a function that takes its iterator last.
local function define(names, argument_count, body)
    for name in names:gmatch('%S+') do
        methods[name] = function(self, ...)
            return body(self.gen, self.param, self.state, ...)
        end
        fun[name] = function(...)
            local gen, param, state = unwrap(select(argument_count + 1, ...))
            return body(gen, param, state, ...)
        end
    end
end

-- Calls visit(...) with each item's values, until it returns something.
local function visit_all(gen, param, state, visit)
    local function step(next_state, ...)
        if next_state == nil then
            return nil
        end
        local outcome = visit(...)
        if outcome ~= nil then
            return outcome
        end
        return step(gen(param, next_state))
    end
    return step(gen(param, state))
end

define('map', 1, function(gen, param, state, func)
    local function apply(next_state, ...)
        if next_state ~= nil then
            return next_state, func(...)
        end
    end
    return wrap(function(_, at) return apply(gen(param, at)) end, param, state)
end)

define('filter', 1, function(gen, param, state, test)
    local function sift(next_state, ...)
        if next_state == nil or test(...) then
            return next_state, ...
        end
        return sift(gen(param, next_state))
    end
    return wrap(function(_, at) return sift(gen(param, at)) end, param, state)
end)

define('take take_n take_while', 1, function(gen, param, state, bound)
    local counts = type(bound) == 'number'
    local function pass(taken, next_state, ...)
        if next_state ~= nil and (counts or bound(...)) then
            return {taken + 1, next_state}, ...
        end
    end
    return wrap(function(_, at)
        if not counts or at[1] < bound then
            return pass(at[1], gen(param, at[2]))
        end
    end, param, {0, state})
end)

define('enumerate', 0, function(gen, param, state)
    local function number(count, next_state, ...)
        if next_state ~= nil then
            return {count, next_state}, count, ...
        end
    end
    return wrap(function(_, at) return number(at[1] + 1, gen(param, at[2])) end, param, {0, state})
end)

define('drop drop_n', 1, function(gen, param, state, count)
    for _ = 1, count do
        state = gen(param, state)
        if state == nil then
            return wrap(next_in_array, {}, 0)
        end
    end
    return wrap(gen, param, state)
end)

local function reduce(gen, param, state, func, total)
    visit_all(gen, param, state, function(...) total = func(total, ...) end)
    return total
end
define('reduce foldl', 2, reduce)

define('each for_each foreach', 1, function(gen, param, state, func)
    visit_all(gen, param, state, function(...) func(...) end)
end)

local function define_reduction(names, func, make_start)
    define(names, 0, function(gen, param, state)
        return reduce(gen, param, state, func, make_start())
    end)
end

local function zero() return 0 end
local function empty() return {} end
local function nothing() return nil end

define_reduction('sum', function(sum, value) return sum + value end, zero)
define_reduction('length', function(count) return count + 1 end, zero)
define_reduction('min minimum', function(least, value)
    return (least == nil or value < least) and value or least
end, nothing)
define_reduction('max maximum', function(most, value)
    return (most == nil or value > most) and value or most
end, nothing)
define_reduction('totable', function(list, value)
    list[#list + 1] = value
    return list
end, empty)
define_reduction('tomap', function(map, key, value)
    map[key] = value
    return map
end, empty)

define('any some', 1, function(gen, param, state, test)
    return visit_all(gen, param, state, function(...) return test(...) or nil end) ~= nil
end)

define('all every', 1, function(gen, param, state, test)
    return visit_all(gen, param, state, function(...) return not test(...) or nil end) == nil
end)

define('nth', 1, function(gen, param, state, number)
    for _ = 2, number do
        state = gen(param, state)
        if state == nil then
            return nil
        end
    end
    return select(2, gen(param, state))
end)

function methods.unwrap(self)
    return self.gen, self.param, self.state
end

realm.modules.fun = kernel.lacking(fun, 'fun.', MISSING)
