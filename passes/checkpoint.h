/* Where one loop stacks a history that only the loop reversing it reads, and that history is larger
 * than `strategy.history_bytes`, keeps a few carries in its place and runs trips again from them.
 * The least that it keeps grows with the logarithm of the length. No operation is changed. */
#ifndef TAUT_PASSES_CHECKPOINT_H
#define TAUT_PASSES_CHECKPOINT_H

#include "passes/compilation.h"

void checkpoint(struct compilation *compilation);

#endif
