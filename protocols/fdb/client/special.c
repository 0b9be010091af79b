#include "protocols/fdb/client/special.h"

#define SPECIAL(text) "\xff\xff/" text
#define BYTES(text)                                                                                \
    {                                                                                              \
        (const uint8_t *)(text), sizeof(text) - 1                                                  \
    }
#define ONE_KEY(key)                                                                               \
    {                                                                                              \
        .begin = BYTES(key), .end = BYTES(key "\0")                                                \
    }
#define FOLDER(name)                                                                               \
    {                                                                                              \
        .begin = BYTES(name "/"), .end = BYTES(name "0")                                           \
    }

static const kvg_range STATUS = ONE_KEY(SPECIAL("status/json"));
static const kvg_range READ_CONFLICTS = FOLDER(SPECIAL("transaction/read_conflict_range"));
/* There are no tenants, which is all that these have to say. Their name changed in 7.2. */
static const kvg_range TENANTS[] = {FOLDER(SPECIAL("management/tenant/map")),
                                    FOLDER(SPECIAL("management/tenant_map"))};

typedef struct {
    kvg_fdb_operation operation;
    kvg_fdb_call call;
    kvg_fdb_query query; /* What it points to is in the attempt's arena, as are the rows. */
    kvg_range wanted;    /* The modules that overlap this are read. */
    bool is_get;
    kvg_bytes cluster_status;
    kvg_fdb_row *rows;
    size_t count;
    bool failed;
} special_read;

static kvg_arena *arena_of(const special_read *self)
{
    return &self->operation.tr->arena;
}

static void add_row(special_read *self, kvg_bytes prefix, kvg_bytes suffix, kvg_bytes value)
{
    kvg_buffer key = kvg_buffer_in(arena_of(self));
    kvg_buffer_put(&key, prefix);
    kvg_buffer_put(&key, suffix);
    kvg_fdb_row *rows =
        kvg_arena_extend(arena_of(self), self->rows, self->count, sizeof *rows, NULL);
    self->failed |= rows == NULL || key.failed;
    if (self->failed)
        return;
    rows[self->count++] = (kvg_fdb_row){kvg_buffer_bytes(&key), value};
    self->rows = rows;
}

/* ---- The modules. Each adds its rows in order. ---- */

static void add_shards(special_read *self, kvg_bytes prefix)
{
    add_row(self, prefix, (kvg_bytes){0}, (kvg_bytes){0});
    add_row(self, prefix, KVG_FDB_SPECIAL_KEYS, (kvg_bytes){0});
}

static void add_cluster_file(special_read *self, kvg_bytes key)
{
    const kvg_bytes path = kvg_text(self->operation.tr->database->cluster_file);
    if (path.size > 0)
        add_row(self, key, (kvg_bytes){0}, path);
}

static void add_connection_string(special_read *self, kvg_bytes key)
{
    add_row(self, key, (kvg_bytes){0},
            kvg_fdb_link_cluster(self->operation.tr->database->link)->text);
}

static void add_status(special_read *self, kvg_bytes key)
{
    kvg_buffer json = kvg_buffer_in(arena_of(self));
    kvg_buffer_printf(&json,
                      "{\"client\":{\"database_status\":{\"available\":true,\"healthy\":true},"
                      "\"coordinators\":{\"quorum_reachable\":true},\"messages\":[]},"
                      "\"cluster\":%.*s}",
                      KVG_PRINT(self->cluster_status));
    self->failed |= json.failed;
    add_row(self, key, (kvg_bytes){0}, kvg_buffer_bytes(&json));
}

static bool overlap(kvg_range a, kvg_range b)
{
    return kvg_bytes_compare(a.begin, b.end) < 0 && kvg_bytes_compare(b.begin, a.end) < 0;
}

/* A 1 opens each run of spans, and a 0 closes it. */
static void add_spans(special_read *self, kvg_bytes prefix, const kvg_fdb_spans *spans)
{
    kvg_bytes end = {0};
    KVG_FDB_EACH_SPAN (span, spans->root, KVG_WHOLE_RANGE) {
        if (end.size == 0 || !kvg_bytes_equal(end, span->begin)) {
            if (end.size > 0)
                add_row(self, prefix, end, KVG_LITERAL("0"));
            add_row(self, prefix, span->begin, KVG_LITERAL("1"));
        }
        end = span->end;
    }
    if (end.size > 0)
        add_row(self, prefix, end, KVG_LITERAL("0"));
}

