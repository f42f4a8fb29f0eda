/* Grey images to and from PNG files. A call that fails says why, and exits. */
#ifndef TAUT_EXAMPLES_PICTURE_H
#define TAUT_EXAMPLES_PICTURE_H

#include "common/images.h"

/* Writes `images`, which is [rows, columns, PIXELS], as a grid. 0 is black and 1 is white. */
void write_picture(const char *path, const float *images, int rows, int columns);

/* Reads a picture of any size into PIXELS bytes, each the mean of the area that it covers. */
void read_picture(const char *path, uint8_t *pixels);

#endif
