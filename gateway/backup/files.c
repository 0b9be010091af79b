#include "gateway/backup/files.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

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
