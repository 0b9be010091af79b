/* fdb_shell.c: `kvgate fdb`, the everyday commands of fdbcli. It is an application of the library,
 * so it finds the gateway, logs in and retries as any other does. */
#include <ctype.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "gateway/app/command.h"
#include "gateway/app/print.h"
#include "gateway/base/text.h"
#include "gateway/ir/key.h"
#include "protocols/fdb/client/fdb_c.h"
#include "protocols/fdb/model/mutation.h"
#include "protocols/fdb/model/tuple_text.h"

enum { MAX_OPERANDS = 3, USUAL_ROWS = 25, USUAL_TIMEOUT_S = 10 };

#define BYTES(bytes) (bytes).data, (int)(bytes).size

typedef struct {
    FDBTransaction *tr;
    bool may_write, is_in_transaction, has_ended;
    kvg_arena arena;    /* The line's. */
    kvg_buffer printed; /* Shown once the command has succeeded, as it may be retried. */
    kvg_bytes operands[MAX_OPERANDS];
    size_t operand_count;
} shell;

static bool fail_with(fdb_error_t code, kvg_error *err)
{
    return code == 0 || kvg_fail_protocol(err, code, "%s (%d)", fdb_get_error(code), code);
}

/* Destroys the future. `bytes`, if given, gets a copy of its key or value. */
static bool await(shell *self, FDBFuture *future, kvg_bytes *bytes, kvg_error *err)
{
    const uint8_t *data;
    int size;
    fdb_bool_t present = false;
    fdb_future_block_until_ready(future);
    const bool ok = fail_with(fdb_future_get_value(future, &present, &data, &size), err) &&
                    (!present || bytes == NULL ||
                     kvg_arena_copy(&self->arena, kvg_bytes_of(data, (size_t)size), bytes, err));
    fdb_future_destroy(future);
    return ok;
}

static void put_quoted(shell *self, kvg_bytes bytes)
{
    kvg_buffer_put_byte(&self->printed, '`');
    kvg_fdb_key_put(bytes, &self->arena, &self->printed);
    kvg_buffer_put_byte(&self->printed, '\'');
}

static void put_row(shell *self, kvg_bytes key, const kvg_bytes *value)
{
    put_quoted(self, key);
    kvg_buffer_printf(&self->printed, "%s", value != NULL ? " is " : "");
    if (value != NULL)
        put_quoted(self, *value);
    kvg_buffer_put_byte(&self->printed, '\n');
}

/* ---- Commands ---- */

static bool get(shell *self, kvg_error *err)
{
    kvg_bytes value = {0};
    if (!await(self, fdb_transaction_get(self->tr, BYTES(self->operands[0]), false), &value, err))
        return false;
    if (value.data != NULL) {
        put_row(self, self->operands[0], &value);
    } else {
        put_quoted(self, self->operands[0]);
        kvg_buffer_printf(&self->printed, ": not found\n");
    }
    return true;
}

static bool list_range(shell *self, bool with_values, kvg_error *err)
{
    uint64_t limit = USUAL_ROWS;
    kvg_range range = {.begin = self->operands[0], .end = self->operands[1]};
    if (self->operand_count == 1 && !kvg_range_of_prefix(range.begin, &self->arena, &range, err))
        return false;
    if (range.endless)
        range.end = KVG_FDB_SYSTEM_KEYS;
    if (self->operand_count == 3 &&
        (!kvg_text_read_number(self->operands[2], &limit) || limit == 0 || limit > INT32_MAX))
        return kvg_fail(err, KVG_INVALID, "the limit must be from 1 to %d", INT32_MAX);

    FDBFuture *future =
        fdb_transaction_get_range(self->tr, BYTES(range.begin), false, 1, BYTES(range.end), false,
                                  1, (int)limit, 0, FDB_STREAMING_MODE_EXACT, 0, false, false);
    const FDBKeyValue *rows;
    int count = 0;
    fdb_future_block_until_ready(future);
    const fdb_error_t code = fdb_future_get_keyvalue_array(future, &rows, &count, &(fdb_bool_t){0});
    kvg_buffer_printf(&self->printed, "Range limited to %" PRIu64 " keys\n", limit);
    for (int i = 0; i < count; i++) {
        const kvg_bytes value = {rows[i].value, (size_t)rows[i].value_length};
        put_row(self, kvg_bytes_of(rows[i].key, (size_t)rows[i].key_length),
                with_values ? &value : NULL);
    }
    fdb_future_destroy(future);
    return fail_with(code, err);
}

static bool get_range(shell *self, kvg_error *err)
{
    return list_range(self, true, err);
}

static bool get_range_keys(shell *self, kvg_error *err)
{
    return list_range(self, false, err);
}

