/* Where one loop stacks a history that only the loop reversing it reads, and that history is larger
 * than `strategy.history_bytes`, keeps a few copies of the carries in its place and runs trips
 * again from them. The least that it keeps grows with the logarithm of the length. It repeats
 * kernels that are already fused, so no bit changes. */
#ifndef TAUT_PASSES_CHECKPOINT_H
#define TAUT_PASSES_CHECKPOINT_H

#include "passes/compilation.h"

void checkpoint(struct compilation *compilation);

#endif
