-- The space and the function that the Tarantool workloads use, on kvgate and Tarantool alike.
box.cfg({ feedback_enabled = false })

local space = box.schema.space.create('bench', { id = 512 })
space:create_index('primary', { type = 'TREE', parts = { 1, 'unsigned' } })

function bump(key)
    local old = space:get(key)
    return space:replace({ key, old[2], old[3] + 1 })
end
