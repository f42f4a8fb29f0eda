/* Labelled grey images from IDX files, the format of MNIST and Fashion-MNIST. */
#ifndef TAUT_EXAMPLES_IMAGES_H
#define TAUT_EXAMPLES_IMAGES_H

#include <stdint.h>

/* Where Debian's dataset-fashion-mnist puts its files. */
#define FASHION_MNIST "/usr/share/datasets/fashion-mnist"

enum { SIDE = 28, PIXELS = SIDE * SIDE, CLASSES = 10 };

struct images {
    int64_t count;
    uint8_t *pixels; /* [count, PIXELS] */
    uint8_t *labels; /* [count] */
};

/* Reads FOLDER/PART-images-idx3-ubyte and FOLDER/PART-labels-idx1-ubyte, with or without ".gz".
 * PART is "train" or "t10k". On failure it says why, and exits. */
struct images read_images(const char *folder, const char *part);
void free_images(struct images *images);

/* Moves the images and their labels into a random order, so that a batch is a run of rows. */
void shuffle_images(struct images *images, uint64_t *random_state);

enum { ANY_CLASS = -1 };

/* Fills `pixels`, which is [count, PIXELS], with images of one class, drawn with replacement. */
void draw_images(const struct images *images, int label, int64_t count, uint8_t *pixels,
                 uint64_t *random_state);

#endif
