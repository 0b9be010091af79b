-- box.cfg, box.info and box.ctl. The gateway's own file says where to listen and how data is kept,
-- so most options of box.cfg have nothing to act on.
local core, kernel, realm = ...
local box = realm.box

local TUNING = kernel.set_of[[
    background checkpoint_count checkpoint_interval checkpoint_wal_threshold coredump
    custom_proc_title election_mode election_timeout feedback_crashinfo feedback_enabled
    feedback_host feedback_interval force_recovery io_collect_interval iproto_threads listen log
    log_format log_level log_modules log_nonblock logger logger_nonblock memtx_allocator memtx_dir
    memtx_memory memtx_min_tuple_size memtx_sort_threads memtx_use_mvcc_engine net_msg_max
    panic_on_snap_error panic_on_wal_error pid_file readahead replication_connect_quorum
    replication_connect_timeout replication_skip_conflict replication_sync_lag
    replication_sync_timeout replication_threads replication_timeout rows_per_wal slab_alloc_arena
    slab_alloc_factor slab_alloc_granularity slab_alloc_minimal snap_dir snap_io_rate_limit
    snapshot_count snapshot_period sql_cache_size strip_core too_long_threshold txn_isolation
    vinyl_bloom_fpr vinyl_cache vinyl_defer_deletes vinyl_dir vinyl_max_tuple_size vinyl_memory
    vinyl_page_size vinyl_range_size vinyl_read_threads vinyl_run_count_per_level
    vinyl_run_size_ratio vinyl_timeout vinyl_write_threads wal_cleanup_delay wal_dir
    wal_dir_rescan_delay wal_max_size wal_mode wal_queue_max_size work_dir worker_pool_threads
]]

-- Refused unless they are false, empty or have the value given here.
local FEATURES = {
    auth_type = 'chap-sha1', read_only = false, replication = false, replication_source = false,
    replication_anon = false, hot_standby = false, username = false, txn_timeout = false,
    instance_uuid = false, replicaset_uuid = false, instance_name = false, replicaset_name = false,
}

local TUPLE_SIZE = kernel.set_of('memtx_max_tuple_size slab_alloc_maximal')

kernel.settings = kernel.settings or {
    listen = core.address, read_only = false, memtx_max_tuple_size = 1024 * 1024,
}
local settings = kernel.settings

local function check_option(name, value)
    if FEATURES[name] ~= nil then
        if value and value ~= nil and value ~= '' and value ~= FEATURES[name]
            and not (type(value) == 'table' and #value == 0) then
            kernel.refuse("box.cfg's option " .. name)
        end
    elseif TUPLE_SIZE[name] then
        if type(value) ~= 'number' or value < 1 then
            kernel.fail('CFG', name, 'should be a positive number')
        end
    elseif not TUNING[name] then
        kernel.fail('CFG', name, 'unexpected option')
    end
end

local function configure(_, options)
    kernel.require_right(core.ADMIN, nil, 'Write', 'universe', '')
    options = kernel.normalize(options or {})
    for name, value in pairs(options) do
        check_option(name, value)
    end
    for name, value in pairs(options) do
        if TUPLE_SIZE[name] then
            core.set_max_tuple_size(value)
        elseif name == 'listen' and tostring(value):match('%d+$') ~= core.address:match('%d+$') then
            local warning = 'box.cfg asks to listen on %s, but the configuration file decides: %s'
            core.log('warn', warning:format(core.show(value), core.address))
        end
        settings[name] = name == 'listen' and core.address or value
    end
end

box.cfg = setmetatable({}, {
    __call = configure,
    __index = function(_, name)
        return settings[name] and kernel.normalize(settings[name])
    end,
    __newindex = function() error('Attempt to modify a read-only table', 2) end,
    __serialize = function() return settings end,
})

kernel.started_s = kernel.started_s or core.clock('monotonic')

local function info()
    return {
        version = core.version,
        package = 'Tarantool',
        id = 1,
        uuid = core.uuid,
        ro = false,
        status = 'running',
        pid = core.pid,
        listen = core.address,
        uptime = core.clock('monotonic') - kernel.started_s,
        schema_version = core.schema_version(),
    }
end

local info_lacks = kernel.refusing('box.info.',
    'cluster election gc lsn memory replicaset replication signature synchro vclock vinyl')
box.info = setmetatable({}, {
    __call = info,
    __serialize = info,
    __index = function(_, name)
        local value = info()[name]
        if value == nil then
            info_lacks(nil, name)
        end
        return value
    end,
})

-- Stores write their own checkpoints. What a caller can rely on is that earlier writes are safe.
function box.snapshot()
    core.await_disk()
    return 'ok'
end

box.ctl = kernel.lacking({
    wait_rw = function() end,
    is_recovery_finished = function() return true end,
}, 'box.ctl.', 'demote on_election on_recovery_state on_schema_init on_shutdown promote wait_ro')