static bool get_version(shell *self, kvg_error *err)
{
    FDBFuture *future = fdb_transaction_get_read_version(self->tr);
    int64_t version = 0;
    fdb_future_block_until_ready(future);
    fdb_future_get_int64(future, &version);
    kvg_buffer_printf(&self->printed, "%" PRId64 "\n", version);
    return await(self, future, NULL, err);
}

static void put_status(const json_t *status, kvg_buffer *out)
{
    const json_t *own = json_object_get(json_object_get(status, "cluster"), "kvgate"), *collection;
    kvg_buffer_printf(out,
                      "The database is available.\n\n  Gateway            - kvgate %s\n"
                      "  Copies             - %.0f\n  Transaction window - %g s\n",
                      kvg_member_text(own, "release"), kvg_member_number(own, "copies"),
                      kvg_member_number(own, "transaction_window_seconds"));
    size_t position;
    json_array_foreach(json_object_get(own, "collections"), position, collection)
        kvg_buffer_printf(out, "  %s - %s keys, %s, in %s\n", kvg_member_text(collection, "name"),
                          kvg_figure_count(kvg_member_number(collection, "keys")).text,
                          kvg_figure_bytes(kvg_member_number(collection, "bytes")).text,
                          kvg_member_text(collection, "store"));
}

static bool status(shell *self, kvg_error *err)
{
    const kvg_bytes form = self->operands[0];
    kvg_bytes json = {0};
    if (form.size > 0 && !kvg_text_is(form, "json") && !kvg_text_is(form, "minimal") &&
        !kvg_text_is(form, "details"))
        return kvg_fail(err, KVG_INVALID, "status takes json, minimal or details");
    if (!await(self,
               fdb_transaction_get(self->tr, BYTES(KVG_LITERAL("\xff\xff/status/json")), true),
               &json, err))
        return false;
    if (kvg_text_is(form, "json")) {
        kvg_buffer_printf(&self->printed, "%.*s\n", KVG_PRINT(json));
    } else if (kvg_text_is(form, "minimal")) {
        kvg_buffer_printf(&self->printed, "The database is available.\n");
    } else {
        json_t *parsed = json_loadb((const char *)json.data, json.size, 0, NULL);
        put_status(parsed, &self->printed);
        json_decref(parsed);
    }
    return true;
}

static bool set(shell *self, kvg_error *err)
{
    fdb_transaction_set(self->tr, BYTES(self->operands[0]), BYTES(self->operands[1]));
    return true;
}

static bool clear(shell *self, kvg_error *err)
{
    fdb_transaction_clear(self->tr, BYTES(self->operands[0]));
    return true;
}

static bool clear_range(shell *self, kvg_error *err)
{
    fdb_transaction_clear_range(self->tr, BYTES(self->operands[0]), BYTES(self->operands[1]));
    return true;
}

static bool write_mode(shell *self, kvg_error *err)
{
    self->may_write = kvg_text_is(self->operands[0], "on");
    return self->may_write || kvg_text_is(self->operands[0], "off") ||
           kvg_fail(err, KVG_INVALID, "writemode takes on or off");
}

static bool begin(shell *self, kvg_error *err)
{
    if (self->is_in_transaction)
        return kvg_fail(err, KVG_INVALID, "a transaction is open already");
    self->is_in_transaction = true;
    /* The time-out would count the user's typing. */
    const uint8_t none[sizeof(int64_t)] = {0};
    kvg_buffer_printf(&self->printed, "Transaction started\n");
    return fail_with(fdb_transaction_set_option(self->tr, FDB_TR_OPTION_TIMEOUT, none, sizeof none),
                     err);
}

static bool send_commit(shell *self, kvg_error *err)
{
    int64_t version;
    if (!await(self, fdb_transaction_commit(self->tr), NULL, err) ||
        !fail_with(fdb_transaction_get_committed_version(self->tr, &version), err))
        return false;
    kvg_buffer_printf(&self->printed, "Committed (%" PRId64 ")\n", version);
    return true;
}

static bool leave_transaction(shell *self, kvg_error *err)
{
    const bool was_open = self->is_in_transaction;
    self->is_in_transaction = false;
    return was_open || kvg_fail(err, KVG_INVALID, "no transaction is open; `begin` opens one");
}

static bool commit(shell *self, kvg_error *err)
{
    return leave_transaction(self, err) && send_commit(self, err);
}

static bool roll_back(shell *self, kvg_error *err)
{
    kvg_buffer_printf(&self->printed, "Transaction rolled back\n");
    return leave_transaction(self, err);
}

static bool leave(shell *self, kvg_error *err)
{
    self->has_ended = true;
    return true;
}

