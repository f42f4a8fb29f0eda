#include "common/picture.h"

#include "common/console.h"

#include <math.h>
#include <png.h>
#include <stdlib.h>

enum { LONGEST_SIDE = 4096 };

void write_picture(const char *path, const float *images, int rows, int columns) {
    int width = columns * SIDE, height = rows * SIDE;
    uint8_t *grey = allocate(width * height);
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width; x++) {
            const float *image = images + (y / SIDE * columns + x / SIDE) * PIXELS;
            float value = image[y % SIDE * SIDE + x % SIDE];
            grey[y * width + x] = lroundf(255 * fminf(fmaxf(value, 0), 1));
        }
    png_image png = {
        .version = PNG_IMAGE_VERSION, .width = width, .height = height, .format = PNG_FORMAT_GRAY};
    if (!png_image_write_to_file(&png, path, 0, grey, 0, NULL))
        quit("cannot write %s: %s", path, png.message);
    free(grey);
}

/* On a line of SIDE * length units, a pixel of the file is SIDE long, and one of the result
 * `length`. */
static int overlap(int file_pixel, int pixel, int length) {
    int start = file_pixel * SIDE, end = start + SIDE, low = pixel * length, high = low + length;
    return (end < high ? end : high) - (start > low ? start : low);
}

static uint8_t mean_of_area(const uint8_t *grey, int width, int height, int row, int column) {
    int64_t sum = 0;
    for (int y = row * height / SIDE; y * SIDE < (row + 1) * height; y++)
        for (int x = column * width / SIDE; x * SIDE < (column + 1) * width; x++)
            sum += grey[y * width + x] * overlap(y, row, height) * overlap(x, column, width);
    return lround((double)sum / (width * height));
}

void read_picture(const char *path, uint8_t *pixels) {
    png_image png = {.version = PNG_IMAGE_VERSION};
    if (!png_image_begin_read_from_file(&png, path)) quit("cannot read %s: %s", path, png.message);
    if (png.width > LONGEST_SIDE || png.height > LONGEST_SIDE)
        quit("%s has a side of over %d pixels", path, LONGEST_SIDE);
    png.format = PNG_FORMAT_GRAY;
    uint8_t *grey = allocate(png.width * png.height);
    if (!png_image_finish_read(&png, &(png_color){255, 255, 255}, grey, 0, NULL))
        quit("cannot read %s: %s", path, png.message);
    for (int i = 0; i < PIXELS; i++)
        pixels[i] = mean_of_area(grey, png.width, png.height, i / SIDE, i % SIDE);
    free(grey);
}
