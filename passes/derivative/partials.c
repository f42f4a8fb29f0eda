/* The partial derivatives of the elementwise ops. Where it loses no accuracy, a partial is written
 * in the op's result rather than its operand, which lets the operand die. Each divisor is inverted
 * once, so that no order of derivative adds a division. */
#include "ir/build.h"
#include "passes/derivative/rules.h"

#include <math.h>

ir_value no_rule(struct graph *graph, ir_value node) {
    fail_at(graph->arena->error, node->origin, "%s has no derivative rule",
            op_table[node->op].name);
    return &poison_node;
}

static ir_value with_number(struct graph *graph, double number, enum op op, ir_value x) {
    return term_binary(graph, op, build_constant(graph, &x->type, number), x);
}

static ir_value reciprocal(struct graph *graph, ir_value x) {
    return with_number(graph, 1, OP_DIV, x);
}

static ir_value square(struct graph *graph, ir_value x) {
    return term_binary(graph, OP_MUL, x, x);
}

static ir_value negated(struct graph *graph, ir_value x) {
    return term_unary(graph, OP_NEG, x);
}

/* y * x^(y - 1), which is 0 where y is, even at x = 0. */
static ir_value power_by_base(struct graph *graph, ir_value x, ir_value y) {
    if (is_splat(y, 0) || is_splat(y, 1)) return y;
    if (is_splat(y, 2)) return term_binary(graph, OP_MUL, y, x);
    ir_value less = y->op == OP_CONSTANT
                        ? build_constant(graph, &y->type, y->attributes.scalar.real - 1)
                        : with_number(graph, -1, OP_ADD, y);
    return term_multiply(graph, y, term_binary(graph, OP_POW, x, less), true);
}

/* The graph is `g` here, so that each op's rule fits its line. */
static ir_value partial(struct graph *g, ir_value node, int operand) {
    ir_value x = node->operands[0], y = node->operands[node->operand_count - 1];
    switch (node->op) {
    case OP_ADD: return build_constant(g, &node->type, 1);
    case OP_NEG: return build_constant(g, &node->type, -1);
    case OP_SUB: return build_constant(g, &node->type, operand ? -1 : 1);
    case OP_MUL:
    case OP_CHAIN: return operand ? x : y;
    case OP_DIV: return operand ? negated(g, reciprocal(g, y)) : reciprocal(g, y);
    case OP_ABS: return term_unary(g, OP_SIGN, x);
    case OP_SQRT: return with_number(g, 0.5, OP_MUL, reciprocal(g, node));
    case OP_EXP: return node;
    case OP_EXPM1: return term_unary(g, OP_EXP, x);
    case OP_LOG: return reciprocal(g, x);
    case OP_LOG1P: return reciprocal(g, with_number(g, 1, OP_ADD, x));
    case OP_TANH: return with_number(g, 1, OP_SUB, square(g, node));
    /* As 1 - sigmoid(x), the second factor would cancel to zero on one tail. */
    case OP_SIGMOID: return term_binary(g, OP_MUL, node, term_unary(g, OP_SIGMOID, negated(g, x)));
    case OP_SOFTPLUS: return term_unary(g, OP_SIGMOID, x);
    case OP_ERF:
        return with_number(g, M_2_SQRTPI, OP_MUL, term_unary(g, OP_EXP, negated(g, square(g, x))));
    case OP_SIN: return term_unary(g, OP_COS, x);
    case OP_COS: return negated(g, term_unary(g, OP_SIN, x));
    case OP_ATAN: return reciprocal(g, with_number(g, 1, OP_ADD, square(g, x)));
    case OP_POW:
        return operand ? term_multiply(g, node, term_unary(g, OP_LOG, x), true)
                       : power_by_base(g, x, y);
    default: return no_rule(g, node);
    }
}

bool is_singular(ir_value node) {
    if (node->op != OP_POW)
        return node->op == OP_SQRT || node->op == OP_LOG || node->op == OP_LOG1P;
    ir_value exponent = node->operands[1];
    return exponent->op != OP_CONSTANT || exponent->attributes.scalar.real < 1;
}

/* For an op that selects: where it takes the first of its two candidates. A tie takes the first. */
static ir_value takes_first(struct graph *graph, ir_value node) {
    switch (node->op) {
    case OP_WHERE: return node->operands[0];
    case OP_MAXIMUM: return build_binary(graph, OP_LESS_EQUAL, node, node->operands[0]);
    case OP_MINIMUM: return build_binary(graph, OP_LESS_EQUAL, node->operands[0], node);
    default: return NULL;
    }
}

struct derivative times_partial(struct graph *graph, ir_value node, int operand,
                                struct derivative seed) {
    ir_value choice = takes_first(graph, node);
    if (choice) {
        ir_value zeros = build_constant(graph, &node->type, 0);
        bool first = operand == node->operand_count - 2;
        seed.value =
            build_where(graph, choice, first ? seed.value : zeros, first ? zeros : seed.value);
        seed.masked |= node->op == OP_WHERE;
        return seed;
    }

    /* The zeros that a chain product keeps must be kept by its derivatives too. */
    seed.masked |= node->op == OP_CHAIN;
    /* The divisor's partial is -result / y. Its second factor comes last, to move out of sums. */
    if (node->op == OP_DIV && operand == 1)
        seed.value = term_multiply(graph, seed.value, node, seed.masked);
    ir_value factor = partial(graph, node, operand);
    if (is_splat(factor, 0)) return (struct derivative){0};
    seed.value = term_multiply(graph, seed.value, factor, seed.masked || is_singular(node));
    return seed;
}
