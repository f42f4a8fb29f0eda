/* The choices that trade time for memory. They are made early and judged by the final plan. */
#ifndef TAUT_PASSES_STRATEGY_H
#define TAUT_PASSES_STRATEGY_H

#include <stdbool.h>

/* All zeros is the default. */
struct strategy {
    bool recompute_bodies; /* a reversed scan keeps only its carries */
};

#endif
