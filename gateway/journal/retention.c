/* Which segments a restart or a reader still needs. */
#include "gateway/journal/journal_internal.h"

uint64_t kvg_journal_recovery_bytes(kvg_journal *journal)
{
    pthread_mutex_lock(&journal->state_lock);
    uint64_t bytes = journal->snapshot_bytes;
    for (kvg_segment *at = TAILQ_LAST(&journal->segments, kvg_segment_list);
         at && at->number >= journal->snapshot_number; at = TAILQ_PREV(at, kvg_segment_list, link))
        bytes += at->size_bytes;
    pthread_mutex_unlock(&journal->state_lock);
    return bytes;
}

kvg_segment *kvg_journal_next_old(kvg_journal *journal, kvg_segment *previous)
{
    pthread_mutex_lock(&journal->state_lock);
    kvg_segment *next = previous ? TAILQ_NEXT(previous, link) : TAILQ_FIRST(&journal->segments);
    if (next->number >= journal->snapshot_number)
        next = NULL;
    pthread_mutex_unlock(&journal->state_lock);
    return next;
}

void kvg_journal_keep_after(kvg_journal *journal, uint64_t position)
{
    journal->kept_after = position;
}

bool kvg_journal_keeps(kvg_journal *journal, const kvg_segment *segment)
{
    if (segment->file == NULL || segment->last_version <= journal->kept_after)
        return false;
    uint64_t bytes = 0;
    pthread_mutex_lock(&journal->state_lock);
    for (; segment->number < journal->snapshot_number && bytes <= journal->options.backlog_bytes;
         segment = TAILQ_NEXT(segment, link))
        bytes += segment->size_bytes;
    pthread_mutex_unlock(&journal->state_lock);
    return bytes <= journal->options.backlog_bytes;
}

bool kvg_journal_has_segment(kvg_journal *journal, uint32_t number)
{
    pthread_mutex_lock(&journal->state_lock);
    const kvg_segment *at = TAILQ_LAST(&journal->segments, kvg_segment_list);
    while (at != NULL && at->number > number)
        at = TAILQ_PREV(at, kvg_segment_list, link);
    const bool found = at != NULL && at->number == number && at->file != NULL && !at->retired;
    pthread_mutex_unlock(&journal->state_lock);
    return found;
}