static void add_transaction(special_read *self, kvg_bytes prefix)
{
    kvg_fdb_attempt *attempt = &self->operation.tr->attempt;
    kvg_fdb_spans written = {0};
    self->failed |= !kvg_fdb_draft_write_conflicts(&attempt->draft, &written);
    add_spans(self, KVG_LITERAL(SPECIAL("transaction/conflicting_keys/")), &attempt->conflicting);
    add_spans(self, READ_CONFLICTS.begin, &attempt->draft.read_conflicts);
    if (!self->failed)
        add_spans(self, KVG_LITERAL(SPECIAL("transaction/write_conflict_range/")), &written);
}

typedef struct {
    kvg_range range;
    void (*add)(special_read *self, kvg_bytes begin); /* NULL for one that is not supported. */
} module;

/* In order. */
static const module MODULES[] = {
    {FOLDER("\xff/keyServers"), add_shards},
    {ONE_KEY(SPECIAL("clusterId")), NULL},
    {ONE_KEY(SPECIAL("cluster_file_path")), add_cluster_file},
    {FOLDER(SPECIAL("configuration")), NULL},
    {ONE_KEY(SPECIAL("connection_string")), add_connection_string},
    {ONE_KEY(SPECIAL("error_message")), NULL},
    {FOLDER(SPECIAL("global_config")), NULL},
    {FOLDER(SPECIAL("management")), NULL},
    {FOLDER(SPECIAL("metrics")), NULL},
    {ONE_KEY(SPECIAL("status/json")), add_status},
    {FOLDER(SPECIAL("tracing")), NULL},
    {FOLDER(SPECIAL("transaction")), add_transaction},
    {FOLDER(SPECIAL("worker_interfaces")), NULL},
};

static bool is_within(kvg_range inner, kvg_range outer)
{
    return kvg_range_contains(&outer, inner.begin) && kvg_bytes_compare(inner.end, outer.end) <= 0;
}

static bool is_of_tenants(kvg_range range)
{
    return is_within(range, TENANTS[0]) || is_within(range, TENANTS[1]);
}

/* Sets the range whose modules are to be read. */
static fdb_error_t choose_modules(special_read *self)
{
    const kvg_range anchors = {.begin = self->query.begin.key, .end = self->query.end.key};
    if (!kvg_bytes_start_with(anchors.begin, KVG_FDB_SPECIAL_KEYS)) {
        self->wanted = MODULES[0].range;
        return 0;
    }
    if (self->operation.tr->options.relax_special_keys || is_of_tenants(anchors)) {
        self->wanted = anchors;
        return 0;
    }
    for (const module *at = MODULES; at < MODULES + KVG_COUNT(MODULES); at++) {
        if (!kvg_range_contains(&at->range, anchors.begin))
            continue;
        self->wanted = at->range;
        if (!is_within(anchors, at->range))
            return KVG_FDB_ACROSS_MODULES;
        return at->add != NULL ? 0
                               : kvg_fdb_explain(KVG_FDB_UNSUPPORTED,
                                                 "not supported: the special keys \\xff\\xff%.*s",
                                                 KVG_PRINT(kvg_bytes_after(at->range.begin, 2)));
    }
    return KVG_FDB_NO_MODULE;
}

/* ---- Reading ---- */

static size_t position_of(const special_read *self, kvg_fdb_selector selector)
{
    int64_t position = selector.offset - INT64_C(1);
    for (size_t i = 0; i < self->count; i++)
        position += kvg_bytes_compare(self->rows[i].key, selector.key) < selector.or_equal;
    return (size_t)KVG_MIN(KVG_MAX(position, 0), (int64_t)self->count);
}

static fdb_error_t put_rows(special_read *self)
{
    FDBFuture *future = &self->operation.future;
    const kvg_fdb_query *query = &self->query;
    const size_t first = position_of(self, query->begin), end = position_of(self, query->end);
    if (self->is_get) {
        future->flag = first < end;
        if (first < end)
            kvg_buffer_put(&future->bytes, self->rows[first].value);
        return 0;
    }
    size_t count = 0;
    for (; first + count < end && count < query->max_rows && future->bytes.size < query->max_bytes;
         count++)
        kvg_fdb_row_put(&future->bytes,
                        self->rows[query->reverse ? end - 1 - count : first + count]);
    future->flag = first + count < end;
    return kvg_fdb_index_rows(future, count);
}

