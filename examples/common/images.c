#include "common/images.h"

#include "common/console.h"
#include "common/random.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { IDX_OF_BYTES = 0x0800 }; /* a file's first number is this plus its rank */

/* Four bytes, most significant first; -1 at the end of the file. */
static int64_t read_number(gzFile file) {
    uint8_t bytes[4];
    if (gzread(file, bytes, sizeof bytes) != sizeof bytes) return -1;
    return (int64_t)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
}

static uint8_t *read_idx(const char *folder, const char *part, const char *kind, int rank,
                         int64_t *count) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s-%s-idx%d-ubyte.gz", folder, part, kind, rank);
    gzFile file = gzopen(path, "rb");
    if (!file) {
        path[strlen(path) - strlen(".gz")] = '\0';
        file = gzopen(path, "rb");
    }
    if (!file)
        quit("cannot read %s, with or without .gz.\nInstall dataset-fashion-mnist, or name a "
             "folder of IDX files with --data.",
             path);
    if (read_number(file) != IDX_OF_BYTES + rank) quit("%s is not an IDX file of %s", path, kind);
    int64_t bytes = 1;
    for (int axis = 0; axis < rank; axis++) {
        int64_t length = read_number(file);
        if (length < 1 || length > INT_MAX / bytes) quit("%s is empty, or over 2 GiB", path);
        if (axis == 0)
            *count = length;
        else if (length != SIDE)
            quit("the images in %s are not %d by %d", path, SIDE, SIDE);
        bytes *= length;
    }
    uint8_t *data = allocate(bytes);
    if (gzread(file, data, bytes) != bytes) quit("%s is cut off", path);
    gzclose(file);
    return data;
}

struct images read_images(const char *folder, const char *part) {
    struct images images;
    int64_t labels;
    images.pixels = read_idx(folder, part, "images", 3, &images.count);
    images.labels = read_idx(folder, part, "labels", 1, &labels);
    if (labels != images.count)
        quit("%s/%s has %lld images and %lld labels", folder, part, (long long)images.count,
             (long long)labels);
    for (int64_t i = 0; i < labels; i++)
        if (images.labels[i] >= CLASSES)
            quit("%s/%s: image %lld has the label %d, and there are %d classes", folder, part,
                 (long long)i, images.labels[i], CLASSES);
    return images;
}

void free_images(struct images *images) {
    free(images->pixels);
    free(images->labels);
}

static void swap_bytes(uint8_t *restrict a, uint8_t *restrict b, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        uint8_t kept = a[i];
        a[i] = b[i];
        b[i] = kept;
    }
}

void shuffle_images(struct images *images, uint64_t *random_state) {
    for (int64_t i = images->count - 1; i > 0; i--) {
        int64_t other = random_below(i + 1, random_state);
        if (other == i) continue;
        swap_bytes(images->pixels + i * PIXELS, images->pixels + other * PIXELS, PIXELS);
        swap_bytes(images->labels + i, images->labels + other, 1);
    }
}

void draw_images(const struct images *images, int label, int64_t count, uint8_t *pixels,
                 uint64_t *random_state) {
    if (label != ANY_CLASS && !memchr(images->labels, label, images->count))
        quit("no image has the label %d", label);
    while (count > 0) {
        int64_t row = random_below(images->count, random_state);
        if (label != ANY_CLASS && images->labels[row] != label) continue;
        memcpy(pixels + --count * PIXELS, images->pixels + row * PIXELS, PIXELS);
    }
}