static bool help(shell *self, kvg_error *err);

typedef struct {
    const char *name, *usage;
    size_t least, most; /* Operands. */
    bool writes;
    bool (*run)(shell *self, kvg_error *err);
} verb;

static const verb VERBS[] = {
    {"status", "[minimal|json]", 0, 1, false, status},
    {"get", "KEY", 1, 1, false, get},
    {"getrange", "PREFIX | BEGIN END [LIMIT]", 1, 3, false, get_range},
    {"getrangekeys", "PREFIX | BEGIN END [LIMIT]", 1, 3, false, get_range_keys},
    {"getversion", "", 0, 0, false, get_version},
    {"writemode", "on|off", 1, 1, false, write_mode},
    {"set", "KEY VALUE", 2, 2, true, set},
    {"clear", "KEY", 1, 1, true, clear},
    {"clearrange", "BEGIN END", 2, 2, true, clear_range},
    {"begin", "", 0, 0, false, begin},
    {"commit", "", 0, 0, false, commit},
    {"rollback", "", 0, 0, false, roll_back},
    {"help", "", 0, 0, false, help},
    {"exit", "", 0, 0, false, leave},
    {"quit", "", 0, 0, false, leave},
};

static bool help(shell *self, kvg_error *err)
{
    for (const verb *at = VERBS; at < VERBS + KVG_COUNT(VERBS); at++)
        kvg_buffer_printf(&self->printed, "%-13s%s\n", at->name, at->usage);
    kvg_buffer_printf(&self->printed,
                      "A key or value is a word, \"quoted text\" or a tuple such as "
                      "(\"scores\", 7). \\xNN is any byte.\n");
    return true;
}

/* Outside a transaction, a command is one of its own, and is retried. */
static bool perform(shell *self, const verb *command, kvg_error *err)
{
    if (self->operand_count < command->least || self->operand_count > command->most)
        return kvg_fail(err, KVG_INVALID, "usage: %s %s", command->name, command->usage);
    if (command->writes && !self->may_write)
        return kvg_fail(err, KVG_INVALID, "to change keys, first type `writemode on`");
    const bool is_alone = !self->is_in_transaction;
    if (is_alone)
        fdb_transaction_reset(self->tr);
    for (;;) {
        self->printed.size = 0;
        if (command->run(self, err) && (!is_alone || !command->writes || send_commit(self, err)))
            break;
        if (!is_alone || err->code != KVG_PROTOCOL ||
            !await(self, fdb_transaction_on_error(self->tr, (int)err->protocol_code), NULL, err))
            return false;
    }
    kvg_bytes text;
    if (!kvg_buffer_finish(&self->printed, &text, err))
        return false;
    while (text.size > 0) {
        kvg_print_text(kvg_text_cut(&text, '\n'), 0);
        putchar('\n');
    }
    return true;
}

/* ---- Lines ---- */

/* The size of the tuple that starts the text, or all of it if that has no end. */
static size_t tuple_size(kvg_bytes text)
{
    size_t size = 0, depth = 0;
    bool in_quotes = false;
    do {
        const uint8_t byte = text.data[size++];
        in_quotes ^= byte == '"';
        if (!in_quotes)
            depth = depth + (byte == '(') - (byte == ')');
    } while (depth > 0 && size < text.size);
    return size;
}

static bool ends_word(uint8_t byte)
{
    return isspace(byte) || byte == ';';
}

static bool take_word(kvg_bytes *line, kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    if (line->data[0] == '(') {
        const kvg_bytes tuple = {line->data, tuple_size(*line)};
        *line = kvg_bytes_after(*line, tuple.size);
        return kvg_fdb_key_read(tuple, arena, out, err);
    }
    kvg_buffer word = kvg_buffer_in(arena);
    bool in_quotes = false;
    while (line->size > 0 && (in_quotes || !ends_word(line->data[0]))) {
        size_t size = 1;
        if (line->data[0] == '"') {
            in_quotes = !in_quotes;
        } else if (line->data[0] != '\\') {
            kvg_buffer_put_byte(&word, line->data[0]);
        } else if (line->size > 1 && line->data[1] != 'x' && !isalnum(line->data[1])) {
            kvg_buffer_put_byte(&word, line->data[size++]);
        } else if (line->size >= 4 && line->data[1] == 'x' &&
                   kvg_text_put_unhex(&word, kvg_bytes_of(line->data + 2, 2))) {
            size = 4;
        } else {
            return kvg_fail(err, KVG_INVALID, "a backslash takes xNN, or a sign to keep as it is");
        }
        *line = kvg_bytes_after(*line, size);
    }
    return in_quotes ? kvg_fail(err, KVG_INVALID, "a quote is not closed")
                     : kvg_buffer_finish(&word, out, err);
}

