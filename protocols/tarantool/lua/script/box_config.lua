-- box.cfg. Where the gateway has a file, that says where to listen and how data is kept. As the
-- program `tarantool` it has none, and host_program.lua acts on those options.
local core, kernel, realm = ...
local box = realm.box

local TUNING = kernel.set_of[[
    bootstrap_strategy cluster_name instance_name metrics replicaset_name txn_synchro_timeout
    feedback_send_metrics feedback_metrics_collect_interval feedback_metrics_limit
    replication_synchro_quorum replication_synchro_timeout election_fencing_mode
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
    auth_type = 'chap-sha1', replication_anon = false, hot_standby = false, username = false,
    instance_uuid = false, replicaset_uuid = false,
}

-- Those that act, with their types and their names for core.set.
local ACTIVE = {
    memtx_max_tuple_size = {'number', 'max_tuple_size'},
    slab_alloc_maximal = {'number', 'max_tuple_size'},
    txn_timeout = {'number', 'txn_timeout'},
    read_only = {'boolean', 'read_only'},
}

kernel.settings = kernel.settings or {
    read_only = false, memtx_max_tuple_size = 1024 * 1024, memtx_use_mvcc_engine = false,
    memtx_memory = 256 * 1024 * 1024, memtx_dir = '.', wal_dir = '.', vinyl_dir = '.',
    wal_mode = 'fsync', log_level = 5, auth_type = 'chap-sha1',
}
local settings = kernel.settings

local function is_unset(value)
    return not value or value == nil or value == '' or (type(value) == 'table' and #value == 0)
end

local function port_of(uri)
    return tostring(type(uri) == 'table' and (uri.uri or uri[1]) or uri):match('[^:]*$')
end

-- A list that names only this instance, as scripts for a set of one have, asks for nothing.
local function check_replication(peers, listen)
    for _, peer in ipairs(is_unset(peers) and {} or type(peers) == 'table' and peers or {peers}) do
        if port_of(peer) ~= port_of(listen) or (type(peers) == 'table' and #peers > 1) then
            kernel.refuse("box.cfg's option replication; "
                .. "kvgate's own replicas are set up under `replication` in its YAML file")
        end
    end
end

local function check_option(name, value, options)
    if name == 'replication' or name == 'replication_source' then
        check_replication(value, options.listen or settings.listen)
    elseif FEATURES[name] ~= nil then
        if not is_unset(value) and value ~= FEATURES[name] then
            kernel.refuse("box.cfg's option " .. name)
        end
    elseif ACTIVE[name] then
        if type(value) ~= ACTIVE[name][1] or (type(value) == 'number' and value <= 0) then
            kernel.fail('CFG', name,
                ACTIVE[name][1] == 'number' and 'should be a positive number'
                    or 'should be of type boolean')
        end
    elseif not TUNING[name] then
        kernel.fail('CFG', name, 'unexpected option')
    end
end

local function set_listen(value)
    if not core.arguments then
        if port_of(value) ~= port_of(kernel.address) then
            local warning = 'box.cfg asks to listen on %s, but the configuration file decides: %s'
            core.log('warn', warning:format(core.show(value), kernel.address))
        end
    elseif realm.trusted then
        kernel.host('listen')(value)
        settings.listen = not is_unset(value) and value or nil
    else
        kernel.refuse("changing box.cfg.listen from a client's code")
    end
end

local function configure(options)
    kernel.require_right(core.ADMIN, nil, 'Write', 'universe', '')
    options = kernel.normalize(options or {})
    if not kernel.is_open then
        kernel.host('data').add_environment(options, TUNING, ACTIVE)
    end
    for name, value in pairs(options) do
        check_option(name, value, options)
    end
    local listen = options.listen
    options.listen = nil
    if not kernel.is_open then
        kernel.host('data').open(options)
    end
    for name, value in pairs(options) do
        if ACTIVE[name] then
            core.set(ACTIVE[name][2], value)
        end
        settings[name] = value
    end
    kernel.announce_role()
    if not rawequal(listen, nil) then
        set_listen(listen)
    end
end

local cfg = setmetatable({}, {
    __call = function(_, options) configure(options) end,
    __index = function(_, name)
        local value = name == 'listen' and not core.arguments and kernel.address or settings[name]
        return value and kernel.normalize(value)
    end,
    __newindex = function() error('Attempt to modify a read-only table', 2) end,
    __serialize = function() return kernel.normalize(settings) end,
})
box.cfg = cfg

-- Modules tell whether the box is open by these two.
function realm.hide_box()
    local spaces = box.space
    box.cfg, box.space = configure, nil
    function realm.show_box()
        box.cfg, box.space = cfg, spaces
    end
end
