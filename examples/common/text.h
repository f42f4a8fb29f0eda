/* A text file as symbols, for models of characters. */
#ifndef TAUT_EXAMPLES_TEXT_H
#define TAUT_EXAMPLES_TEXT_H

#include <stdint.h>

struct text {
    int64_t length, kinds;
    uint8_t *symbols;  /* [length], each below `kinds` */
    char byte_of[256]; /* what each symbol stands for */
};

/* If the file cannot be read, or has fewer than `least` bytes, it says so and exits. */
struct text read_text(const char *path, int64_t least);

/* Fills `windows`, which is [count, width], with runs of symbols from within [start, end). */
void draw_windows(const struct text *text, int64_t start, int64_t end, int64_t count, int64_t width,
                  uint8_t *windows, uint64_t *random_state);

#endif
