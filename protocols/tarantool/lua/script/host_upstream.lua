-- What proxy/host.c asks of Lua. Each verb takes a string, and returns one or nothing.
local core, kernel = ...
local model = kernel.host('upstream_model')

local STALE_S = 5
local verbs = {}

---- The schema ----

-- By store: {theirs, the stamp under which it was pulled}.
local mirrors = {}

local function mirror()
    local store = core.upstream()
    mirrors[store] = mirrors[store] or {}
    return mirrors[store]
end

-- What both sides have had, as {['kind name'] = true}.
local function note_shared(theirs)
    local shared = core.get_record('upstream', 'shared') or {}
    local now = kernel.copy(shared)
    local function note(kind, ours, others)
        for name in pairs(ours) do
            now[kind .. ' ' .. name] = true
        end
        for key in pairs(shared) do
            local name = key:match('^' .. kind .. ' (.*)')
            name = kind == 'space' and tonumber(name) or name
            if name and not (ours[name] or (others or {})[name]
                or kind == 'space' and kernel.definitions[name]) then
                now[key] = nil
            end
        end
    end
    note('space', model.our_spaces(), theirs.spaces)
    if core.is_upstreams() then
        note('func', kernel.functions, theirs.functions)
        note('sequence', kernel.sequences, theirs.sequences)
        note('user', model.our_users(), theirs.users)
        note('marker', model.our_markers(), theirs.markers)
    end
    if not kernel.same(now, shared) then
        core.put_record('upstream', 'shared', now)
    end
    return function(kind, name) return now[kind .. ' ' .. name] end
end

function verbs.pull(packed)
    local known = mirror()
    local theirs = model.read_theirs(packed, known.theirs)
    local is_new = theirs ~= known.theirs or known.stamp ~= core.catalog_stamp()
    known.theirs, known.stamp = theirs, nil
    kernel.host('upstream_pull')(theirs, is_new)
    if is_new then
        note_shared(theirs)
    end
    known.stamp = core.catalog_stamp()
end

function verbs.push(packed)
    local known = mirror()
    known.theirs, known.stamp = model.read_theirs(packed, known.theirs), nil
    local theirs = known.theirs
    if not (theirs.users and theirs.functions and theirs.sequences and theirs.markers) then
        error(theirs.lacks[#theirs.lacks].text, 0)
    end
    local steps = kernel.host('upstream_push')(theirs, note_shared(theirs))
    return #steps > 0 and core.encode(steps) or nil
end

---- The application, which must not run yet ----

local survey

local function application()
    if not survey or kernel.now() - survey.at > STALE_S or survey.reloads ~= kernel.reloads then
        survey = core.init ~= '' and kernel.host('check').survey(core.init)
            or {findings = {}, globals = {}, words = {}}
        survey.at, survey.reloads = kernel.now(), kernel.reloads
    end
    return survey
end

local function is_global(name)
    local found = application()
    return found.globals[name] or (found.words._G and found.words[name])
end

function verbs.vet_call(name)
    local root, last = name:match('^[^.:]*'), name:match('[^.:]*$')
    if (kernel.functions[name] or {}).body or (is_global(root) and application().words[last])
        or kernel.is_defined(name) then
        return nil
    end
    return core.init == '' and 'there is no `tarantool.init` to define it'
        or '`tarantool.init` does not define it, and kvgate has none such for a client'
end

function verbs.vet_code(text)
    return kernel.host('check').vet(text, is_global)
end

-- Returns the sentences, as one string of MessagePack after another.
function verbs.list_lacks(with_system)
    local sentences = {}
    for _, lack in ipairs((mirror().theirs or {}).lacks or {}) do
        if lack.space and core.is_upstreams(lack.space) or not lack.space and with_system ~= '' then
            table.insert(sentences, core.encode(lack.text))
        end
    end
    for _, finding in ipairs(with_system ~= '' and application().findings or {}) do
        table.insert(sentences, core.encode(finding))
    end
    return table.concat(sentences)
end

return verbs
