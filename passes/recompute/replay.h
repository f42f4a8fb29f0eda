/* Builds the loops that run a forward scan without its history, and that later reverse it from
 * checkpoints. A checkpoint is a copy of the carries, and takes one slot. */
#ifndef TAUT_PASSES_RECOMPUTE_REPLAY_H
#define TAUT_PASSES_RECOMPUTE_REPLAY_H

#include "ir/graph.h"

struct replay {
    ir_value forward, backward; /* scans of one length, in opposite directions */
    const struct graph *bodies[2];
    const bool *is_history; /* by result of `forward`; `backward` alone reads those */
    int64_t slots;          /* at least 1. A long loop takes more if it must. */
    int64_t checkpoint_bytes;
    int most_unrolled; /* how many trips may each have code of their own */

    int64_t slots_used; /* so far */
    struct sweep *sweep;
};

/* Each adds to `graph` what stands for that scan, given its operands there, and returns its results
 * or NULL. Histories are NULL, as results and as operands. */
ir_value *replay_forward(struct replay *replay, struct graph *graph, ir_value *operands);
ir_value *replay_backward(struct replay *replay, struct graph *graph, ir_value *operands);

#endif
