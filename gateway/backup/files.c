#include "gateway/backup/files.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gateway/base/clock.h"
#include "gateway/base/fs.h"

kvg_path kvg_path_in(const char *folder, const char *name)
{
    kvg_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}

bool kvg_new_file_open(kvg_new_file *file, const char *path, kvg_error *err)
{
    snprintf(file->path.text, sizeof file->path.text, "%s", path);
    snprintf(file->partial_path.text, sizeof file->partial_path.text, "%s" KVG_UNFINISHED_SUFFIX,
             path);
    unlink(file->partial_path.text);
    file->fd =
        open(file->partial_path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    return file->fd >= 0 || kvg_fail_system(err, errno, "cannot create %s", path);
}

bool kvg_new_file_finish(kvg_new_file *file, bool ok, kvg_error *err)
{
    kvg_fs *fs = kvg_system_fs();
    kvg_path folder = file->path;
    ok = ok && (fdatasync(file->fd) == 0 ||
                kvg_fail_system(err, errno, "cannot sync %s", file->path.text));
    close(file->fd);
    ok = ok && fs->rename(fs, file->partial_path.text, file->path.text, err);
    if (!ok)
        unlink(file->partial_path.text);
    return ok && fs->sync_folder(fs, dirname(folder.text), err);
}

bool kvg_new_stream_open(kvg_new_stream *self, const char *path, kvg_error *err)
{
    if (!kvg_new_file_open(&self->file, path, err))
        return false;
    self->stream = kvg_stream_on(self->file.fd, self->file.path.text);
    return true;
}

bool kvg_new_stream_finish(kvg_new_stream *self, bool ok, kvg_error *err)
{
    self->stream.fd = -1;
    kvg_stream_close(&self->stream);
    return kvg_new_file_finish(&self->file, ok, err);
}

bool kvg_stream_open_file(const char *path, kvg_stream *out, kvg_error *err)
{
    *out = kvg_stream_on(open(path, O_RDONLY | O_CLOEXEC), path);
    return out->fd >= 0 || kvg_fail_system(err, errno, "cannot open %s", path);
}

bool kvg_write_fully(int fd, const char *name, kvg_bytes bytes, kvg_error *err)
{
    while (bytes.size > 0) {
        const ssize_t written = write(fd, bytes.data, bytes.size);
        if (written < 0 && errno != EINTR)
            return kvg_fail_system(err, errno, "cannot write to %s", name);
        bytes = kvg_bytes_after(bytes, written < 0 ? 0 : (size_t)written);
    }
    return true;
}

static kvg_time_text spell(uint64_t time_us, bool compact)
{
    kvg_time_text out;
    struct tm calendar;
    gmtime_r(&(time_t){(time_t)(time_us / KVG_SECOND_US)}, &calendar);
    const size_t size =
        strftime(out.text, sizeof out.text, compact ? "%Y%m%dT%H%M%S" : "%FT%T", &calendar);
    snprintf(out.text + size, sizeof out.text - size, ".%06uZ",
             (unsigned)(time_us % KVG_SECOND_US));
    return out;
}

kvg_time_text kvg_time_spell(uint64_t time_us)
{
    return spell(time_us, false);
}

kvg_time_text kvg_time_stamp(uint64_t time_us)
{
    return spell(time_us, true);
}

static const char *read_fraction(const char *text, uint64_t *out_us)
{
    *out_us = 0;
    if (*text != '.' && *text != ',')
        return text;
    for (uint64_t worth = KVG_SECOND_US / 10; *++text >= '0' && *text <= '9'; worth /= 10)
        *out_us += (uint64_t)(*text - '0') * worth;
    return text;
}

/* -1 if it is no such time. */
static time_t read_calendar(const char *text, uint64_t *fraction_us)
{
    static const char *const FORMATS[] = {"%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S", "%Y%m%dT%H%M%S",
                                          "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M"};
    struct tm calendar = {0}, zone = {0};
    const char *rest = NULL;
    for (size_t i = 0; rest == NULL && i < KVG_COUNT(FORMATS); i++)
        rest = strptime(text, FORMATS[i], &calendar);
    if (rest == NULL)
        return -1;
    rest = read_fraction(rest, fraction_us);
    const bool is_local = *rest == '\0';
    if (!is_local && strcmp(rest, " UTC") != 0 && (!(rest = strptime(rest, " %z", &zone)) || *rest))
        return -1;
    const int day = calendar.tm_mday;
    calendar.tm_isdst = -1;
    const time_t seconds = is_local ? mktime(&calendar) : timegm(&calendar) - zone.tm_gmtoff;
    return calendar.tm_mday == day ? seconds : -1;
}

bool kvg_time_read(const char *text, uint64_t *out_us, kvg_error *err)
{
    enum { SECONDS_DIGITS = 10 };
    const char *number = text + (*text == '@');
    uint64_t fraction_us;
    const bool is_seconds = strspn(number, "0123456789") == SECONDS_DIGITS &&
                            *read_fraction(number + SECONDS_DIGITS, &fraction_us) == '\0';
    const time_t seconds =
        is_seconds ? strtoll(number, NULL, 10) : read_calendar(text, &fraction_us);
    if (seconds < 0)
        return kvg_fail(
            err, KVG_INVALID,
            "'%s' is not a time: write 2027-01-02T15:04:05.25Z, with +01:00 for another "
            "zone or nothing for this machine's, or seconds since 1970",
            text);
    *out_us = (uint64_t)seconds * KVG_SECOND_US + fraction_us;
    return true;
}
