/* fake_fs.h: files in memory that can lose power, fill up and fail. */
#pragma once

#include <pthread.h>

#include "gateway/base/buffer.h"
#include "gateway/base/fs.h"
#include "tests/support/random.h"

enum { FAKE_FS_MOST_FILES = 4096 };

typedef struct {
    char path[64];        /* Empty once it has been removed. */
    char synced_path[64]; /* The name that the disk has for it. */
    kvg_buffer bytes;
    size_t synced_size;
} fake_inode;

/* One folder. Set the atomics at any time. */
typedef struct {
    kvg_fs base;
    pthread_mutex_t lock;
    fake_inode *inodes[FAKE_FS_MOST_FILES];
    size_t inode_count;
    _Atomic bool full; /* Writes store half their bytes, and fail. */
    _Atomic bool syncs_fail;
    _Atomic bool syncs_hang;
    _Atomic bool nothing_cached;
    _Atomic size_t bytes_read;
    /* If set, called before each change, under the lock, so that it may take a crash image. */
    void (*before_change)(void *context);
    void *context;
} fake_fs;

fake_fs *fake_fs_new(void);
void fake_fs_free(fake_fs *fs);

/* What the disk might hold if the power went now: each unsynced name may be old or new, and
 * unsynced bytes may be cut anywhere, and lose any sectors. With `random` NULL nothing is lost, as
 * when only the process dies. Call it from `before_change`, or holding the lock. */
fake_fs *fake_fs_crash_image(const fake_fs *fs, test_random *random);

/* The `nth` file, by name, of those whose names end in `suffix`; from the last if `nth` is
 * negative. For a file system that nothing is using. */
fake_inode *fake_fs_find(fake_fs *fs, const char *suffix, int nth);
size_t fake_fs_bytes(fake_fs *fs);