/* Runs the command that starts the line, if there is one, and passes its semicolon. */
static bool run_next(shell *self, kvg_bytes *line, kvg_error *err)
{
    kvg_bytes words[1 + MAX_OPERANDS + 1] = {0};
    size_t count = 0;
    while (line->size > 0 && !kvg_text_strip_prefix(line, ";")) {
        if (isspace(line->data[0]))
            *line = kvg_bytes_after(*line, 1);
        else if (!take_word(line, &self->arena, &words[KVG_MIN(count, KVG_COUNT(words) - 1)], err))
            return false;
        else
            count++;
    }
    if (count == 0)
        return true;
    memcpy(self->operands, words + 1, sizeof self->operands);
    self->operand_count = count - 1;
    for (const verb *at = VERBS; at < VERBS + KVG_COUNT(VERBS); at++)
        if (kvg_text_is(words[0], at->name))
            return perform(self, at, err);
    return kvg_fail(err, KVG_INVALID, "there is no command %.*s here; `help` lists them",
                    KVG_PRINT(words[0]));
}

static bool run_line(shell *self, kvg_bytes line, kvg_error *err)
{
    bool ok = true;
    while (ok && line.size > 0 && !self->has_ended)
        ok = run_next(self, &line, err);
    kvg_arena_reset(&self->arena);
    return ok;
}

/* At a terminal an error is shown and the shell goes on. A script stops at its first. */
static bool run_input(shell *self, kvg_error *err)
{
    const bool is_typed = isatty(STDIN_FILENO);
    char *line = NULL;
    size_t capacity = 0;
    bool ok = true;
    while ((ok || is_typed) && !self->has_ended) {
        if (!ok) {
            printf("ERROR: ");
            kvg_print_text(kvg_text(err->message), 0);
            putchar('\n');
        }
        printf("%s", is_typed ? "fdb> " : "");
        fflush(stdout);
        const ssize_t size = getline(&line, &capacity, stdin);
        self->has_ended = size < 0;
        ok = size < 0 || run_line(self, kvg_bytes_of(line, (size_t)size), err);
    }
    free(line);
    return ok;
}

static bool run_on(FDBDatabase *database, uint64_t timeout_s, const char *commands, kvg_error *err)
{
    shell self = {0};
    uint8_t timeout_ms[sizeof(int64_t)];
    kvg_store_le64(timeout_ms, timeout_s * 1000);
    if (!fail_with(fdb_database_set_option(database, FDB_DB_OPTION_TRANSACTION_TIMEOUT, timeout_ms,
                                           sizeof timeout_ms),
                   err) ||
        !fail_with(fdb_database_create_transaction(database, &self.tr), err))
        return false;
    const bool ok =
        (commands != NULL ? run_line(&self, kvg_text(commands), err) : run_input(&self, err)) &&
        (!self.is_in_transaction ||
         kvg_fail(err, KVG_INVALID, "the transaction was left open, and is not committed"));
    fdb_transaction_destroy(self.tr);
    kvg_buffer_free(&self.printed);
    kvg_arena_free(&self.arena);
    return ok;
}

static void *run_network(void *unused)
{
    fdb_run_network();
    return NULL;
}

static bool run_shell(const kvg_arguments *given, kvg_error *err)
{
    uint64_t timeout_s = USUAL_TIMEOUT_S;
    pthread_t network;
    FDBDatabase *database;
    if (!kvg_argument_number(given, "timeout", 0, 86400, &timeout_s, err) ||
        !fail_with(fdb_select_api_version_impl(FDB_LATEST_API_VERSION, FDB_LATEST_API_VERSION),
                   err) ||
        !fail_with(fdb_setup_network(), err))
        return false;
    const int failure = pthread_create(&network, NULL, run_network, NULL);
    if (failure != 0)
        return kvg_fail_system(err, failure, "cannot start a thread");
    bool ok = fail_with(fdb_create_database(given->operands[0], &database), err);
    if (ok) {
        ok = run_on(database, timeout_s, kvg_argument(given, "exec"), err);
        fdb_database_destroy(database);
    }
    fdb_stop_network();
    pthread_join(network, NULL);
    return ok;
}

const kvg_command kvg_fdb_commands[] = {
    {"fdb", "[CLUSTER_FILE]", "Read and change a FoundationDB database, as fdbcli does",
     "The cluster file, the login and TLS are found as an application's are. Type `help` for the\n"
     "commands.",
     KVG_OPTIONS({"exec", "COMMANDS", "Run these, which semicolons part, and exit"},
                 {"timeout", "SECONDS", "Give up on a command after this long; default: 10"}),
     .run = run_shell},
    {0},
};
