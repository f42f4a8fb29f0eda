/* Sticky errors: the first failure is kept and later ones are dropped, so that code can read as
 * its success path and check once. */
#ifndef TAUT_BASE_ERROR_H
#define TAUT_BASE_ERROR_H

#include <stdarg.h>
#include <stdbool.h>

#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))

enum { ERROR_CAPACITY = 4096 };

struct error {
    bool failed;
    bool out_of_memory;
    char message[ERROR_CAPACITY];
};

/* Where in the user's program something came from. Derived values inherit it. */
struct origin {
    const char *file;
    int line;
    const char *scope; /* nested names joined by '/', or NULL */
    bool derivative;   /* made by differentiating that line */
};

/* Each returns false, so that `return fail(...)` ends a function that reports success. */
bool fail(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
/* Starts the message with "file:line: " and the scope. `origin` may be NULL. */
bool fail_at(struct error *error, const struct origin *origin, const char *format, ...)
    PRINTF_LIKE(3, 4);
bool fail_out_of_memory(struct error *error);
/* Fails `to` as `from` failed. */
bool copy_error(struct error *to, const struct error *from);

/* Starts the message of a failure with "PLACE: ". */
void prefix_error(struct error *error, const char *place);

#endif
