/* backup.c: `kvgate backup`, `restore` and `promote`. */
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gateway/app/folder.h"
#include "gateway/app/print.h"
#include "gateway/app/progress.h"
#include "gateway/backup/staging.h"
#include "gateway/engine/role.h"
#include "gateway/replication/replication.h"

/* ---- Backup ---- */

static bool pass_on(void *to, const kvg_message *message, kvg_error *err)
{
    return kvg_stream_put(to, message->kind, message->payload, err) && kvg_stream_flush(to, err);
}

static bool send_image(const kvg_config *config, kvg_stream *gateway, kvg_stream *to,
                       kvg_image_watcher *watcher, kvg_error *err)
{
    kvg_message first;
    if (gateway->fd >= 0)
        return kvg_stream_send(gateway, KVG_MESSAGE_BACKUP, NULL, err) &&
               kvg_stream_receive(gateway, &first, err) &&
               kvg_image_receive(gateway, first, pass_on, to, watcher, err);
    kvg_data data = KVG_DATA_INITIALIZER;
    bool ok = kvg_data_open(&data, config, KVG_DATA_OWN, err);
    if (ok) {
        const kvg_dataset dataset = kvg_local_dataset(data.local);
        ok = kvg_image_send(&dataset, to, watcher, NULL, err);
    }
    return kvg_data_close(&data, ok, err);
}

static void name_what_is_left_out(const kvg_config *config)
{
    for (size_t i = 0; i < config->plan.store_count; i++) {
        const kvg_planned_store *store = &config->plan.stores[i];
        if (!(kvg_planned_traits(store)->abilities & KVG_CAN_COMMIT_INLINE))
            fprintf(
                stderr,
                "The records in the %s store '%s' are not in it; `kvgate dump` has those too.\n",
                store->type->name, store->name);
    }
}

static bool back_up(const kvg_arguments *given, const kvg_config *config, kvg_error *err)
{
    kvg_stream gateway;
    kvg_output output;
    bool ok = kvg_folder_reach(config, &gateway, err) &&
              kvg_output_open(&output, given->operands[1], err);
    if (!ok) {
        kvg_stream_close(&gateway);
        return false;
    }
    kvg_stream to = kvg_stream_on(output.file.fd, output.file.path.text);
    kvg_shown_image shown = kvg_progress_of_image("backing up");
    ok = isatty(to.fd)
             ? kvg_fail(err, KVG_INVALID, "a backup is not text; send it to a file or a pipe")
             : send_image(config, &gateway, &to, &shown.watcher, err);
    const uint64_t bytes = to.sent_bytes;
    to.fd = -1;
    kvg_stream_close(&to);
    kvg_stream_close(&gateway);
    if (!kvg_output_finish(&output, ok, err))
        return false;
    fprintf(kvg_output_remarks(&output), "Backed up %" PRIu64 " records as of %s, in %s.\n",
            shown.watcher.progress.records, kvg_time_spell(shown.watcher.progress.time_us).text,
            kvg_figure_bytes((double)bytes).text);
    name_what_is_left_out(config);
    return true;
}

/* ---- Restore ---- */

typedef struct {
    kvg_staging *staging;
    kvg_shown_image shown;
    uint64_t until_us;
    uint64_t reached_us;   /* The moment that the data is of. */
    uint64_t latest_epoch; /* That the source knows of. */
} restoration;

static bool read_backup(restoration *self, const char *path, kvg_error *err)
{
    kvg_stream from;
    kvg_message first;
    if (!kvg_input_open(path, &from, err))
        return false;
    bool ok = kvg_stream_receive(&from, &first, err) ||
              (err->code == KVG_ABSENT && kvg_fail(err, KVG_CORRUPT, "%s is empty", from.name));
    ok = ok && kvg_image_receive(&from, first, kvg_staging_take, self->staging,
                                 &self->shown.watcher, err);
    kvg_stream_close(&from);
    self->reached_us = self->shown.watcher.progress.time_us;
    return ok && (self->reached_us <= self->until_us ||
                  kvg_fail(err, KVG_INVALID,
                           "the backup is of %s, and has no earlier moment; an archive has",
                           kvg_time_spell(self->reached_us).text));
}

/* Adds to the error how to have what comes before the flaw. */
static bool fail_after(const kvg_archive_end *end, kvg_error *err)
{
    return kvg_fail(err, err->code, "%s; what is before it can be had with --until %s",
                    err->message, kvg_time_spell(end->time_us - 1).text);
}

