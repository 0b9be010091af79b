#include "tests/support/fake_fs.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { SECTOR_BYTES = 512 };

typedef struct {
    kvg_file base;
    fake_inode *inode;
    char path[sizeof((fake_inode *)NULL)->path];
} fake_file;

static fake_fs *enter(kvg_fs *base, bool changing)
{
    fake_fs *fs = (fake_fs *)base;
    pthread_mutex_lock(&fs->lock);
    if (changing && fs->before_change != NULL)
        fs->before_change(fs->context);
    return fs;
}

static bool leave(fake_fs *fs, bool ok)
{
    pthread_mutex_unlock(&fs->lock);
    return ok;
}

static fake_inode *find(const fake_fs *fs, const char *path)
{
    for (size_t i = 0; i < fs->inode_count; i++) {
        if (strcmp(fs->inodes[i]->path, path) == 0)
            return fs->inodes[i];
    }
    return NULL;
}

static fake_inode *add_inode(fake_fs *fs, const char *path)
{
    fake_inode *inode = calloc(1, sizeof *inode);
    if (inode == NULL || fs->inode_count == FAKE_FS_MOST_FILES)
        abort();
    snprintf(inode->path, sizeof inode->path, "%s", path);
    return fs->inodes[fs->inode_count++] = inode;
}

static bool fake_open(kvg_fs *base, const char *path, kvg_open_mode mode, kvg_file **out,
                      kvg_error *err)
{
    fake_fs *fs = enter(base, mode == KVG_OPEN_CREATE);
    fake_inode *inode = find(fs, path);
    if (mode == KVG_OPEN_CREATE) {
        inode = inode != NULL ? inode : add_inode(fs, path);
        inode->bytes.size = inode->synced_size = 0;
    }
    fake_file *file = inode == NULL ? NULL : malloc(sizeof *file);
    if (file == NULL)
        return leave(fs, kvg_fail_system(err, ENOENT, "cannot open %s", path));
    *file = (fake_file){{base, file->path}, inode, ""};
    snprintf(file->path, sizeof file->path, "%s", path);
    *out = &file->base;
    return leave(fs, true);
}

static void fake_close(kvg_file *file)
{
    free(file);
}

static kvg_buffer *bytes_of(kvg_file *file)
{
    return &((fake_file *)file)->inode->bytes;
}

static bool fake_size(kvg_file *file, uint64_t *out_bytes, kvg_error *err)
{
    fake_fs *fs = enter(file->fs, false);
    *out_bytes = bytes_of(file)->size;
    return leave(fs, true);
}

static bool fake_read(kvg_file *file, uint64_t offset, void *into, size_t size, kvg_error *err)
{
    fake_fs *fs = enter(file->fs, false);
    if (offset + size > bytes_of(file)->size)
        return leave(fs, kvg_fail(err, KVG_CORRUPT, "%s: ends early", file->path));
    kvg_bytes_copy(into, kvg_bytes_of(bytes_of(file)->data + offset, size));
    fs->bytes_read += size;
    return leave(fs, true);
}

static bool fake_read_cached(kvg_file *file, uint64_t offset, void *into, size_t size)
{
    kvg_error unwanted;
    return !((fake_fs *)file->fs)->nothing_cached && fake_read(file, offset, into, size, &unwanted);
}

static bool fake_write(kvg_file *file, uint64_t offset, kvg_bytes bytes, kvg_error *err)
{
    fake_fs *fs = enter(file->fs, true);
    const bool full = fs->full;
    kvg_buffer *stored = bytes_of(file);
    /* kvgate overwrites only zeros and what failed, so a lost write always leaves zeros. */
    fake_inode *inode = ((fake_file *)file)->inode;
    inode->synced_size = KVG_MIN(inode->synced_size, offset);
    bytes.size = full ? bytes.size / 2 : bytes.size;
    while (stored->size < offset + bytes.size) {
        const size_t growth = offset + bytes.size - stored->size;
        memset(kvg_buffer_extend(stored, growth), 0, growth);
    }
    if (bytes.size > 0)
        kvg_bytes_copy(stored->data + offset, bytes);
    return leave(fs, !full || kvg_fail_system(err, ENOSPC, "cannot write %s", file->path));
}

static bool fake_truncate(kvg_file *file, uint64_t size_bytes, kvg_error *err)
{
    fake_fs *fs = enter(file->fs, true);
    fake_inode *inode = ((fake_file *)file)->inode;
    inode->bytes.size = size_bytes;
    inode->synced_size = KVG_MIN(inode->synced_size, size_bytes);
    return leave(fs, true);
}

static bool fake_sync(kvg_file *file, kvg_error *err)
{
    while (((fake_fs *)file->fs)->syncs_hang)
        usleep(1000);
    fake_fs *fs = enter(file->fs, true);
    if (fs->syncs_fail)
        return leave(fs, kvg_fail_system(err, EIO, "cannot sync %s", file->path));
    ((fake_file *)file)->inode->synced_size = bytes_of(file)->size;
    return leave(fs, true);
}

static void fake_uncache(kvg_file *file)
{
}

static bool fake_make_folder(kvg_fs *fs, const char *path, kvg_error *err)
{
    return true;
}

