/* Gives every temporary its offset in the arena. */
#ifndef TAUT_PASSES_MEMORY_PLACE_H
#define TAUT_PASSES_MEMORY_PLACE_H

#include "passes/compilation.h"

/* Sets the offsets, the workspaces of loops with workers, and the plan's two totals. */
void place(struct compilation *compilation);

#endif
