/* Whole files in and out. Every failure names the path. */
#ifndef TAUT_RUNTIME_DISK_H
#define TAUT_RUNTIME_DISK_H

#include "base/arena.h"

#include <limits.h>

struct bytes {
    const void *data;
    size_t length;
};

/* The contents, aligned to 16 bytes and followed by a zero byte, or NULL. Pipes are read too. */
char *read_whole_file(struct arena *arena, const char *path, size_t *length);
/* The same for the rest of a file that is open, and is left so. `path` is only for errors. */
char *read_to_end(struct arena *arena, int file, const char *path, size_t *length);

/* Writes the pieces to a new file beside `path`, and renames that once it is on the disk. So `path`
 * is always the old file or the new one, whenever the process or the machine stops. A symbolic link
 * is followed, and a pipe or a device is simply written to. */
bool replace_file(const char *path, const struct bytes *pieces, int count, struct error *error);

/* The two halves of that, so that files which belong together are all written before any is
 * renamed. Both are sticky: once `error` has failed, the first writes nothing, and the second
 * deletes the new file and leaves the old one. */
struct staged_file {
    const char *path;
    char target[PATH_MAX];         /* the path with its links followed */
    char temporary[PATH_MAX + 64]; /* empty if there is nothing to rename */
};
void stage_file(struct staged_file *staged, const char *path, const struct bytes *pieces, int count,
                struct error *error);
bool finish_file(struct staged_file *staged, struct error *error);

#endif
