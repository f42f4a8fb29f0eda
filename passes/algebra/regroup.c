/* Writes a sum or an einsum, with the products under it, as terms over named indices, and evaluates
 * each term in a cheap order. This takes factors out of sums, turns summed outer products into
 * contractions of their factors, and reorders chains of contractions.
 *
 * It distributes over an addition only if an addend is a rounded product, which already carries an
 * error of the size that distributing adds, and never over two additions that multiply each other:
 * expanding the square of a difference would cancel. */
#include "passes/algebra/product.h"
#include "passes/algebra/rewrites.h"

#include <math.h>

enum { MOST_FACTORS = 8, MOST_TERMS = 12, MOST_OPENINGS = 128, LEAST_REPEATS = 4 };

/* Costs are in elementwise operations. */
static const double product_point_cost = 0.5, stored_element_cost = 4, worthwhile_ratio = 0.8;

/* A thin value is a polynomial in tensors that are much smaller than it is. */
struct thinness {
    int terms;    /* 0 unless it is thin */
    bool rounded; /* it holds a product of two tensors */
};

struct factor {
    ir_value value;
    struct axis_list labels;
    bool owned;      /* nothing else needs it */
    bool sealed;     /* it is not to be distributed over */
    bool reciprocal; /* of a constant */
};

struct term {
    bool negative;
    axis_set indices;
    int count;
    struct factor factors[MOST_FACTORS];
};

struct expansion {
    struct walk *walk;
    const struct thinness *thinness;
    int64_t extents[MAX_INDICES], largest;
    int index_count, count;
    struct axis_list result;
    struct term terms[MOST_TERMS];
    double cost; /* of the nodes that it replaces */
};

static bool has_safe_reciprocal(ir_value x) {
    return x->op == OP_CONSTANT && fabs(x->attributes.scalar.real) > 1e-30 &&
           fabs(x->attributes.scalar.real) < 1e30;
}

static struct thinness thinness_of(ir_value node, const struct thinness *known) {
    struct thinness x = {0}, y = {0};
    if (node->operand_count) {
        x = known[node->operands[0]->id];
        y = known[node->operands[node->operand_count - 1]->id];
    }
    bool both = x.terms && y.terms, rounded = x.rounded || y.rounded;
    switch (node->op) {
    case OP_CONSTANT: return (struct thinness){1, false};
    case OP_BROADCAST:
        return (struct thinness){
            elements_along(&node->type, node->attributes.axes) >= LEAST_REPEATS, false};
    case OP_NEG:
    case OP_TRANSPOSE: return x;
    case OP_DIV: return has_safe_reciprocal(node->operands[1]) ? x : (struct thinness){0};
    case OP_MUL:
        if (!both || (x.terms > 1 && y.terms > 1)) break;
        return (struct thinness){x.terms * y.terms,
                                 rounded || node->operands[1]->op != OP_CONSTANT};
    case OP_ADD:
    case OP_SUB:
        if (!both || !rounded || x.terms + y.terms > MOST_TERMS) break;
        return (struct thinness){x.terms + y.terms, true};
    default: break;
    }
    return (struct thinness){0};
}

static void find_thin_values(struct walk *walk) {
    const value_list *nodes = &walk->source->nodes;
    struct thinness *thinness = ARENA_ARRAY(walk->arena, struct thinness, nodes->count);
    for (int id = 0; thinness && id < nodes->count; id++)
        thinness[id] = thinness_of(nodes->items[id], thinness);
    walk->state = thinness;
}

static struct factor operand_factor(const struct expansion *expansion, const struct factor *parent,
                                    int operand) {
    struct factor factor = *parent;
    factor.value = parent->value->operands[operand];
    factor.owned &= walk_used_once(expansion->walk, factor.value);
    return factor;
}

static void open_view(const struct expansion *expansion, struct term *term, struct factor *factor) {
    struct factor view = *factor;
    ir_value node = view.value;
    *factor = operand_factor(expansion, &view, 0);
    term->negative ^= node->op == OP_NEG;
    factor->labels.count = factor->value->type.rank;
    for (int axis = 0; axis < node->type.rank; axis++) {
        if (node->op == OP_TRANSPOSE)
            factor->labels.items[node->attributes.order[axis]] = view.labels.items[axis];
        else if (!axis_in(node->attributes.axes, axis))
            factor->labels.items[axis_after(axis, node->attributes.axes)] = view.labels.items[axis];
    }
}

