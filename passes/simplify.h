/* Algebra on a step that has been differentiated and batched. No rewrite turns a NaN or an infinity
 * into a finite number, and none expands the square of a difference. */
#ifndef TAUT_PASSES_SIMPLIFY_H
#define TAUT_PASSES_SIMPLIFY_H

#include "passes/compilation.h"

/* Removes work: folds, shares, regroups sums of products, and moves work out of loops. */
void simplify(struct compilation *compilation);

/* Only the local rules and the clean-up of loops. It regroups and hoists nothing, so it is the one
 * to run after recomputation: a copy keeps its original's bits, and stays where it was put. */
void tidy(struct compilation *compilation);

#endif
