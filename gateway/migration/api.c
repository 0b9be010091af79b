/* The migrator's endpoints and metrics. Each runs on the engine's background loop. */
#include <inttypes.h>

#include "gateway/admin/exposition.h"
#include "gateway/migration/migrator_internal.h"

typedef struct {
    kvg_migrator *migrator;
    json_t *status;
} status_call;

/* Reconciling first is what makes a reload show at once. */
static bool read_status(kvg_engine *engine, void *argument, kvg_arena *arena, kvg_error *err)
{
    status_call *call = argument;
    kvg_migrator_reconcile(call->migrator, arena);
    /* A blocker that has been shown outlasts a crash. */
    for (kvg_drive *drive = call->migrator->drives; drive != NULL; drive = drive->next)
        kvg_departure_save_blockers(drive, arena, &(kvg_error){0});
    return (call->status = kvg_migrator_status(call->migrator)) != NULL || kvg_fail_memory(err);
}

static bool list(kvg_api_call *call, kvg_error *err)
{
    status_call job = {call->context, NULL};
    const bool ok = kvg_engine_run_job(job.migrator->engine, read_status, &job, err);
    for (const kvg_migration *at = job.migrator->engine->migrations; at != NULL; at = at->next)
        kvg_session_saw_catalog(call->session, at->saved_at);
    call->reply = job.status;
    return ok;
}

static bool run_erase(kvg_engine *engine, void *argument, kvg_arena *arena, kvg_error *err)
{
    kvg_api_call *call = argument;
    const bool confirmed = json_is_true(json_object_get(call->body, "confirmed"));
    size_t count;
    if (!kvg_migrator_erase(call->context, call->name, !confirmed, &count, arena, err))
        return false;
    call->reply = json_pack("{sI sb}", "collections", (json_int_t)count, "erased", confirmed);
    return true;
}

static bool erase(kvg_api_call *call, kvg_error *err)
{
    return kvg_engine_run_job(((kvg_migrator *)call->context)->engine, run_erase, call, err);
}

static json_t *status_if_any(kvg_migrator *migrator)
{
    status_call job = {migrator, NULL};
    kvg_error left_out;
    if (migrator->engine->migrations != NULL)
        kvg_engine_run_job(migrator->engine, read_status, &job, &left_out);
    return job.status;
}

static const char *text_of(const json_t *entry, const char *member)
{
    return json_string_value(json_object_get(entry, member));
}

static void expose(const json_t *status, kvg_exposition *out)
{
    static const struct {
        const char *member, *name, *help;
    } GAUGES[] = {
        {"records", "migration_records", "Records that the route has."},
        {"copied", "migration_copied_records", "Records that have been copied."},
        {"verified", "migration_verified_records", "Records that have been verified."},
        {"lag", "migration_lag_records", "Writes that the other side has yet to get."},
        {"lag_seconds", "migration_lag_seconds", "The age of the oldest of those."},
        {"mismatches", "migration_mismatches", "Records that were found to differ, and repaired."},
    };
    size_t i;
    const json_t *entry;
    for (size_t g = 0; g < KVG_COUNT(GAUGES); g++) {
        kvg_expose_gauge(out, GAUGES[g].name, GAUGES[g].help);
        json_array_foreach(status, i, entry)
            kvg_expose(out, KVG_LABELS("match", text_of(entry, "match")),
                       json_number_value(json_object_get(entry, GAUGES[g].member)));
    }
    kvg_expose_gauge(out, "migration_waiting", "1 while an error holds the migration up.");
    json_array_foreach(status, i, entry) kvg_expose(
        out, KVG_LABELS("match", text_of(entry, "match"), "phase", text_of(entry, "phase")),
        !json_is_null(json_object_get(entry, "error")));
}

static void measure(void *context, kvg_exposition *out)
{
    json_t *status = status_if_any(context);
    if (status != NULL)
        expose(status, out);
    json_decref(status);
}

typedef struct {
    kvg_migrator *migrator;
    kvg_problems *out;
} examination;

static bool find_problems(kvg_engine *engine, void *argument, kvg_arena *arena, kvg_error *err)
{
    const examination *self = argument;
    for (const kvg_drive *drive = self->migrator->drives; drive != NULL; drive = drive->next) {
        const kvg_migration *migration = drive->migration;
        const bool is_live = kvg_migration_is_live(migration);
        if (is_live && drive->trouble.code != KVG_OK)
            kvg_problem_add(self->out, KVG_WARNING, "migration", migration->match,
                            "The migration waits: %s", drive->trouble.message);
        else if (is_live && !kvg_departure_check_unblocked(drive, err))
            kvg_problem_add(self->out, KVG_WARNING, "migration", migration->match, "For now, %s",
                            err->message);
        else if (is_live && drive->mismatches > 0)
            kvg_problem_add(self->out, KVG_WARNING, "migration", migration->match,
                            "%" PRIu64 " records differed between its stores, and were repaired",
                            drive->mismatches);
        else if (migration->phase != KVG_PHASE_DONE && drive->trouble.code != KVG_OK)
            kvg_problem_add(self->out, KVG_WARNING, "migration", migration->match,
                            "It was called off, but '%s' keeps its copy and refuses other gateways "
                            "until it can be reached, or `kvgate migrate abandon` gives it up: %s",
                            migration->target->identity.name, drive->trouble.message);
    }
    return true;
}

static void examine(void *context, kvg_problems *out)
{
    kvg_engine *engine = ((kvg_migrator *)context)->engine;
    kvg_error left_out;
    if (engine->migrations != NULL)
        kvg_engine_run_job(engine, find_problems, &(examination){context, out}, &left_out);
}

kvg_api_module *kvg_migrator_api(kvg_migrator *migrator)
{
    static const kvg_api_endpoint ENDPOINTS[] = {
        {KVG_HTTP_GET, "/api/migrations", KVG_API_READ, list},
        {KVG_HTTP_POST, "/api/migrations/sources/{store}/erase", KVG_API_ADMIN, erase},
    };
    migrator->api =
        (kvg_api_module){ENDPOINTS, KVG_COUNT(ENDPOINTS), measure, examine, migrator, NULL};
    return &migrator->api;
}
