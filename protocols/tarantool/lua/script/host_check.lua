-- Reads a script, and the files that it requires, for modules and parts of box that are not there,
-- and for what it defines. It runs none of them, so it sees only names that are written out.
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

local function operators_module(name)
    if package.loaded[name] or package.preload[name] then
        return require(name)
    end
end

-- Code that only asks whether something is there does not need it.
local ASKING = kernel.set_of('then and or == ~= =')

local util = require('jit.util')

local READS_GLOBAL = bit.band(util.funcbc(loadstring('return g'), 1), 0xff)
local SETS_GLOBAL = bit.band(util.funcbc(loadstring('g = nil'), 2), 0xff)

-- Adds the globals that a function, or one inside it, reads or sets by the given instruction.
local function add_globals(func, opcode, found)
    for at = 1, util.funcinfo(func).bytecodes - 1 do
        local instruction = util.funcbc(func, at)
        if bit.band(instruction, 0xff) == opcode then
            found[util.funck(func, -1 - bit.rshift(instruction, 16))] = true
        end
    end
    for at = 1, util.funcinfo(func).gcconsts do
        local constant = util.funck(func, -at)
        if type(constant) == 'proto' then
            add_globals(constant, opcode, found)
        end
    end
    return found
end

-- Calls tell(line, sentence), and required(name, line) for each module that `built_in` lacks.
local function examine(tokens, roots, built_in, required, tell)
    local function word(at)
        return tokens[at] and not tokens[at].is_string and tokens[at].text or ''
    end

    local function check_require(at)
        local given = tokens[at + (word(at + 1) == '(' and 2 or 1)]
        if not (given and given.is_string) or (word(at + 1) == '(' and word(at + 3) ~= ')') then
            return
        end
        local name = given.text
        local module = built_in(name)
        if module then
            local is_whole = word(at + (word(at + 1) == '(' and 4 or 2)):find('^[^.(:]?[%w_]*$')
            if word(at - 1) == '=' and is_whole and word(at - 3) == 'local' then
                roots[word(at - 2)] = {name = name, value = module}
            end
        else
            required(name, given.line)
        end
    end

    local function check_members(at, root)
        local name, value = root.name, root.value
        while word(at + 1) == '.' and type(value) == 'table' and not OPEN[name] do
            at, name = at + 2, name .. '.' .. word(at + 2)
            local exists, member = pcall(function() return OPEN[name] or value[word(at)] end)
            if not exists or rawequal(member, roots.box.value.execute)
                or (rawequal(member, nil) and word(at + 1) == '(') then
                return not (exists and ASKING[word(at + 1)])
                    and tell(tokens[at].line, ('kvgate does not support %s'):format(name))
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

local function survey_file(path, found)
    local file = io.open(path, 'rb')
    local tokens = read_tokens(file and file:read('*a') or '')
    if file then
        file:close()
    end
    found.files[path] = true
    for _, token in ipairs(tokens) do
        found.words[token.text] = true
    end
    add_globals(loadfile(path) or loadstring(''), SETS_GLOBAL, found.globals)
    local function tell(line, sentence)
        table.insert(found.findings, ('%s:%d: %s'):format(path, line, sentence))
    end
    local globals = {box = {name = 'box', value = realm.box}}
    examine(tokens, globals, operators_module, function(name, line)
        local other = package.searchpath(name, package.path)
        if other and not found.files[other] then
            survey_file(other, found)
        elseif not (other or package.searchpath(name, package.cpath)) then
            tell(line, ("there is no module '%s'"):format(name))
        end
    end, tell)
end

local check = {}

-- The sentences on what is missing, and the sets of the globals that it sets and of all its words.
function check.survey(path)
    local found, search_path = {findings = {}, globals = {}, words = {}, files = {}}, package.path
    kernel.search_in(path:match('^(.*)/') or '.')
    survey_file(path, found)
    package.path = search_path
    return found
end

-- Why a client could not send this code, or nil. is_global(name) is for the application's.
function check.vet(text, is_global)
    local client, chunk = kernel.client_realm, load(text, '=eval', 't')
    local objection
    local function tell(_, sentence)
        objection = objection or sentence
    end
    local roots = {box = {name = 'box', value = client.box}}
    for _, name in ipairs{'os', 'debug'} do
        roots[name] = {name = name, value = client.globals[name]}
    end
    local tokens = read_tokens(chunk and text or '')
    examine(tokens, roots, function(name) return client.modules[name] end,
        function(name) tell(0, ("a client's code has no module '%s'"):format(name)) end, tell)
    local own = chunk and add_globals(chunk, SETS_GLOBAL, {})
    for name in pairs(chunk and add_globals(chunk, READS_GLOBAL, {}) or {}) do
        if client.globals[name] == nil and not is_global(name) and not own[name] then
            tell(0, ("a client's code has no global '%s'"):format(name))
        end
    end
    return objection
end

return check
