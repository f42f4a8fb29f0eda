/* Whole files in and out. Every failure names the path. */
#ifndef TAUT_RUNTIME_DISK_H
#define TAUT_RUNTIME_DISK_H

#include "base/arena.h"

struct bytes {
    const void *data;
    size_t length;
};

/* The contents, aligned to 16 bytes and followed by a zero byte, or NULL. Pipes are read too. */
char *read_whole_file(struct arena *arena, const char *path, size_t *length);

/* Writes the pieces to a new file beside `path`, and renames that once it is on the disk. So `path`
 * is always the old file or the new one, whenever the process or the machine stops. A symbolic link
 * is followed, and a pipe or a device is simply written to. */
bool replace_file(const char *path, const struct bytes *pieces, int count, struct error *error);

#endif
