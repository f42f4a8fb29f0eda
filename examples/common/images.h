/* Labelled grey images from IDX files, the format of MNIST and Fashion-MNIST. */
#ifndef TAUT_EXAMPLES_IMAGES_H
#define TAUT_EXAMPLES_IMAGES_H

#include <stdint.h>

/* Where Debian's dataset-fashion-mnist puts its files. */
#define FASHION_MNIST "/usr/share/datasets/fashion-mnist"

struct images {
    int64_t count, pixels_each;
    uint8_t *pixels; /* [count, pixels_each] */
    uint8_t *labels; /* [count] */
};

/* Reads FOLDER/PART-images-idx3-ubyte and FOLDER/PART-labels-idx1-ubyte, with or without ".gz".
 * PART is "train" or "t10k". On failure it says why, and exits. */
struct images read_images(const char *folder, const char *part);
void free_images(struct images *images);

/* Moves the images and their labels into a random order, so that a batch is a run of rows. */
void shuffle_images(struct images *images, uint64_t *random_state);

#endif
