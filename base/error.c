#include "base/error.h"

#include <stdio.h>
#include <string.h>

PRINTF_LIKE(3, 0)
static void fail_with_list(struct error *error, const struct origin *origin, const char *format,
                           va_list arguments) {
    if (error->failed) return;
    error->failed = true;
    error->message[0] = '\0';
    if (origin && origin->scope)
        snprintf(error->message, ERROR_CAPACITY / 2, "%s:%d: in %s: ", origin->file, origin->line,
                 origin->scope);
    else if (origin)
        snprintf(error->message, ERROR_CAPACITY / 2, "%s:%d: ", origin->file, origin->line);
    size_t used = strlen(error->message);
    vsnprintf(error->message + used, ERROR_CAPACITY - used, format, arguments);
}

bool fail_at(struct error *error, const struct origin *origin, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fail_with_list(error, origin, format, arguments);
    va_end(arguments);
    return false;
}

bool fail(struct error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fail_with_list(error, NULL, format, arguments);
    va_end(arguments);
    return false;
}

bool fail_out_of_memory(struct error *error) {
    if (!error->failed) error->out_of_memory = true;
    return fail(error, "out of memory");
}

bool copy_error(struct error *to, const struct error *from) {
    if (!to->failed) *to = *from;
    return false;
}

void prefix_error(struct error *error, const char *place) {
    struct error cause = *error;
    error->failed = false;
    fail(error, "%s: %s", place, cause.message);
}
