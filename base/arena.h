/* Arenas, and lists that grow inside them. Nothing in an arena is freed alone.
 * A failed allocation returns NULL (or false) and sets the arena's error. */
#ifndef TAUT_BASE_ARENA_H
#define TAUT_BASE_ARENA_H

#include "base/error.h"

#include <stddef.h>

/* Start one as `struct arena arena = {.error = &error}`. */
struct arena {
    struct error *error;
    struct arena_block *blocks;
    size_t used; /* of the first block */
};

void arena_release(struct arena *arena);

/* Zeroed and 16-byte aligned. A count of zero gets room for one element, so NULL means failure. */
void *arena_allocate(struct arena *arena, size_t count, size_t size);
void *arena_copy(struct arena *arena, const void *source, size_t bytes);
char *arena_string(struct arena *arena, const char *string);
char *arena_format(struct arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);

static inline bool arena_failed(const struct arena *arena) {
    return arena->error->failed;
}

#define ARENA_NEW(arena, type) ((type *)arena_allocate(arena, 1, sizeof(type)))
#define ARENA_ARRAY(arena, type, count) ((type *)arena_allocate(arena, count, sizeof(type)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* A list starts zeroed. Pushing may move its items. */
#define LIST(type)                                                                                 \
    struct {                                                                                       \
        type *items; /* NOLINT(bugprone-macro-parentheses) */                                      \
        int count, capacity;                                                                       \
    }

/* True if the item was added. `list` is evaluated more than once. */
#define LIST_PUSH(arena, list, ...)                                                                \
    (list_make_room(arena, (void *)&(list)->items, (list)->count, &(list)->capacity,               \
                    sizeof((list)->items[0])) &&                                                   \
     ((list)->items[(list)->count] = (__VA_ARGS__), ++(list)->count))

bool list_make_room(struct arena *arena, void *items_address, int count, int *capacity,
                    size_t size);

#endif
