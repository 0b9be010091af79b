-- An application for both a real Tarantool and kvgate: accounts, and a queue of payments to them.
local fiber = require('fiber')
box.cfg{}

box.once('shop', function()
    local accounts = box.schema.space.create('accounts', {format = {
        {'id', 'unsigned'}, {'name', 'string'}, {'balance', 'integer'},
    }})
    accounts:create_index('primary')
    accounts:create_index('name', {parts = {'name'}})
    box.schema.sequence.create('task_ids')
    local tasks = box.schema.space.create('tasks')
    tasks:create_index('primary', {sequence = 'task_ids'})
    tasks:create_index('state', {parts = {{2, 'string'}, {1, 'unsigned'}}})
    box.schema.space.create('orders')
        :create_index('primary', {type = 'hash', parts = {1, 'string'}})
    box.schema.space.create('paid'):create_index('primary', {parts = {1, 'string'}})
    box.schema.space.create('counts'):create_index('primary', {parts = {1, 'string'}})
    for id = 1, 20 do
        accounts:insert{id, 'account ' .. id, 0}
    end
    box.schema.user.create('app', {password = 'secret'})
    for _, name in ipairs{'order', 'take', 'pay', 'swap_names', 'side'} do
        box.schema.func.create(name)
        box.schema.user.grant('app', 'execute', 'function', name)
    end
    box.schema.user.grant('app', 'read,write', 'space')
    box.schema.user.grant('app', 'read,write', 'sequence', 'task_ids')
    box.space.counts:upsert({'once', 1}, {{'+', 2, 1}})
end)

local space, news = box.space, fiber.cond()

local function release(session)
    for _, task in ipairs(space.tasks.index.state:select('taken')) do
        if session == nil or task[5] == session then
            space.tasks:update(task[1], {{'=', 2, 'ready'}})
        end
    end
    news:broadcast()
end

-- As in the queue module: a task belongs to a session, and no session outlives the application.
release()
box.session.on_disconnect(function() release(box.session.id()) end)

-- An order that is sent again, as its answer was lost, is queued once.
function order(name, account)
    box.atomic(function()
        if not space.orders:get(name) then
            space.orders:insert{name, space.tasks:insert{box.NULL, 'ready', name, account, 0}[1]}
        end
    end)
    news:signal()
    return space.orders:get(name)[2]
end

function take(timeout)
    local deadline = fiber.clock() + timeout
    repeat
        local task = space.tasks.index.state:select('ready', {limit = 1})[1]
        if task then
            return space.tasks:update(task[1], {{'=', 2, 'taken'}, {'=', 5, box.session.id()}})[1]
        end
    until not news:wait(math.max(deadline - fiber.clock(), 0))
end

-- Paying an order twice is an error, which the test would see.
function pay(id)
    return box.atomic(function()
        local task = space.tasks:delete(id)
        if task then
            space.paid:insert{task[3]}
            space.accounts:update(task[4], {{'+', 'balance', 1}})
        end
        return task ~= nil
    end)
end

function swap_names(first, second)
    box.atomic(function()
        local one, other = space.accounts:get(first).name, space.accounts:get(second).name
        space.accounts:update(first, {{'=', 'name', 'swapping'}})
        space.accounts:update(second, {{'=', 'name', one}})
        space.accounts:update(first, {{'=', 'name', other}})
    end)
end

function side()
    return _TARANTOOL:sub(1, 1) == '3' and 'kvgate' or 'tarantool'
end
