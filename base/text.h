/* A string builder in an arena. A failure sets the arena's error and leaves the text as it was. */
#ifndef TAUT_BASE_TEXT_H
#define TAUT_BASE_TEXT_H

#include "base/arena.h"

/* Start one as `struct text text = {.arena = arena}`. */
struct text {
    struct arena *arena;
    char *bytes;
    size_t length, capacity;
};

void text_append(struct text *text, const void *bytes, size_t length);
void text_put(struct text *text, const char *string);
/* "%f" and "%g" follow the host's locale: keep them out of anything that is read back. */
void text_format(struct text *text, const char *format, ...) PRINTF_LIKE(2, 3);
/* Terminated, and never NULL. */
const char *text_string(const struct text *text);

#endif
