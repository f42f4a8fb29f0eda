#include "common/omniglot.h"

#include "common/console.h"
#include "common/picture.h"
#include "common/random.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

enum { TURNS = 4, FEWEST = (WAYS + TURNS - 1) / TURNS /* characters in a part */ };

/* Adds the paths under `folder` that match, in order. The folder's own name is no pattern. */
static void find_paths(const char *folder, const char *pattern, int flags, glob_t *found) {
    char *whole = allocate(2 * strlen(folder) + strlen(pattern) + 1), *end = whole;
    for (const char *c = folder; *c; *end++ = *c++)
        if (strchr("*?[\\", *c)) *end++ = '\\';
    memcpy(end, pattern, strlen(pattern) + 1);
    if (glob(whole, flags, NULL, found) != 0)
        quit("found no %s%s\nOmniglot's layout is "
             "images_{background,evaluation}/ALPHABET/CHARACTER/*.png",
             folder, pattern);
    free(whole);
}

static void read_character(const char *folder, uint8_t *pixels) {
    glob_t files;
    find_paths(folder, "*.png", 0, &files);
    if (files.gl_pathc != DRAWINGS)
        quit("%s has %zu drawings, and needs %d", folder, files.gl_pathc, DRAWINGS);
    for (int i = 0; i < DRAWINGS; i++) read_picture(files.gl_pathv[i], pixels + i * PIXELS);
    for (int i = 0; i < DRAWINGS * PIXELS; i++) pixels[i] = 255 - pixels[i];
    globfree(&files);
}

static int64_t share(int64_t characters, int64_t in_1623) {
    int64_t count = characters * in_1623 / 1623;
    return count < FEWEST ? FEWEST : count;
}

struct omniglot read_omniglot(const char *folder) {
    glob_t found;
    find_paths(folder, "/images_background/*/*/", 0, &found);
    find_paths(folder, "/images_evaluation/*/*/", GLOB_APPEND, &found);
    int64_t count = found.gl_pathc;
    if (count < PARTS * FEWEST)
        quit("%s has %lld characters, and needs at least %d", folder, (long long)count,
             PARTS * FEWEST);

    char **paths = found.gl_pathv;
    uint64_t order = 0;
    for (int64_t i = count - 1; i > 0; i--) {
        int64_t other = random_below(i + 1, &order);
        char *kept = paths[i];
        paths[i] = paths[other];
        paths[other] = kept;
    }
    int64_t test = count - share(count, 423);
    struct omniglot omniglot = {allocate(count * DRAWINGS * PIXELS),
                                {0, test - share(count, 100), test, count}};
    for (int64_t i = 0; i < count; i++)
        read_character(paths[i], omniglot.pixels + i * DRAWINGS * PIXELS);
    globfree(&found);
    return omniglot;
}

static void draw_different(int64_t limit, int count, int64_t *chosen, uint64_t *random_state) {
    for (int done = 0; done < count;) {
        chosen[done] = random_below(limit, random_state);
        int same = 0;
        while (chosen[same] != chosen[done]) same++;
        if (same == done) done++;
    }
}

static void copy_turned(uint8_t *to, const uint8_t *from, int turns) {
    for (int i = 0; i < PIXELS; i++) {
        int source = i;
        for (int turn = 0; turn < turns; turn++)
            source = source % SIDE * SIDE + SIDE - 1 - source / SIDE;
        to[i] = from[source];
    }
}

void draw_tasks(const struct omniglot *omniglot, enum part part, int64_t tasks, uint8_t *pixels,
                uint64_t *random_state) {
    int64_t first = omniglot->first[part], characters = omniglot->first[part + 1] - first;
    for (int64_t task = 0; task < tasks; task++) {
        int64_t classes[WAYS], drawings[2];
        draw_different(characters * TURNS, WAYS, classes, random_state);
        for (int way = 0; way < WAYS; way++) {
            const uint8_t *character =
                omniglot->pixels + (first + classes[way] / TURNS) * DRAWINGS * PIXELS;
            draw_different(DRAWINGS, 2, drawings, random_state);
            for (int half = 0; half < 2; half++)
                copy_turned(pixels + ((task * 2 + half) * WAYS + way) * PIXELS,
                            character + drawings[half] * PIXELS, classes[way] % TURNS);
        }
    }
}