static bool fake_lock_folder(kvg_fs *fs, const char *path, kvg_file **out, kvg_error *err)
{
    *out = NULL;
    return true;
}

static int by_path(const void *a, const void *b)
{
    return strcmp((*(fake_inode *const *)a)->path, (*(fake_inode *const *)b)->path);
}

/* Only recovery lists, so nothing else is using the files. */
static bool fake_list(kvg_fs *base, const char *path,
                      bool (*visit)(void *context, const char *name, kvg_error *err), void *context,
                      kvg_error *err)
{
    fake_fs *fs = (fake_fs *)base;
    qsort(fs->inodes, fs->inode_count, sizeof *fs->inodes, by_path);
    for (size_t i = 0; i < fs->inode_count; i++) {
        const fake_inode listed = *fs->inodes[i];
        if (listed.path[0] != 0 && !visit(context, listed.path + strlen(path) + 1, err))
            return false;
    }
    return true;
}

static bool fake_rename(kvg_fs *base, const char *from, const char *to, kvg_error *err)
{
    fake_fs *fs = enter(base, true);
    fake_inode *inode = find(fs, from);
    if (inode != NULL)
        snprintf(inode->path, sizeof inode->path, "%s", to);
    return leave(fs, inode != NULL || kvg_fail_system(err, ENOENT, "cannot rename %s", from));
}

static bool fake_remove(kvg_fs *fs, const char *path, kvg_error *err)
{
    return fake_rename(fs, path, "", err);
}

static bool fake_sync_folder(kvg_fs *base, const char *path, kvg_error *err)
{
    fake_fs *fs = enter(base, true);
    for (size_t i = 0; i < fs->inode_count; i++)
        memcpy(fs->inodes[i]->synced_path, fs->inodes[i]->path, sizeof fs->inodes[i]->path);
    return leave(fs, true);
}

fake_fs *fake_fs_new(void)
{
    fake_fs *fs = calloc(1, sizeof *fs);
    if (fs == NULL)
        abort();
    fs->base =
        (kvg_fs){fake_open,        fake_close,    fake_size,   fake_read,    fake_read_cached,
                 fake_write,       fake_truncate, fake_sync,   fake_uncache, fake_make_folder,
                 fake_lock_folder, fake_list,     fake_rename, fake_remove,  fake_sync_folder};
    pthread_mutex_init(&fs->lock, NULL);
    return fs;
}

void fake_fs_free(fake_fs *fs)
{
    for (size_t i = 0; fs != NULL && i < fs->inode_count; i++) {
        kvg_buffer_free(&fs->inodes[i]->bytes);
        free(fs->inodes[i]);
    }
    free(fs);
}

static void lose_unsynced(fake_inode *inode, size_t synced_size, test_random *random)
{
    kvg_buffer *bytes = &inode->bytes;
    if (test_random_below(random, 2) == 0)
        bytes->size = synced_size + test_random_below(random, bytes->size - synced_size + 1);
    const uint64_t one_in = 1 + test_random_below(random, 8);
    for (size_t at = synced_size, end; at < bytes->size; at = end) {
        end = KVG_MIN((at / SECTOR_BYTES + 1) * SECTOR_BYTES, bytes->size);
        if (one_in < 8 && test_random_below(random, one_in) == 0)
            memset(bytes->data + at, 0, end - at);
    }
}

fake_fs *fake_fs_crash_image(const fake_fs *fs, test_random *random)
{
    fake_fs *image = fake_fs_new();
    for (size_t i = 0; i < fs->inode_count; i++) {
        const fake_inode *inode = fs->inodes[i];
        const char *path =
            random && test_random_below(random, 2) ? inode->synced_path : inode->path;
        if (path[0] == 0 || find(image, path) != NULL)
            continue;
        fake_inode *copy = add_inode(image, path);
        kvg_buffer_put(&copy->bytes, kvg_buffer_bytes(&inode->bytes));
        if (random != NULL)
            lose_unsynced(copy, inode->synced_size, random);
        /* When only the process dies, what was not synced still is not. */
        copy->synced_size = random != NULL ? copy->bytes.size : inode->synced_size;
        snprintf(copy->synced_path, sizeof copy->synced_path, "%s",
                 random != NULL ? path : inode->synced_path);
    }
    return image;
}

fake_inode *fake_fs_find(fake_fs *fs, const char *suffix, int nth)
{
    qsort(fs->inodes, fs->inode_count, sizeof *fs->inodes, by_path);
    int to_pass = nth < 0 ? -nth - 1 : nth;
    for (size_t i = 0; i < fs->inode_count; i++) {
        fake_inode *inode = fs->inodes[nth < 0 ? fs->inode_count - 1 - i : i];
        const char *dot = strrchr(inode->path, '.');
        if (dot != NULL && strcmp(dot, suffix) == 0 && to_pass-- == 0)
            return inode;
    }
    return NULL;
}

size_t fake_fs_bytes(fake_fs *fs)
{
    size_t total = 0;
    enter(&fs->base, false);
    for (size_t i = 0; i < fs->inode_count; i++)
        total += fs->inodes[i]->path[0] != 0 ? fs->inodes[i]->bytes.size : 0;
    leave(fs, true);
    return total;
}