static bool open_multiplication(struct expansion *expansion, struct term *term,
                                struct factor *factor) {
    ir_value node = factor->value;
    bool divides = node->op == OP_DIV;
    if (term->count == MOST_FACTORS || (divides && !has_safe_reciprocal(node->operands[1])))
        return false;
    struct factor *other = &term->factors[term->count++];
    *other = operand_factor(expansion, factor, 1);
    *factor = operand_factor(expansion, factor, 0);
    other->reciprocal = divides;
    expansion->cost += (double)type_elements(&node->type);
    return true;
}

static bool is_rounded_product(const struct expansion *expansion, ir_value x) {
    return expansion->thinness[x->id].rounded ||
           (x->op == OP_CONTRACT && walk_used_once(expansion->walk, x));
}

static bool open_addition(struct expansion *expansion, struct term *term, struct factor *factor) {
    ir_value node = factor->value;
    if (factor->sealed || expansion->count == MOST_TERMS ||
        type_elements(&node->type) < expansion->largest ||
        !(is_rounded_product(expansion, node->operands[0]) ||
          is_rounded_product(expansion, node->operands[1])))
        return false;
    for (int i = 0; i < term->count; i++) term->factors[i].sealed |= &term->factors[i] != factor;
    struct term *second = &expansion->terms[expansion->count++];
    *second = *term;
    second->negative ^= node->op == OP_SUB;
    second->factors[factor - term->factors] = operand_factor(expansion, factor, 1);
    *factor = operand_factor(expansion, factor, 0);
    expansion->cost += (double)type_elements(&node->type);
    return true;
}

static uint8_t new_index(struct expansion *expansion, struct term *term, int64_t extent) {
    expansion->extents[expansion->index_count] = extent;
    term->indices |= 1U << expansion->index_count;
    return (uint8_t)expansion->index_count++;
}

static bool open_sum(struct expansion *expansion, struct term *term, struct factor *factor) {
    struct factor sum = *factor;
    axis_set axes = sum.value->attributes.axes;
    const struct type *type = &sum.value->operands[0]->type;
    if (expansion->index_count + axis_count(axes) > MAX_INDICES) return false;
    *factor = operand_factor(expansion, &sum, 0);
    factor->labels.count = 0;
    for (int axis = 0; axis < type->rank; axis++)
        axis_push(&factor->labels, axis_in(axes, axis)
                                       ? new_index(expansion, term, type->dims[axis])
                                       : sum.labels.items[axis_after(axis, axes)]);
    expansion->cost += (double)type_elements(type);
    return true;
}

static double product_cost(double points, double results) {
    return product_point_cost * points + stored_element_cost * results;
}

static bool open_contraction(struct expansion *expansion, struct term *term,
                             struct factor *factor) {
    struct factor whole = *factor;
    struct product product = product_of(whole.value);
    int rank = product.type.rank, count = product.space.count;
    if (!product_is_plain(&product) || term->count == MOST_FACTORS ||
        expansion->index_count + count - rank > MAX_INDICES)
        return false;
    struct axis_list kept = product_labels(&product, SIDE_RESULT), names = {0};
    for (int index = 0; index < count; index++) {
        int axis = axis_position(&kept, index);
        axis_push(&names, axis >= 0 ? whole.labels.items[axis]
                                    : new_index(expansion, term, product.space.extents[index]));
    }
    struct factor *sides[] = {factor, &term->factors[term->count++]};
    for (int side = 0; side < 2; side++) {
        *sides[side] = operand_factor(expansion, &whole, side);
        struct axis_list *labels = &sides[side]->labels;
        *labels = product_labels(&product, side);
        for (int axis = 0; axis < labels->count; axis++)
            labels->items[axis] = names.items[labels->items[axis]];
    }
    expansion->cost += product_cost((double)product_points(&product, all_axes(count)),
                                    (double)type_elements(&product.type));
    return true;
}

