-- The module fun, which space:pairs() also uses.
--
-- An iterator is (gen, param, state). gen(param, state) gives the next state and then the values,
-- or nil at the end.
local core, kernel, realm = ...

local methods = {}
local metatable = {
    __metatable = false,
    __index = methods,
    __tostring = function() return '<generator>' end,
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

local function next_in_string(text, at)
    if at < #text then
        return at + 1, text:sub(at + 1, at + 1)
    end
end

local function unwrap(source, param, state)
    if iterators[source] then
        return source.gen, source.param, source.state
    elseif type(source) == 'function' then
        return source, param, state
    elseif core.tuple_names(source) or (type(source) == 'table' and #source > 0) then
        return next_in_array, source, 0
    elseif type(source) == 'string' then
        return next_in_string, source, 0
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

local function filter(gen, param, state, test)
    local function sift(next_state, ...)
        if next_state == nil or test(...) then
            return next_state, ...
        end
        return sift(gen(param, next_state))
    end
    return wrap(function(_, at) return sift(gen(param, at)) end, param, state)
end
define('filter remove_if', 1, filter)

define('grep', 1, function(gen, param, state, test)
    return filter(gen, param, state,
        type(test) == 'string' and function(text) return text:find(test) end or test)
end)

define('partition', 1, function(gen, param, state, test)
    return filter(gen, param, state, test),
        filter(gen, param, state, function(...) return not test(...) end)
end)

local function take(gen, param, state, bound)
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
end
define('take take_n take_while', 1, take)

local function enumerate(gen, param, state)
    local function number(count, next_state, ...)
        if next_state ~= nil then
            return {count, next_state}, count, ...
        end
    end
    return wrap(function(_, at) return number(at[1] + 1, gen(param, at[2])) end, param, {0, state})
end
define('enumerate', 0, enumerate)

local function drop(gen, param, state, bound)
    local function passes(next_state, ...)
        return next_state, next_state ~= nil and (type(bound) == 'number' or bound(...))
    end
    for _ = 1, type(bound) == 'number' and bound or math.huge do
        local next_state, passed = passes(gen(param, state))
        if next_state == nil then
            return wrap(next_in_array, {}, 0)
        elseif not passed then
            break
        end
        state = next_state
    end
    return wrap(gen, param, state)
end
define('drop drop_n drop_while', 1, drop)

define('split split_at span', 1, function(gen, param, state, bound)
    return take(gen, param, state, bound), drop(gen, param, state, bound)
end)

define('tail cdr', 0, function(gen, param, state) return drop(gen, param, state, 1) end)

define('head car', 0, function(gen, param, state)
    local function first(next_state, ...)
        if next_state == nil then
            error('head: iterator is empty', 0)
        end
        return ...
    end
    return first(gen(param, state))
end)

define('is_null', 0, function(gen, param, state) return gen(param, state) == nil end)

local function indexes(gen, param, state, wanted)
    return filter(enumerate(gen, param, state), nil, {0, state}, function(_, value)
        return value == wanted
    end):map(function(number) return number end)
end
define('indexes indices elem_indexes elem_indices', 1, indexes)
define('index index_of elem_index', 1, function(...) return indexes(...):nth(1) end)

define('intersperse', 1, function(gen, param, state, between)
    local function give(gave_item, before, next_state, ...)
        if next_state == nil then
            return nil
        elseif gave_item then
            return {false, before}, between
        end
        return {true, next_state}, ...
    end
    return wrap(function(_, at) return give(at[1], at[2], gen(param, at[2])) end, param,
        {false, state})
end)

define('cycle', 0, function(gen, param, state)
    local function again(next_state, ...)
        if next_state == nil then
            return gen(param, state)
        end
        return next_state, ...
    end
    return wrap(function(_, at) return again(gen(param, at)) end, param, state)
end)

-- The last argument may have brought its param and its state along.
local function sources_of(...)
    local count, sources = select('#', ...), {}
    if count >= 3 and iterators[select(count - 2, ...) or false]
        and rawequal(select(count - 2, ...).state, (select(count, ...))) then
        count = count - 2
    end
    for at = 1, count do
        sources[at] = {unwrap((select(at, ...)))}
    end
    return sources
end

function fun.zip(...)
    local sources = sources_of(...)
    return wrap(function(_, before)
        local states, values = {}, {}
        for at, source in ipairs(sources) do
            states[at], values[at] = source[1](source[2], before[at] or source[3])
            if states[at] == nil then
                return nil
            end
        end
        return #sources > 0 and states or nil, unpack(values, 1, #sources)
    end, nil, {})
end

function fun.chain(...)
    local sources = sources_of(...)
    local function step(at, next_state, ...)
        local source = sources[at + 1]
        if next_state ~= nil then
            return {at, next_state}, ...
        elseif source then
            return step(at + 1, source[1](source[2], source[3]))
        end
    end
    return wrap(function(_, at)
        local source = sources[at[1]]
        if source then
            return step(at[1], source[1](source[2], at[2]))
        end
        return step(0)
    end, nil, {0})
end

function fun.is_prefix_of(prefix, whole)
    return fun.zip(prefix, whole):take_while(function(a, b) return a == b end):length()
        == fun.length(prefix)
end
methods.zip, methods.chain, methods.is_prefix_of = fun.zip, fun.chain, fun.is_prefix_of

function fun.tabulate(func)
    return wrap(function(_, count) return count + 1, func(count) end, nil, 0)
end

function fun.duplicate(...)
    local values = kernel.pack(...)
    return fun.tabulate(function() return unpack(values, 1, values.count) end)
end
fun.replicate, fun.xrepeat = fun.duplicate, fun.duplicate

function fun.zeros() return fun.duplicate(0) end
function fun.ones() return fun.duplicate(1) end

function fun.rands(first, last)
    return fun.tabulate(function()
        return first and math.random(last and first or 0, (last or first) - 1) or math.random()
    end)
end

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

define_reduction('sum', function(sum, value) return sum + value end, zero)
define_reduction('length', function(count) return count + 1 end, zero)
define_reduction('product', function(product, value) return product * value end,
    function() return 1 end)

local function choose(gen, param, state, better)
    local best = reduce(gen, param, state, function(chosen, value)
        return chosen == nil and value or better(chosen, value)
    end)
    return best == nil and error('the iterator is empty', 0) or best
end
define('min_by minimum_by max_by maximum_by', 1, choose)
define('min minimum', 0, function(gen, param, state)
    return choose(gen, param, state, function(a, b) return b < a and b or a end)
end)
define('max maximum', 0, function(gen, param, state)
    return choose(gen, param, state, function(a, b) return b > a and b or a end)
end)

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

fun.operator = {
    lt = function(a, b) return a < b end,
    le = function(a, b) return a <= b end,
    eq = function(a, b) return a == b end,
    ne = function(a, b) return a ~= b end,
    ge = function(a, b) return a >= b end,
    gt = function(a, b) return a > b end,
    add = function(a, b) return a + b end,
    sub = function(a, b) return a - b end,
    mul = function(a, b) return a * b end,
    div = function(a, b) return a / b end,
    truediv = function(a, b) return a / b end,
    floordiv = function(a, b) return math.floor(a / b) end,
    intdiv = function(a, b) return (math.modf(a / b)) end,
    mod = function(a, b) return a % b end,
    pow = function(a, b) return a ^ b end,
    neq = function(a) return -a end,
    unm = function(a) return -a end,
    concat = function(a, b) return a .. b end,
    len = function(a) return #a end,
    length = function(a) return #a end,
    land = function(a, b) return a and b end,
    lor = function(a, b) return a or b end,
    lnot = function(a) return not a end,
    truth = function(a) return not not a end,
}
fun.op = fun.operator

-- require('fun')() makes them all globals.
realm.modules.fun = setmetatable(fun, {
    __call = function(_, overrides)
        for name, func in pairs(fun) do
            if overrides or rawget(realm.globals, name) == nil then
                rawset(realm.globals, name, func)
            end
        end
    end,
})