/* A chain has ended before the time asked for, and `next` is the file after it. It is
 * all that there was if the next chain goes on from there, or is of another history. */
static bool check_no_gap(const restoration *self, const char *folder, const kvg_archive_end *end,
                         const kvg_archive_file *next, kvg_error *err)
{
    const kvg_archive_file sequel = {.chain_us = next->chain_us, .number = 1};
    kvg_archive_end joined = *end, alone = {0};
    if (next->chain_us <= self->until_us)
        return kvg_fail(err, KVG_CORRUPT, "%s is missing",
                        kvg_archive_path(folder, (kvg_archive_file){next->chain_us, 0}).text);
    return kvg_archive_read(folder, sequel, kvg_message_check, NULL, NULL, &joined, err) ||
           (kvg_archive_read(folder, sequel, kvg_message_check, NULL, NULL, &alone, err) &&
            end->epoch != 0 && alone.epoch != end->epoch) ||
           kvg_fail(err, KVG_CORRUPT, "the archive has a gap, from %s to %s",
                    kvg_time_spell(end->time_us).text, kvg_time_spell(next->chain_us).text);
}

static bool read_chain(restoration *self, const char *folder, const kvg_archive_file *files,
                       size_t count, kvg_error *err)
{
    size_t first = count;
    for (size_t i = 0; i < count; i++)
        first = files[i].number == 0 && files[i].chain_us <= self->until_us ? i : first;
    if (first == count)
        return count == 0 || files[0].number != 0
                   ? kvg_fail(err, KVG_ABSENT, "%s is no archive: it has no .base file", folder)
                   : kvg_fail(err, KVG_INVALID, "the archive goes back only to %s",
                              kvg_time_spell(files[0].chain_us).text);
    const kvg_staging_state *state = kvg_staging_state_of(self->staging);
    kvg_archive_end end = {0};
    size_t at = first;
    for (; at < count && files[at].chain_us == files[first].chain_us && !state->is_past_until;
         at++) {
        const bool is_needed = end.time_us <= self->until_us;
        if (!kvg_archive_read(folder, files[at], kvg_staging_take, self->staging,
                              &self->shown.watcher, &end, err)) {
            if (is_needed)
                return at != first && fail_after(&end, err);
            break;
        }
        kvg_progress_show("replaying", at - first, count - first, "files");
    }
    if (at < count && !state->is_past_until && end.time_us <= self->until_us &&
        !check_no_gap(self, folder, &end, &files[at], err))
        return fail_after(&end, err);
    self->reached_us = state->is_past_until ? self->until_us : KVG_MIN(end.time_us, self->until_us);
    kvg_error its_epoch_is_only_a_hint;
    end = (kvg_archive_end){0};
    if (files[count - 1].number != 0)
        kvg_archive_read(folder, files[count - 1], kvg_message_check, NULL, NULL, &end,
                         &its_epoch_is_only_a_hint);
    self->latest_epoch = end.epoch;
    return true;
}

static bool read_source(restoration *self, const char *source, kvg_error *err)
{
    struct stat status;
    if (stat(source, &status) != 0 || !S_ISDIR(status.st_mode))
        return read_backup(self, source, err);
    kvg_buffer listed = {0};
    const bool ok = kvg_archive_list(source, &listed, err) &&
                    read_chain(self, source, (const kvg_archive_file *)listed.data,
                               listed.size / sizeof(kvg_archive_file), err);
    kvg_buffer_free(&listed);
    return ok;
}

static bool stage(restoration *self, const kvg_config *config, const char *source, kvg_error *err)
{
    kvg_fs *fs = kvg_system_fs();
    kvg_file *lock;
    if (!fs->make_folder(fs, config->data_dir, err) ||
        !fs->lock_folder(fs, config->data_dir, &lock, err))
        return false;
    bool has_data;
    bool ok = kvg_folder_has_data(config->data_dir, &has_data, err) &&
              (!has_data ||
               kvg_fail(err, KVG_EXISTS,
                        "%s has data, which a restore never replaces; move the folder away first",
                        config->data_dir)) &&
              kvg_folder_forget_role(config->data_dir, err) &&
              kvg_staging_open(config->data_dir, &config->plan, &self->staging, err);
    if (ok) {
        kvg_staging_state_of(self->staging)->until_us = self->until_us;
        ok = kvg_staging_finish(self->staging, read_source(self, source, err), err);
    }
    fs->close(lock);
    return ok;
}