/* Replaces a factor by what it is made of. Additions wait until nothing else opens. */
static bool open_factor(struct expansion *expansion, struct term *term, struct factor *factor,
                        bool additions) {
    ir_value node = factor->value;
    if (node->op == OP_BROADCAST || node->op == OP_TRANSPOSE || node->op == OP_NEG) {
        open_view(expansion, term, factor);
        return true;
    }
    bool large = type_elements(&node->type) >= expansion->largest;
    if (!factor->owned && !(large && expansion->thinness[node->id].terms)) return false;
    switch (node->op) {
    case OP_MUL:
    case OP_DIV: return large && open_multiplication(expansion, term, factor);
    case OP_ADD:
    case OP_SUB: return additions && open_addition(expansion, term, factor);
    case OP_SUM: return open_sum(expansion, term, factor);
    case OP_CONTRACT: return open_contraction(expansion, term, factor);
    default: return false;
    }
}

static bool open_any(struct expansion *expansion, struct term *term) {
    for (int additions = 0; additions < 2; additions++)
        for (int i = 0; i < term->count; i++)
            if (open_factor(expansion, term, &term->factors[i], additions)) return true;
    return false;
}

/* Turns terms into nodes. With no graph it only adds up what they would cost. */
struct evaluation {
    const struct expansion *expansion;
    struct graph *graph;
    double cost;
};

static double points_in(const struct evaluation *evaluation, axis_set indices) {
    double points = 1;
    for (int index = 0; index < MAX_INDICES; index++)
        if (axis_in(indices, index)) points *= (double)evaluation->expansion->extents[index];
    return points;
}

/* The indices that the result, or a factor other than these two, has. */
static axis_set needed_beyond(const struct evaluation *evaluation, const struct term *term, int a,
                              int b) {
    axis_set needed = axes_as_set(&evaluation->expansion->result);
    for (int i = 0; i < term->count; i++)
        if (i != a && i != b) needed |= axes_as_set(&term->factors[i].labels);
    return needed;
}

static void sum_alone(struct evaluation *evaluation, struct factor *factor, axis_set needed) {
    struct axis_list kept = {0};
    axis_set axes = 0;
    for (int axis = 0; axis < factor->labels.count; axis++) {
        if (axis_in(needed, factor->labels.items[axis]))
            axis_push(&kept, factor->labels.items[axis]);
        else
            axes |= 1U << axis;
    }
    if (axes) evaluation->cost += points_in(evaluation, axes_as_set(&factor->labels));
    if (evaluation->graph)
        factor->value = build_reduce(evaluation->graph, OP_SUM, factor->value, axes);
    factor->labels = kept;
}

static void multiply_pair(struct evaluation *evaluation, struct term *term, int a, int b) {
    struct factor *x = &term->factors[a], *y = &term->factors[b];
    axis_set left = axes_as_set(&x->labels), right = axes_as_set(&y->labels);
    axis_set kept = (left | right) & needed_beyond(evaluation, term, a, b);
    double points = points_in(evaluation, left | right), results = points_in(evaluation, kept);
    bool sums = kept != (left | right), reuses = (left & ~right) && (right & ~left);
    evaluation->cost += !sums ? points : reuses ? product_cost(points, results) : 2 * points;
    if (axis_count(kept) > MAX_RANK || results > (double)MAX_ELEMENTS || points > 0x1p56)
        evaluation->cost = INFINITY;

    struct axis_list labels[] = {x->labels, y->labels, axes_listed(kept)};
    if (kept == left || kept == right) labels[SIDE_RESULT] = labels[kept == right];
    if (evaluation->graph)
        x->value = build_einsum(evaluation->graph, x->value, y->value, labels,
                                evaluation->expansion->extents);
    x->labels = labels[SIDE_RESULT];
    *y = term->factors[--term->count];
}

/* The smallest pair first, but those that share a summed index before any others. */
static void multiply_best_pair(struct evaluation *evaluation, struct term *term) {
    axis_set result = axes_as_set(&evaluation->expansion->result);
    int best[2] = {0, 1};
    double least = INFINITY;
    for (int a = 0; a < term->count; a++) {
        for (int b = a + 1; b < term->count; b++) {
            axis_set left = axes_as_set(&term->factors[a].labels);
            axis_set right = axes_as_set(&term->factors[b].labels);
            double score =
                points_in(evaluation, left | right) * (left & right & ~result ? 1 : 0x1p100);
            if (score >= least) continue;
            least = score;
            best[0] = a;
            best[1] = b;
        }
    }
    multiply_pair(evaluation, term, best[0], best[1]);
}