static void conclude(kvg_fdb_operation *operation, fdb_error_t error)
{
    special_read *self = (special_read *)operation;
    for (const module *at = MODULES; error == 0 && at < MODULES + KVG_COUNT(MODULES); at++)
        if (at->add != NULL && overlap(at->range, self->wanted))
            at->add(self, at->range.begin);
    if (error == 0)
        error = self->failed ? KVG_FDB_NO_MEMORY : put_rows(self);
    kvg_fdb_future_finish(&operation->future, error);
}

/* A read's conflict range is known only once it has ended. */
static void await_reads(special_read *self)
{
    FDBTransaction *tr = self->operation.tr;
    if (overlap(self->wanted, READ_CONFLICTS) && kvg_fdb_transaction_is_reading(tr))
        kvg_fdb_operation_move(&self->operation, &tr->after_reads);
    else
        conclude(&self->operation, 0);
}

static void status_answered(kvg_fdb_call *call, fdb_error_t error, const kvg_fdb_reply *reply)
{
    special_read *self = KVG_CONTAINER(call, special_read, call);
    if (error == 0 && !kvg_arena_copy(arena_of(self), reply->data, &self->cluster_status, NULL))
        error = KVG_FDB_NO_MEMORY;
    if (error != 0)
        conclude(&self->operation, error);
    else
        await_reads(self);
}

static void ended(FDBFuture *future)
{
    special_read *self = (special_read *)future;
    kvg_fdb_call_end(&self->call);
    kvg_fdb_operation_move(&self->operation, NULL);
}

static fdb_error_t start(special_read *self, FDBTransaction *tr)
{
    kvg_fdb_query *query = &self->query;
    fdb_error_t error = tr->attempt.failure;
    if (error != 0)
        return error;
    if (!kvg_arena_copy(&tr->arena, query->begin.key, &query->begin.key, NULL) ||
        !kvg_arena_copy(&tr->arena, query->end.key, &query->end.key, NULL))
        return KVG_FDB_NO_MEMORY;
    if ((error = choose_modules(self)) != 0)
        return error;
    if (!overlap(self->wanted, STATUS)) {
        await_reads(self);
        return 0;
    }
    kvg_fdb_call_prepare(&self->call, &(kvg_fdb_request){.kind = KVG_FDB_STATUS});
    return kvg_fdb_call_start(&self->call, tr->database->link);
}

static FDBFuture *read_special(FDBTransaction *tr, const kvg_fdb_query *query, bool is_get)
{
    special_read *self = kvg_fdb_operation_new(sizeof *self, tr, &tr->others, ended);
    self->operation.resume = conclude;
    self->call.answered = status_answered;
    self->query = *query;
    self->is_get = is_get;
    const fdb_error_t error = start(self, tr);
    if (error != 0)
        conclude(&self->operation, error);
    return &self->operation.future;
}

bool kvg_fdb_special_answers(const FDBTransaction *tr, kvg_bytes begin, kvg_bytes end)
{
    if (kvg_bytes_start_with(begin, KVG_FDB_SPECIAL_KEYS))
        return kvg_bytes_compare(end, KVG_FDB_SPECIAL_KEYS) > 0;
    return tr->options.read_system_keys && kvg_bytes_start_with(begin, MODULES[0].range.begin);
}

FDBFuture *kvg_fdb_special_range(FDBTransaction *tr, const kvg_fdb_query *query)
{
    return read_special(tr, query, false);
}

FDBFuture *kvg_fdb_special_get(FDBTransaction *tr, kvg_bytes key)
{
    kvg_range only;
    if (!kvg_fdb_range_of_key(kvg_fdb_shorten_key(key), &tr->arena, &only))
        return kvg_fdb_future_ready(KVG_FDB_NO_MEMORY);
    return read_special(
        tr, &(kvg_fdb_query){.begin = {only.begin, false, 1}, .end = {only.end, false, 1}}, true);
}

fdb_error_t kvg_fdb_special_write(const FDBTransaction *tr, const kvg_fdb_mutation *mutation)
{
    if (!tr->options.write_special_keys)
        return KVG_FDB_SPECIAL_KEYS_READ_ONLY;
    const bool clears_range = mutation->type == KVG_FDB_CLEAR_RANGE;
    if (!is_of_tenants((kvg_range){.begin = mutation->key,
                                   .end = clears_range ? mutation->param : mutation->key}))
        return kvg_fdb_unsupported("managing the cluster through keys");
    return clears_range || mutation->type == KVG_FDB_CLEAR ? 0 : KVG_FDB_TENANTS_DISABLED;
}
