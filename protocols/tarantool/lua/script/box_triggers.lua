-- Lists of triggers, and the writes that run them.
local core, kernel = ...
local fail, transactions = kernel.fail, kernel.transactions

local INSERT, UPSERT, DELETE, MOST_NESTING = 2, 9, 5, 8
local OPERATIONS = {[INSERT] = 'INSERT', [3] = 'REPLACE', [4] = 'UPDATE', [DELETE] = 'DELETE',
    [UPSERT] = 'UPSERT'}

-- A client's function stays under the caps, in whoever's fiber it runs.
function kernel.new_trigger(realm, func, name)
    if type(func) ~= 'function' and not (type(func) == 'table' and getmetatable(func)) then
        fail('ILLEGAL_PARAMS', 'trigger reset: incorrect arguments')
    end
    return {func = func, name = name, trusted = realm.trusted and not kernel.is_clients(func)}
end

function kernel.run_trigger(trigger, ...)
    if trigger.trusted then
        return trigger.func(...)
    end
    return core.call_sandboxed(trigger.func, ...)
end

-- Every list, for a reload to go through.
kernel.trigger_lists = kernel.weak_keys()

-- `triggers` is replaced, never changed, so that one may remove itself as it runs. The newest runs
-- first. `changed` is called afterwards.
function kernel.new_trigger_list(changed)
    local list = {triggers = {}, changed = changed or function() end}
    kernel.trigger_lists[list] = true
    return list
end

function kernel.remove_triggers(list, test)
    local kept = {}
    for _, trigger in ipairs(list.triggers) do
        kept[#kept + 1] = not test(trigger) and trigger or nil
    end
    list.triggers = kept
    list.changed(list)
end

function kernel.run_triggers(list, ...)
    for _, trigger in ipairs(list.triggers) do
        kernel.run_trigger(trigger, ...)
    end
end

-- As in on_replace(new, old, name) or on_replace{func, name}. With neither, it lists the functions.
function kernel.set_trigger(realm, list, new, old, name)
    if type(new) == 'table' and not getmetatable(new) then
        new, name = new.func, new.name
    end
    local triggers, place = kernel.copy(list.triggers), nil
    for at, trigger in ipairs(triggers) do
        if name ~= nil and trigger.name == name
            or name == nil and rawequal(trigger.func, old or new) then
            place = at
        end
    end
    if new == nil and old == nil and name == nil then
        for at, trigger in ipairs(triggers) do
            triggers[at] = realm.trusted and trigger.func or kernel.view(trigger.func)
        end
        return triggers
    elseif old ~= nil and name == nil and not place then
        error('trigger reset: Trigger is not found', 3)
    end
    local added = new ~= nil and kernel.new_trigger(realm, new, name)
    if place then
        table.remove(triggers, place)
    end
    if added then
        table.insert(triggers, place or 1, added)
    end
    list.triggers = triggers
    list.changed(list)
    return new
end

---- Spaces ----

-- By a space's id: {before_replace, on_replace, disabled}.
local of_space = {}

-- Tells the workers whether to send the space's writes here.
function kernel.review_scripting(space_id)
    local needed = false
    for _, holders in ipairs{of_space, kernel.referrers} do
        for id, holder in pairs(holders) do
            needed = needed or id % core.TRIGGER_SLOTS == space_id % core.TRIGGER_SLOTS
                and (holders ~= of_space
                    or #holder.before_replace.triggers + #holder.on_replace.triggers > 0)
        end
    end
    core.set('triggers', needed, space_id)
end

function kernel.space_triggers(space_id)
    local function changed() kernel.review_scripting(space_id) end
    of_space[space_id] = of_space[space_id] or {
        before_replace = kernel.new_trigger_list(changed),
        on_replace = kernel.new_trigger_list(changed),
    }
    return of_space[space_id]
end

table.insert(kernel.schema_listeners, function(space_id, definition)
    if definition == nil and of_space[space_id] then
        of_space[space_id] = nil
        kernel.review_scripting(space_id)
    end
end)

local NO_TRIGGERS = {before_replace = {triggers = {}}, on_replace = {triggers = {}}}

-- Returns the tuple to store, and whether a trigger has asked for the old one.
local function ask_triggers(list, names, old, new, ...)
    local keeps_old = false
    for _, trigger in ipairs(list.triggers) do
        local results = kernel.pack(kernel.run_trigger(trigger, old, new, ...))
        local given = results[1]
        if results.count > 0 then
            if given ~= nil and not core.tuple_names(given) and type(given) ~= 'table' then
                fail('BEFORE_REPLACE_RET')
            end
            keeps_old = rawequal(given, old) or (given == nil and old == nil)
            new = keeps_old and old or rawequal(given, new) and new
                or given ~= nil and core.new_tuple(given, names) or nil
        end
    end
    return new, keeps_old
end

local function write(kind, space_id, index_id, index_base, first, operations)
    local definition, names = kernel.definitions[space_id], kernel.names_of[space_id]
    local lists = of_space[space_id]
    lists = lists and not lists.disabled and lists or NO_TRIGGERS
    if kind <= 3 or kind == UPSERT then
        first = kernel.compute_defaults(definition, first)
    end
    local old, proposed = core.preview(space_id, index_id, names, first, operations, kind,
        index_base)
    if old == nil and proposed == nil then
        return nil
    end
    local new, keeps_old =
        ask_triggers(lists.before_replace, names, old, proposed, definition.name, OPERATIONS[kind])
    if keeps_old or (old == nil and new == nil) then
        return nil
    end
    kernel.check_constraints(definition, old, new)
    core.make_change(space_id, not (kind == INSERT and rawequal(new, proposed)) and old or nil, new)
    kernel.run_triggers(lists.on_replace, old, new, definition.name, OPERATIONS[kind])
    if kind ~= UPSERT and not (new == nil and definition.engine == 'vinyl') then
        return new or old
    end
end

-- The statement and all that its triggers write stand or fall together.
local function write_scripted(...)
    local handle = core.self()
    local depth, is_alone = handle.statement_depth, not core.in_transaction()
    if depth == MOST_NESTING then
        fail('SUB_STMT_MAX')
    elseif is_alone then
        core.begin()
    end
    local mark = transactions.mark()
    handle.statement_depth = (depth or 0) + 1
    local ok, result = pcall(write, ...)
    handle.statement_depth = depth
    if not is_alone then
        if not ok then
            transactions.return_to(mark)
        end
    elseif ok and core.savepoint() > 0 then
        transactions.commit()
    else
        transactions.rollback()
    end
    if not ok then
        error(result, 0)
    end
    return result
end

core.export{write_scripted = write_scripted}
