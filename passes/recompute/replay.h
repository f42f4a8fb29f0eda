/* Writes the steps that run a pair's forward loop without its history, and those that later reverse
 * it from checkpoints. A checkpoint is a copy of the carries, and takes one slot. */
#ifndef TAUT_PASSES_RECOMPUTE_REPLAY_H
#define TAUT_PASSES_RECOMPUTE_REPLAY_H

#include "passes/recompute/pair.h"

/* How many loops it may put around a trip of a loop this long. */
int replay_depth(int64_t trips);

/* Appends what stands for each loop, and returns the slots used. A long loop takes more than it was
 * given if it must. */
int64_t replay_pair(const struct pair *pair, int64_t slots, step_list *forward,
                    step_list *backward);

#endif
