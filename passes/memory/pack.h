/* Packs blocks with known lifetimes into the fewest bytes. */
#ifndef TAUT_PASSES_MEMORY_PACK_H
#define TAUT_PASSES_MEMORY_PACK_H

#include "base/arena.h"

#include <stdint.h>

struct interval {
    int first, last;   /* inclusive */
    int64_t bytes;     /* above 0, and a multiple of the alignment */
    int64_t alignment; /* a power of two */
    int64_t offset;    /* the answer */
};

/* Gives intervals that share a time disjoint bytes, and returns the bytes spanned. The answer
 * depends on the intervals alone, and the work is bounded. */
int64_t pack_intervals(struct arena *arena, struct interval *intervals, int count);

#endif
