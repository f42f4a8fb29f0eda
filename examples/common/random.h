/* The host's random numbers, for choosing data. */
#ifndef TAUT_EXAMPLES_RANDOM_H
#define TAUT_EXAMPLES_RANDOM_H

#include <stdint.h>

/* In [0, limit), for a limit up to 2^32. Any number will do as the first state. */
static inline int64_t random_below(int64_t limit, uint64_t *state) {
    /* The high half of a linear congruential generator, with Knuth's constants. */
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)((*state >> 32) * limit >> 32);
}

#endif