/* Takes the constants out of a term, with the count of the indices that no factor has. */
static double take_coefficient(const struct evaluation *evaluation, struct term *term) {
    double coefficient = term->negative ? -1 : 1;
    for (int i = term->count - 1; i >= 0; i--) {
        struct factor *factor = &term->factors[i];
        if (factor->value->op != OP_CONSTANT) continue;
        double value = factor->value->attributes.scalar.real;
        coefficient *= factor->reciprocal ? 1 / value : value;
        *factor = term->factors[--term->count];
    }
    return coefficient *
           points_in(evaluation, term->indices & ~needed_beyond(evaluation, term, -1, -1));
}

static ir_value evaluate_term(struct evaluation *evaluation, struct term term, ir_value like) {
    struct graph *graph = evaluation->graph;
    double coefficient = take_coefficient(evaluation, &term);
    if (!(fabs(coefficient) > 1e-30 && fabs(coefficient) < 1e30)) evaluation->cost = INFINITY;
    for (int i = 0; i < term.count; i++) {
        term.factors[i].value = evaluation->expansion->walk->map[term.factors[i].value->id];
        sum_alone(evaluation, &term.factors[i], needed_beyond(evaluation, &term, i, i));
    }
    while (term.count > 1) multiply_best_pair(evaluation, &term);
    if (!graph) return NULL;

    ir_value scale = build_constant(graph, &like->type, coefficient);
    if (term.count == 0) return scale;
    struct axis_list places = term.factors[0].labels;
    for (int axis = 0; axis < places.count; axis++)
        places.items[axis] =
            (uint8_t)axis_position(&evaluation->expansion->result, places.items[axis]);
    return build_binary(graph, OP_MUL,
                        build_placed(graph, term.factors[0].value, &like->type, &places), scale);
}

static ir_value evaluate(struct evaluation *evaluation, ir_value like) {
    ir_value total = NULL;
    for (int i = 0; i < evaluation->expansion->count; i++) {
        ir_value value = evaluate_term(evaluation, evaluation->expansion->terms[i], like);
        if (i) evaluation->cost += (double)type_elements(&like->type);
        total = total ? build_binary(evaluation->graph, OP_ADD, total, value) : value;
    }
    return total;
}

/* A contraction that is only summed does the sum itself, whatever its coordinates. */
static ir_value absorb_sum(struct walk *walk, ir_value sum) {
    ir_value x = sum->operands[0];
    if (sum->op != OP_SUM || x->op != OP_CONTRACT || !walk_used_once(walk, x)) return NULL;
    struct product product = product_of(x);
    for (int axis = 0; axis < x->type.rank; axis++)
        if (axis_in(sum->attributes.axes, axis) && !product_in_range(&product, SIDE_RESULT, axis))
            return NULL;
    product_drop_axes(&product, SIDE_RESULT, sum->attributes.axes);
    for (int side = 0; side < 2; side++) product.operands[side] = walk_operand(walk, x, side);
    return product_build(walk->target, &product);
}

static bool sums_floats(ir_value node) {
    return (node->op == OP_SUM || node->op == OP_CONTRACT) && dtype_is_float(node->type.dtype);
}

static ir_value regroup(struct walk *walk, ir_value node) {
    if (!sums_floats(node)) return NULL;
    struct expansion expansion = {walk, walk->state, .count = 1};
    struct term *first = &expansion.terms[0];
    for (int i = 0; i < node->operand_count; i++)
        expansion.largest = MAX(expansion.largest, type_elements(&node->operands[i]->type));
    for (int axis = 0; axis < node->type.rank; axis++)
        axis_push(&expansion.result, new_index(&expansion, first, node->type.dims[axis]));
    first->factors[first->count++] = (struct factor){node, expansion.result, .owned = true};
    for (int i = 0, openings = 0; i < expansion.count && openings < MOST_OPENINGS; openings++)
        i += !open_any(&expansion, &expansion.terms[i]);

    struct evaluation trial = {&expansion, NULL, 0}, real = {&expansion, walk->target, 0};
    evaluate(&trial, node);
    return trial.cost < worthwhile_ratio * expansion.cost ? evaluate(&real, node)
                                                          : absorb_sum(walk, node);
}

const struct rewrite regroup_products = {regroup, find_thin_values, sums_floats};
