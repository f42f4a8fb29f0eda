#include "runtime/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FIRST_READ = 1 << 16, NAMES_TO_TRY = 1000, NEW_FILE_MODE = 0666, MODE_BITS = 0777 };

/* Far above any real file that arrives through a pipe; it stops a read of an endless device. */
#define LARGEST_STREAM ((size_t)1 << 30)

static bool fail_system(struct error *error, const char *doing, const char *path) {
    return fail(error, "cannot %s %s: %s", doing, path, strerror(errno));
}

char *read_to_end(struct arena *arena, int file, const char *path, size_t *length) {
    struct stat status;
    bool sized = fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0;
    bool had_failed = arena_failed(arena);
    size_t capacity = sized ? (size_t)status.st_size + 1 : FIRST_READ;
    char *bytes = arena_allocate(arena, capacity, 1);
    if (!bytes && sized && !had_failed)
        snprintf(arena->error->message, ERROR_CAPACITY,
                 "cannot read %s: out of memory for its %zu bytes", path, capacity - 1);
    for (*length = 0; bytes;) {
        ssize_t got = read(file, bytes + *length, capacity - *length);
        if (got == 0) return bytes;
        if (got < 0 && errno != EINTR) break;
        *length += MAX(got, 0);
        if (*length < capacity) continue;
        if (capacity >= LARGEST_STREAM) {
            fail(arena->error, "cannot read %s: a stream must end within 1 GiB", path);
            break;
        }
        char *larger = arena_allocate(arena, capacity *= 2, 1);
        bytes = larger ? memcpy(larger, bytes, *length) : NULL;
    }
    fail_system(arena->error, "read", path);
    return NULL;
}

char *read_whole_file(struct arena *arena, const char *path, size_t *length) {
    int file = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0) {
        if (path) fail_system(arena->error, "read", path);
        fail(arena->error, "the path is NULL");
        return NULL;
    }
    char *bytes = read_to_end(arena, file, path, length);
    close(file);
    return bytes;
}

static bool write_pieces(int file, const struct bytes *pieces, int count) {
    for (int i = 0; i < count; i++) {
        for (size_t done = 0; done < pieces[i].length;) {
            ssize_t put = write(file, (const char *)pieces[i].data + done, pieces[i].length - done);
            if (put < 0 && errno != EINTR) return false;
            done += MAX(put, 0);
        }
    }
    return true;
}

/* A pipe whose reader has left raises SIGPIPE on this thread, which would end most hosts. */
static void write_stream(const char *path, const struct bytes *pieces, int count,
                         struct error *error) {
    sigset_t broken_pipe, before;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
    int file = open(path, O_WRONLY | O_CLOEXEC);
    if (file < 0 || !write_pieces(file, pieces, count)) {
        fail_system(error, "write", path);
        if (!sigismember(&before, SIGPIPE)) sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
    }
    if (file >= 0) close(file);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* The length of the part of a path that names its folder, with the last slash. */
static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

/* Leaves the name empty if it fails. */
static int create_beside(const char *path, char *name, size_t size) {
    for (int attempt = 0; attempt < NAMES_TO_TRY; attempt++) {
        snprintf(name, size, "%.*s.taut-%d-%d.part", folder_length(path), path, (int)getpid(),
                 attempt);
        int file = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, NEW_FILE_MODE);
        if (file >= 0) return file;
        if (errno != EEXIST) break;
    }
    *name = '\0';
    return -1;
}

/* Makes the rename itself survive a power cut, on the file systems that can. */
static void sync_folder(const char *path) {
    char name[PATH_MAX + 1];
    snprintf(name, sizeof name, "%.*s.", folder_length(path), path);
    int folder = open(name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return;
    fsync(folder);
    close(folder);
}

/* `old` is the file to be replaced, or NULL if there is none. */
static void write_beside(struct staged_file *staged, const struct stat *old,
                         const struct bytes *pieces, int count, struct error *error) {
    if (!old || !realpath(staged->path, staged->target))
        snprintf(staged->target, sizeof staged->target, "%s", staged->path);
    int file = create_beside(staged->target, staged->temporary, sizeof staged->temporary);
    if (file >= 0 && old) fchmod(file, old->st_mode & MODE_BITS);
    if (file < 0 || !write_pieces(file, pieces, count) || fsync(file) != 0)
        fail_system(error, "write", staged->path);
    if (file >= 0 && close(file) != 0) fail_system(error, "write", staged->path);
}

void stage_file(struct staged_file *staged, const char *path, const struct bytes *pieces, int count,
                struct error *error) {
    *staged = (struct staged_file){.path = path};
    if (!path) fail(error, "the path is NULL");
    if (!path || error->failed) return;
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (!exists && errno != ENOENT)
        fail_system(error, "write", path);
    else if (exists && !S_ISREG(old.st_mode))
        write_stream(path, pieces, count, error);
    else
        write_beside(staged, exists ? &old : NULL, pieces, count, error);
}

bool finish_file(struct staged_file *staged, struct error *error) {
    if (!*staged->temporary) return !error->failed;
    if (!error->failed && rename(staged->temporary, staged->target) != 0)
        fail_system(error, "write", staged->path);
    if (error->failed)
        unlink(staged->temporary);
    else
        sync_folder(staged->target);
    return !error->failed;
}

bool replace_file(const char *path, const struct bytes *pieces, int count, struct error *error) {
    struct staged_file staged;
    stage_file(&staged, path, pieces, count, error);
    return finish_file(&staged, error);
}