/* It begins an epoch, as what its old replicas have beyond that moment is no longer its history.
 * The seed of a replica is left as it is. */
static bool take_up(const restoration *self, const kvg_config *config, kvg_error *err)
{
    kvg_data data = KVG_DATA_INITIALIZER;
    bool ok = kvg_data_open(&data, config, KVG_DATA_OWN, err);
    if (ok && !config->plan.follows) {
        const uint64_t epoch = kvg_engine_epoch(data.engine);
        const kvg_reign reign = {KVG_MAX(epoch, self->latest_epoch) + 1,
                                 kvg_engine_now_us(data.engine)};
        ok = kvg_engine_promote(data.engine, reign, err);
    }
    return kvg_data_close(&data, ok, err);
}

static bool restore(const kvg_arguments *given, const kvg_config *config, kvg_error *err)
{
    const char *until = kvg_argument(given, "until");
    const char *source =
        given->operand_count > 1 ? given->operands[1] : config->replication.archive.folder;
    restoration self = {.shown = kvg_progress_of_image("restoring"), .until_us = UINT64_MAX};
    if (source == NULL)
        return kvg_fail(err, KVG_INVALID,
                        "name a backup or an archive's folder, as %s has no `archive`",
                        config->file);
    if ((until != NULL && !kvg_time_read(until, &self.until_us, err)) ||
        !stage(&self, config, source, err) || !take_up(&self, config, err))
        return false;
    kvg_progress_end();
    printf("Restored %s to %s.\n", config->data_dir, kvg_time_spell(self.reached_us).text);
    if (until != NULL && self.reached_us < self.until_us)
        printf("%s has nothing from then until %s.\n", source, kvg_time_spell(self.until_us).text);
    return true;
}

/* ---- Promote ---- */

static bool promote(const kvg_arguments *given, const kvg_config *config, kvg_error *err)
{
    kvg_stream gateway;
    uint64_t force = kvg_argument(given, "force") != NULL, outcome[3];
    if (!kvg_control_connect(config->data_dir, &gateway, err))
        return false;
    const bool ok =
        kvg_stream_send_numbers(&gateway, KVG_MESSAGE_PROMOTE, &force, 1, err) &&
        kvg_stream_expect_numbers(&gateway, KVG_MESSAGE_PROMOTE, outcome, KVG_COUNT(outcome), err);
    kvg_stream_close(&gateway);
    if (!ok)
        return false;
    printf("This node is the primary, in epoch %" PRIu64 ". ", outcome[0]);
    if (outcome[1])
        printf("The old one handed over with nothing lost, and held writes for %.1f ms.\n",
               (double)outcome[2] / 1000);
    else
        printf("Writes that only the old one has will be set aside when it returns.\n");
    return true;
}

static bool run_backup(const kvg_arguments *given, kvg_error *err)
{
    return kvg_with_config(given, back_up, err);
}

static bool run_restore(const kvg_arguments *given, kvg_error *err)
{
    return kvg_with_config(given, restore, err);
}

static bool run_promote(const kvg_arguments *given, kvg_error *err)
{
    return kvg_with_config(given, promote, err);
}

const kvg_command kvg_backup_commands[] = {
    {"promote", "CONFIG", "Make this running replica the primary",
     "If the primary answers, it hands over and nothing is lost. If not, a replica that lags, or "
     "that\n"
     "cannot tell, is refused. Run it on the replica's machine, as the owner of its data folder.",
     KVG_OPTIONS({"force", NULL, "Promote it even if that loses writes"}), .run = run_promote},
    {"backup", "CONFIG FILE", "Copy the local stores, as of one moment, to a compressed file",
     "The gateway may be running. With - for FILE it goes to standard output.", .run = run_backup},
    {"restore", "CONFIG [SOURCE]", "Fill an empty data folder from a backup or an archive",
     "SOURCE is a backup, - for standard input, or an archive's folder. It defaults to the\n"
     "configuration's archive.",
     KVG_OPTIONS(
         {"until", "TIME", "Leave out later writes: 2027-01-02T15:04:05Z, or seconds since 1970"}),
     .run = run_restore},
    {0},
};
