/* Times the placer on packing problems: `pack FOLDER`. Each NAME.CAPACITY.csv there has a header
 * and then rows of "id,lower,upper,size", live from `lower` up to but not at `upper`, and is known
 * to fit in CAPACITY bytes. */
#include "passes/memory/pack.h"

#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef LIST(struct interval) interval_list;

static bool parse_row(const char *row, struct interval *interval) {
    long long fields[3];
    const char *at = strchr(row, ',');
    for (int i = 0; i < COUNT_OF(fields); i++) {
        char *end = NULL;
        if (!at || *at != ',') return false;
        fields[i] = strtoll(at + 1, &end, 10);
        if (end == at + 1 || fields[i] < 0 || fields[i] > INT_MAX) return false;
        at = end;
    }
    *interval = (struct interval){(int)fields[0], (int)fields[1] - 1, fields[2], 1, 0};
    return fields[0] < fields[1] && fields[2] > 0;
}

static bool read_problem(struct arena *arena, const char *path, interval_list *intervals) {
    FILE *file = fopen(path, "r");
    if (!file) return fail(arena->error, "%s: cannot be read", path);
    char row[256];
    for (int line = 1; fgets(row, sizeof row, file) && !arena_failed(arena); line++) {
        struct interval interval;
        if (line == 1) continue;
        if (parse_row(row, &interval))
            (void)LIST_PUSH(arena, intervals, interval);
        else
            fail(arena->error, "%s:%d: expected id,lower,upper,size", path, line);
    }
    fclose(file);
    return !arena_failed(arena);
}

static bool is_disjoint(const interval_list *intervals) {
    const struct interval *end = intervals->items + intervals->count;
    for (const struct interval *a = intervals->items; a < end; a++)
        for (const struct interval *b = a + 1; b < end; b++)
            if (a->first <= b->last && b->first <= a->last && a->offset < b->offset + b->bytes &&
                b->offset < a->offset + a->bytes)
                return false;
    return true;
}

static bool measure(struct arena *arena, const char *path) {
    const char *name = strrchr(path, '/') + 1;
    int64_t capacity = strtoll(strchr(name, '.') + 1, NULL, 10);
    interval_list intervals = {0};
    if (capacity <= 0) return fail(arena->error, "%s: the name gives no capacity", path);
    if (!read_problem(arena, path, &intervals)) return false;
    clock_t start = clock();
    int64_t bytes = pack_intervals(arena, intervals.items, intervals.count);
    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    if (!is_disjoint(&intervals)) return fail(arena->error, "%s: two blocks overlap", path);
    printf("%-20s %6d %12" PRId64 " %8.3f %8.2f\n", name, intervals.count, bytes,
           (double)bytes / (double)capacity, seconds);
    return true;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s FOLDER (of NAME.CAPACITY.csv files)\n", argv[0]);
        return 2;
    }
    struct error error = {0};
    struct arena arena = {.error = &error};
    const char *pattern = arena_format(&arena, "%s/*.*.csv", argv[1]);
    glob_t found = {0};
    if (pattern && glob(pattern, 0, NULL, &found) != 0) fail(&error, "nothing matches %s", pattern);
    if (!error.failed)
        printf("%-20s %6s %12s %8s %8s\n", "file", "blocks", "bytes", "ratio", "seconds");
    for (size_t i = 0; i < found.gl_pathc && measure(&arena, found.gl_pathv[i]); i++) {
    }
    if (error.failed) fprintf(stderr, "%s\n", error.message);
    globfree(&found);
    arena_release(&arena);
    return error.failed;
}
