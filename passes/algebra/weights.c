/* A weight is a negation, or a multiplication by a constant on the right, which is where the local
 * rules put it. */
#include "passes/algebra/weights.h"

#include <math.h>

enum { MOST_LAYERS = 4 };

bool is_moderate(double weight) {
    return fabs(weight) >= 0x1p-20 && fabs(weight) <= 0x1p20;
}

double own_weight(ir_value node) {
    if (!dtype_is_float(node->type.dtype)) return 0;
    if (node->op == OP_NEG) return -1;
    if (node->op != OP_MUL || node->operands[1]->op != OP_CONSTANT) return 0;
    double weight = node->operands[1]->attributes.scalar.real;
    return is_moderate(weight) ? weight : 0;
}

struct weighted split_weight(ir_value x) {
    struct weighted split = {1, x};
    for (int i = 0; i < MOST_LAYERS && is_moderate(split.weight * own_weight(split.value)); i++)
        split = (struct weighted){split.weight * own_weight(split.value), split.value->operands[0]};
    return split;
}

ir_value build_weighted(struct graph *graph, ir_value x, double weight) {
    if (weight == 1) return x;
    if (weight < 0) return build_unary(graph, OP_NEG, build_weighted(graph, x, -weight));
    return build_binary(graph, OP_MUL, x, build_constant(graph, &x->type, weight));
}

bool is_derived(ir_value node) {
    return node->origin && node->origin->derivative && dtype_is_float(node->type.dtype);
}
