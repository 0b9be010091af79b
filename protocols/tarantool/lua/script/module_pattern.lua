-- Lua's patterns, for a client's code. The built-in matcher cannot be interrupted, and a short
-- pattern can keep it busy for years. So it is used only where its worst case is small, and the
-- rest goes to this one, which is slower but runs under the caps.
local byte, char, sub = string.byte, string.char, string.sub
local native_find = string.find

local MOST_NATIVE_STEPS = 2e8

local function is_cheap(text, pattern, plain)
    local size = #text + 1
    local steps = (not plain and byte(pattern) == 94 and 1 or size) * (#pattern + 1)
    local at = not plain and native_find(pattern, '[*+?%%-]')
    while at and steps <= MOST_NATIVE_STEPS do
        local symbol = sub(pattern, at, at)
        if symbol ~= '%' then
            steps = steps * (symbol == '?' and 2 or size)
        else
            at = at + 1
            steps = steps * (native_find(sub(pattern, at, at), '[b1-9]') and size or 1)
        end
        at = native_find(pattern, '[*+?%%-]', at + 1)
    end
    return steps <= MOST_NATIVE_STEPS
end

-- The bytes that a class such as %a or [^,] matches, as the built-in matcher sees them.
local function members_of(class)
    return setmetatable({}, {
        __index = function(members, code)
            members[code] = native_find(char(code), class) ~= nil
            return members[code]
        end,
    })
end

local function read_class(pattern, at)
    local first, last = sub(pattern, at, at), at
    if first == '%' then
        last = at + 1
    elseif first == '[' then
        last = at + (sub(pattern, at + 1, at + 1) == '^' and 2 or 1)
        repeat
            last = last + (sub(pattern, last, last) == '%' and 2 or 1)
        until last > #pattern or sub(pattern, last, last) == ']'
    elseif first ~= '.' then
        return {[byte(first)] = true}, at + 1
    end
    if last > #pattern then
        error(first == '%' and "malformed pattern (ends with '%')"
            or "malformed pattern (missing ']')", 0)
    end
    return members_of(sub(pattern, at, last)), last + 1
end

-- A list of steps, each {kind, ...}, with `anchored` and the count of `captures`.
local function compile(pattern, plain, unanchorable)
    local steps, open = {captures = 0}, {}
    steps.anchored = not plain and not unanchorable and sub(pattern, 1, 1) == '^'
    local at = steps.anchored and 2 or 1
    while at <= #pattern do
        local one, two = sub(pattern, at, at), sub(pattern, at, at + 1)
        local step, members
        if plain then
            step, at = {'one', {[byte(one)] = true}}, at + 1
        elseif one == '(' then
            steps.captures = steps.captures + 1
            open[#open + 1] = two ~= '()' and steps.captures or nil
            step, at = {'open', steps.captures}, at + (two == '()' and 2 or 1)
        elseif one == ')' then
            step, at = {'close', table.remove(open) or error('invalid pattern capture', 0)}, at + 1
        elseif one == '$' and at == #pattern then
            step, at = {'end'}, at + 1
        elseif two == '%b' then
            step, at = {'balanced', byte(pattern, at + 2, at + 3)}, at + 4
        elseif two == '%f' then
            members, at = read_class(pattern, at + 2)
            step = {'frontier', members}
        elseif native_find(two, '^%%%d') then
            step, at = {'again', tonumber(sub(two, 2))}, at + 2
        else
            members, at = read_class(pattern, at)
            local repeats = native_find(sub(pattern, at, at), '[*+?-]')
            step, at = {repeats and sub(pattern, at, at) or 'one', members},
                at + (repeats and 1 or 0)
        end
        steps[#steps + 1] = step
    end
    if #open > 0 then
        error('unfinished capture', 0)
    end
    return steps
end

local function skip_balanced(text, at, opening, closing)
    if byte(text, at) ~= opening then
        return nil
    end
    local depth = 1
    for i = at + 1, #text do
        local code = byte(text, i)
        depth = depth + (code == closing and -1 or code == opening and 1 or 0)
        if depth == 0 then
            return i + 1
        end
    end
end

-- The position after a match of the steps from `first` on. Captures go in `starts` and `ends`.
local function match_from(steps, first, text, at, starts, ends)
    for number = first, #steps do
        local kind, detail = steps[number][1], steps[number][2]
        if kind == 'one' then
            at = at <= #text and detail[byte(text, at)] and at + 1
        elseif kind == 'open' then
            starts[detail] = at
        elseif kind == 'close' then
            ends[detail] = at
        elseif kind == 'end' then
            at = at > #text and at
        elseif kind == 'balanced' then
            at = skip_balanced(text, at, detail, steps[number][3])
        elseif kind == 'frontier' then
            at = not detail[at > 1 and byte(text, at - 1) or 0] and detail[byte(text, at) or 0]
                and at
        elseif kind == 'again' then
            local earlier = sub(text, starts[detail],
                (ends[detail] or error('invalid capture index', 0)) - 1)
            at = sub(text, at, at + #earlier - 1) == earlier and at + #earlier
        elseif kind == '-' then
            for stop = at, #text + 1 do
                local after = match_from(steps, number + 1, text, stop, starts, ends)
                if after or stop > #text or not detail[byte(text, stop)] then
                    return after
                end
            end
        else
            local longest, most = at, kind == '?' and math.min(at, #text) or #text
            while longest <= most and detail[byte(text, longest)] do
                longest = longest + 1
            end
            for stop = longest, at + (kind == '+' and 1 or 0), -1 do
                local after = match_from(steps, number + 1, text, stop, starts, ends)
                if after then
                    return after
                end
            end
            return nil
        end
        if not at then
            return nil
        end
    end
    return at
end

-- The start and the end of the first match from `from` on, and the list of its captures.
local function search(steps, text, from)
    local starts, ends = {}, {}
    for at = from, steps.anchored and from or #text + 1 do
        local after = match_from(steps, 1, text, at, starts, ends)
        if after then
            local captures = {}
            for i = 1, steps.captures do
                captures[i] = ends[i] and sub(text, starts[i], ends[i] - 1) or starts[i]
            end
            return at, after - 1, captures
        end
    end
end

local function captures_or_whole(text, first, last, captures)
    return #captures > 0 and captures or {sub(text, first, last)}
end

local function start_of(text, init)
    init = init or 1
    return math.min(math.max(init < 0 and #text + init + 1 or init, 1), #text + 1)
end

local slow = {}

function slow.find(text, pattern, init, plain)
    local first, last, captures = search(compile(pattern, plain), text, start_of(text, init))
    if first then
        return first, last, unpack(captures)
    end
    return nil
end

function slow.match(text, pattern, init)
    local first, last, captures = search(compile(pattern), text, start_of(text, init))
    if first then
        return unpack(captures_or_whole(text, first, last, captures))
    end
    return nil
end

function slow.gmatch(text, pattern)
    local steps, from = compile(pattern, false, true), 1
    return function()
        local first, last, captures = search(steps, text, from)
        if first then
            from = math.max(last + 1, first + 1)
            return unpack(captures_or_whole(text, first, last, captures))
        end
    end
end

local function replacement_for(replacement, whole, captures)
    if type(replacement) == 'function' then
        return replacement(unpack(captures)) or whole
    elseif type(replacement) == 'table' then
        return replacement[captures[1]] or whole
    end
    return (string.gsub(replacement, '%%(.)', function(code)
        local number = tonumber(code)
        return number == 0 and whole or not number and code
            or captures[number] or error('invalid capture index', 0)
    end))
end

function slow.gsub(text, pattern, replacement, most)
    local steps, pieces, count, copied, from = compile(pattern), {}, 0, 0, 1
    while count < (most or math.huge) do
        local first, last, captures = search(steps, text, from)
        if not first then
            break
        end
        pieces[#pieces + 1] = sub(text, copied + 1, first - 1)
        pieces[#pieces + 1] = replacement_for(replacement, sub(text, first, last),
            captures_or_whole(text, first, last, captures))
        count, copied, from = count + 1, last, math.max(last + 1, first + 1)
        if steps.anchored then
            break
        end
    end
    pieces[#pieces + 1] = sub(text, copied + 1)
    return table.concat(pieces), count
end

local bounded = {dump = false}
for name, fallback in pairs(slow) do
    local native = string[name]
    bounded[name] = function(text, pattern, third, fourth)
        text, pattern = sub(text, 1), sub(pattern, 1)
        local plain = name == 'find' and fourth
        return (is_cheap(text, pattern, plain) and native or fallback)(text, pattern, third, fourth)
    end
end
return bounded
