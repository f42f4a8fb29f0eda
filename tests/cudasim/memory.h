/* Simulated device memory and pinned memory. Fresh bytes are poisoned, addresses are never reused,
 * and the host cannot touch device memory. */
#ifndef TAUT_TESTS_CUDASIM_MEMORY_H
#define TAUT_TESTS_CUDASIM_MEMORY_H

#include "tests/cudasim/calls.h"

enum { POISON_BYTE = 0xFF }; /* a NaN, and as an index out of range */

/* Who last wrote and read some bytes of one four-byte word; see access.c. */
struct visit {
    uint64_t epoch : 48, thread : 12, bytes : 4;
};
struct history {
    struct visit write, read;
};

struct region {
    struct object object;
    char *base;
    size_t bytes;
    struct history *histories;
};

enum side { DEVICE_SIDE, PINNED_SIDE };

/* The live allocation that holds all these bytes, or NULL after a complaint about `what`. */
struct region *find_region(enum side side, uintptr_t address, size_t bytes, const char *what);

/* Device memory can be reached only while the device works. */
void expose_device_memory(bool exposed);

/* Zeros, which cost nothing until they are touched. */
void *map_zeros(size_t bytes);

#endif
