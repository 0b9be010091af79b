-- Reads a script, and the files that it requires, for modules and parts of box that are not there.
-- It runs none of them, so it sees only names that are written out.
local _, kernel, realm = ...

-- Those whose members are the application's own.
local OPEN = kernel.set_of('box.space box.func box.sequence box.cfg box.info box.NULL')

-- A list of {text, line, is_string}, without the comments.
local function read_tokens(source)
    local tokens, at, line = {}, source:match('^#[^\n]*()') or 1, 1
    while at <= #source do
        local after, text, is_string
        local comment, level, body = source:match('^(%-?%-?)%[(=*)%[()', at)
        if level and comment ~= '-' then
            local first, last = source:find(']' .. level .. ']', body, true)
            after, is_string = (last or #source) + 1, true
            text = comment == '' and source:sub(body, (first or 0) - 1) or nil
        elseif source:find('^["\']', at) then
            after = at + 1
            while after <= #source and source:byte(after) ~= source:byte(at) do
                after = after + (source:sub(after, after) == '\\' and 2 or 1)
            end
            text, after, is_string = source:sub(at + 1, after - 1), after + 1, true
        else
            after = source:match('^%s+()', at) or source:match('^%-%-[^\n]*()', at)
            text = not after and (source:match('^[%w_]+', at) or source:match('^[=~.]+', at)
                or source:sub(at, at))
            after = after or at + #text
        end
        tokens[#tokens + 1] = text and {text = text, line = line, is_string = is_string} or nil
        line, at = line + select(2, source:sub(at, after - 1):gsub('\n', '')), after
    end
    return tokens
end

local function built_in(name)
    if package.loaded[name] or package.preload[name] then
        return require(name)
    end
end

-- Code that only asks whether something is there does not need it.
local ASKING = kernel.set_of('then and or == ~= =')

local function examine(path, seen, tell)
    local file = io.open(path, 'rb')
    local tokens = read_tokens(file and file:read('*a') or '')
    if file then
        file:close()
    end
    local function word(at)
        return tokens[at] and not tokens[at].is_string and tokens[at].text or ''
    end
    local roots = {box = {name = 'box', value = realm.box}}

    local function check_require(at)
        local given = tokens[at + (word(at + 1) == '(' and 2 or 1)]
        if not (given and given.is_string) or (word(at + 1) == '(' and word(at + 3) ~= ')') then
            return
        end
        local name = given.text
        local module, found = built_in(name), package.searchpath(name, package.path)
        if module then
            local is_whole = word(at + (word(at + 1) == '(' and 4 or 2)):find('^[^.(:]?[%w_]*$')
            if word(at - 1) == '=' and is_whole and word(at - 3) == 'local' then
                roots[word(at - 2)] = {name = name, value = module}
            end
        elseif found and not seen[found] then
            seen[found] = true
            examine(found, seen, tell)
        elseif not (found or package.searchpath(name, package.cpath)) then
            tell(path, given.line, ("there is no module '%s'"):format(name))
        end
    end

    local function check_members(at, root)
        local name, value = root.name, root.value
        while word(at + 1) == '.' and type(value) == 'table' and not OPEN[name] do
            at, name = at + 2, name .. '.' .. word(at + 2)
            local exists, member = pcall(function() return OPEN[name] or value[word(at)] end)
            if not exists or rawequal(member, realm.box.execute)
                or (rawequal(member, nil) and word(at + 1) == '(') then
                return not (exists and ASKING[word(at + 1)])
                    and tell(path, tokens[at].line, ('kvgate does not support %s'):format(name))
            end
            value = member
        end
    end

    for at = 1, #tokens do
        if word(at - 1) ~= '.' and word(at - 1) ~= ':' then
            if word(at) == 'require' then
                check_require(at)
            elseif word(at + 1) == '=' or word(at + 1) == ',' or word(at + 1) == ')' then
                -- It may be declared anew here, as something else.
                roots[word(at)] = word(at) == 'box' and roots.box or nil
            elseif roots[word(at)] then
                check_members(at, roots[word(at)])
            end
        end
    end
end

return function(path)
    local findings = {}
    kernel.search_in(path:match('^(.*)/') or '.')
    examine(path, {}, function(file, line, sentence)
        table.insert(findings, ('%s:%d: %s'):format(file, line, sentence))
    end)
    return findings
end
