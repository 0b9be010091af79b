/* The samples and blockers that live requests give a migration from an upstream. See desk.h. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "gateway/base/log.h"
#include "gateway/engine/desk.h"

enum { MOST_SAMPLES = 4096, MOST_SAMPLE_BYTES = 16 * 1024 * 1024 };

bool kvg_blockers_lack(const kvg_blockers *blockers, kvg_blocker_kind kind, const char *text)
{
    for (size_t i = 0; i < blockers->counts[kind]; i++) {
        if (strncmp(blockers->texts[kind][i], text, KVG_BLOCKER_BYTES - 1) == 0)
            return false;
    }
    return blockers->counts[kind] < KVG_BLOCKERS_A_KIND;
}

bool kvg_blockers_add(kvg_blockers *blockers, kvg_blocker_kind kind, const char *text)
{
    const bool is_new = kvg_blockers_lack(blockers, kind, text);
    if (is_new)
        snprintf(blockers->texts[kind][blockers->counts[kind]++], KVG_BLOCKER_BYTES, "%s", text);
    return is_new;
}

kvg_proof *kvg_proof_new(void)
{
    kvg_proof *proof = calloc(1, sizeof *proof);
    if (proof != NULL)
        STAILQ_INIT(&proof->samples);
    return proof;
}

void kvg_proof_free(kvg_proof *proof)
{
    for (kvg_queued_sample *at = proof != NULL ? STAILQ_FIRST(&proof->samples) : NULL, *next;
         at != NULL; at = next) {
        next = STAILQ_NEXT(at, link);
        free(at);
    }
    free(proof);
}

/* The migration that the name is part of, if it has yet to switch from an upstream. */
static kvg_migration *being_proved(const kvg_session *session, kvg_bytes name)
{
    kvg_migration *migration = kvg_migration_of_name(session->engine, name);
    return migration != NULL && migration->proof != NULL && migration->phase < KVG_PHASE_SWITCHED
               ? migration
               : NULL;
}

bool kvg_upstream_is_proving(const kvg_session *session)
{
    const kvg_migration *at = session->engine->migrations;
    while (at != NULL && (at->source->upstream_of != session->model || at->detached ||
                          at->phase >= KVG_PHASE_SWITCHED))
        at = at->next;
    return at != NULL;
}

bool kvg_upstream_wants_sample(kvg_session *session, kvg_bytes name, uint64_t shape)
{
    kvg_migration *migration = being_proved(session, name);
    if (migration == NULL)
        return false;
    kvg_proof *proof = migration->proof;
    if (proof->sample_count >= MOST_SAMPLES || proof->sample_bytes >= MOST_SAMPLE_BYTES)
        return false;
    const uint64_t position = kvg_hash(name, shape) % KVG_SHAPE_BITS, bit = UINT64_C(1)
                                                                            << position % 64;
    _Atomic uint64_t *word = &proof->sampled_shapes[position / 64];
    return (!(*word & bit) && !(atomic_fetch_or(word, bit) & bit)) ||
           (migration->wants_sample && atomic_exchange(&migration->wants_sample, false));
}

static size_t size_of(const kvg_sample *sample)
{
    return sample->collection.size + sample->key.size + sample->request.size + sample->label.size;
}

static uint8_t *move_to(uint8_t *room, kvg_bytes *bytes)
{
    uint8_t *end = kvg_bytes_copy(room, *bytes);
    bytes->data = bytes->data != NULL ? room : NULL;
    return end;
}

void kvg_upstream_sample(kvg_session *session, const kvg_sample *sample)
{
    const kvg_migration *migration = being_proved(session, sample->collection);
    kvg_queued_sample *copy = migration != NULL ? malloc(sizeof *copy + size_of(sample)) : NULL;
    if (copy == NULL)
        return;
    copy->sample = *sample;
    uint8_t *room = move_to((uint8_t *)(copy + 1), &copy->sample.collection);
    move_to(move_to(move_to(room, &copy->sample.key), &copy->sample.request), &copy->sample.label);
    pthread_mutex_lock(&session->engine->commit_lock);
    STAILQ_INSERT_TAIL(&migration->proof->samples, copy, link);
    migration->proof->sample_count++;
    migration->proof->sample_bytes += size_of(sample);
    pthread_mutex_unlock(&session->engine->commit_lock);
}

const kvg_sample *kvg_proof_peek(kvg_engine *engine, kvg_proof *proof)
{
    pthread_mutex_lock(&engine->commit_lock);
    const kvg_queued_sample *oldest = STAILQ_FIRST(&proof->samples);
    pthread_mutex_unlock(&engine->commit_lock);
    return oldest != NULL ? &oldest->sample : NULL;
}

void kvg_proof_pop(kvg_engine *engine, kvg_proof *proof)
{
    pthread_mutex_lock(&engine->commit_lock);
    kvg_queued_sample *oldest = STAILQ_FIRST(&proof->samples);
    STAILQ_REMOVE_HEAD(&proof->samples, link);
    proof->sample_count--;
    proof->sample_bytes -= size_of(&oldest->sample);
    pthread_mutex_unlock(&engine->commit_lock);
    free(oldest);
}

void kvg_proof_block(kvg_engine *engine, const kvg_migration *migration, kvg_blocker_kind kind,
                     const char *text)
{
    pthread_mutex_lock(&engine->commit_lock);
    const bool is_new = kvg_blockers_add(&migration->proof->found, kind, text);
    if (is_new)
        migration->proof->is_unsaved = true;
    pthread_mutex_unlock(&engine->commit_lock);
    if (is_new)
        kvg_log(KVG_LOG_WARNING, "the switch of \"%s\" is blocked: %s", migration->match, text);
}

void kvg_upstream_unserved(kvg_session *session, kvg_bytes name, const char *format, ...)
{
    const kvg_migration *migration = being_proved(session, name);
    if (migration == NULL)
        return;
    char text[KVG_BLOCKER_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    kvg_proof_block(session->engine, migration, KVG_BLOCKER_UNSERVED, text);
}
