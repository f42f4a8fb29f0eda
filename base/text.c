#include "base/text.h"

#include <stdio.h>
#include <string.h>

/* Makes room for `length` more bytes and the terminator. */
static bool reserve(struct text *text, size_t length) {
    if (length < text->capacity - text->length) return true;
    size_t capacity = MAX(2 * text->capacity, text->length + length + 64);
    char *bytes = arena_allocate(text->arena, capacity, 1);
    if (!bytes) return false;
    if (text->length) memcpy(bytes, text->bytes, text->length);
    text->bytes = bytes;
    text->capacity = capacity;
    return true;
}

void text_append(struct text *text, const void *bytes, size_t length) {
    if (!length || !reserve(text, length)) return;
    memcpy(text->bytes + text->length, bytes, length);
    text->length += length;
    text->bytes[text->length] = '\0';
}

void text_put(struct text *text, const char *string) {
    text_append(text, string, strlen(string));
}

void text_format(struct text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0) fail_out_of_memory(text->arena->error);
    if (length < 0 || !reserve(text, length)) return;
    va_start(arguments, format);
    vsnprintf(text->bytes + text->length, (size_t)length + 1, format, arguments);
    va_end(arguments);
    text->length += length;
}

const char *text_string(const struct text *text) {
    return text->bytes ? text->bytes : "";
}
