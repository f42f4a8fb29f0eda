/* The one way to the heap. Every byte that the library owns passes through these two functions. */
#ifndef TAUT_BASE_MEMORY_H
#define TAUT_BASE_MEMORY_H

#include <stddef.h>

/* Returns uninitialised memory, or NULL. `alignment` is a power of two. */
void *memory_allocate(size_t bytes, size_t alignment);
void memory_release(void *memory);

#endif
