/* A value read as a constant weight times another value. */
#ifndef TAUT_PASSES_ALGEBRA_WEIGHTS_H
#define TAUT_PASSES_ALGEBRA_WEIGHTS_H

#include "passes/algebra/axes.h"

struct weighted {
    double weight;
    ir_value value;
};

/* A weight moves only within this range, so that what it leaves is near its true size. */
bool is_moderate(double weight);

/* The constant that a node multiplies its first operand by, or 0 if it does something else. */
double own_weight(ir_value node);
struct weighted split_weight(ir_value x);
ir_value build_weighted(struct graph *graph, ir_value x, double weight);

/* Whether differentiation made this float. Nobody chose the order of its sums and products. */
bool is_derived(ir_value node);

#endif
