/* Reductions. A few are built on nodes, one tensor at a time; the rest are formulas over those. */
#include "frontend/tracing/tracer.h"

#include <string.h>

struct request {
    const char *site;
    taut_graph *graph;
    const struct reduction *reduction;
    const int64_t *axes; /* NULL for every element of every leaf */
    int count;
    bool keep;
};

struct reduction {
    const char *name;
    unsigned dtypes;
    /* Either `formula`, or `make` with the elementwise call that joins the leaves of a tree. */
    taut_val (*formula)(const struct request *request, taut_val x);
    ir_value (*make)(struct graph *body, enum op op, ir_value x, axis_set axes);
    enum op op;
    const char *join;
};

/* By halving, since a product has no primitive: its derivatives then hold at zeros too. */
static ir_value multiply_out(struct graph *body, enum op op, ir_value x, axis_set axes) {
    struct type kept = type_without_axes(&x->type, axes),
                folded = type_without_axes(&x->type, ~axes);
    if (type_elements(&folded) == 0) return build_constant(body, &kept, 1);
    struct window whole = whole_window();
    for (int axis = 0; axis < x->type.rank; axis++) {
        while (axis_in(axes, axis) && x->type.rank > axis && x->type.dims[axis] > 1) {
            struct type even = x->type;
            int64_t half = divide_up(even.dims[axis], 2);
            even.dims[axis] = 2 * half;
            x = build_pad(body, x, &even, &whole, scalar_from_double(even.dtype, 1));
            ir_value front = build_range(body, x, axis, 0, half);
            x = build_binary(body, op, front, build_range(body, x, axis, half, half));
        }
    }
    return build_reshape(body, x, &kept);
}

static ir_value reduce_bools(struct graph *body, enum op op, ir_value x, axis_set axes) {
    return build_cast(body, build_reduce(body, op, build_cast(body, x, DTYPE_U8), axes),
                      DTYPE_BOOL);
}

static ir_value find_least(struct graph *body, enum op op, ir_value x, axis_set axes) {
    /* Negating would wrap an integer; inverting its bits reverses the order exactly. */
    x = build_unary(body, dtype_is_float(x->type.dtype) ? OP_NEG : OP_NOT, x);
    return build_reduce(body, op, x, axes);
}

static axis_set axes_for(const struct request *request, const struct type *type) {
    if (!request->axes) return all_axes(type->rank);
    return checked_axes(request->graph, request->axes, request->count, type->rank);
}

static taut_val reduce_tensor(const struct request *request, taut_val tensor) {
    taut_graph *graph = request->graph;
    ir_value x = node_of(graph, tensor);
    axis_set axes = axes_for(request, &x->type);
    struct type kept = x->type;
    for (int axis = 0; axis < kept.rank; axis++)
        if (axis_in(axes, axis)) kept.dims[axis] = 1;
    x = request->reduction->make(body_of(graph), request->reduction->op, x, axes);
    return wrap_node(graph, request->keep ? build_reshape(body_of(graph), x, &kept) : x);
}

static taut_val reduce_with(const struct request *request, const char *name, taut_val x,
                            bool keep) {
    return taut_reduce_at(request->site, name, x, keep && request->axes, request->axes,
                          request->count);
}

static taut_val mean_formula(const struct request *request, taut_val x) {
    const char *site = request->site;
    int64_t count = taut_size(x);
    if (request->axes) {
        const struct type *type = type_of(request->graph, x);
        struct type folded = type_without_axes(type, ~axes_for(request, type));
        count = type_elements(&folded);
    }
    return taut_div(reduce_with(request, "sum", x, request->keep), count);
}

static taut_val variance_formula(const struct request *request, taut_val x) {
    const char *site = request->site;
    taut_val deviation = taut_sub(x, reduce_with(request, "mean", x, true));
    return reduce_with(request, "mean", taut_square(deviation), request->keep);
}

static taut_val norm_formula(const struct request *request, taut_val x) {
    const char *site = request->site;
    taut_val squared = reduce_with(request, "sum", taut_square(x), request->keep);
    taut_val is_origin = taut_equal(squared, 0);
    taut_val root = taut_where(is_origin, 0, taut_sqrt(taut_where(is_origin, 1, squared)));
    struct taut_value *norm = new_tensor(request->graph, node_of(request->graph, root));
    if (!norm) return poison(request->graph);
    norm->squared = squared;
    return norm;
}

static taut_val logsumexp_formula(const struct request *request, taut_val x) {
    const char *site = request->site;
    taut_val top = reduce_with(request, "max", taut_stop_gradient(x), true);
    taut_val shift = taut_where(taut_is_finite(top), top, 0);
    taut_val result =
        taut_add(taut_log(reduce_with(request, "sum", taut_exp(taut_sub(x, shift)), true)), shift);
    if (request->keep || !request->axes) return result;
    return taut_view_at(site, "squeeze", result, request->axes, request->count);
}

static const struct reduction reductions[] = {
    {"sum", NUMBERS, NULL, build_reduce, OP_SUM, "add"},
    {"max", NUMBERS, NULL, build_reduce, OP_MAX, "maximum"},
    {"min", NUMBERS, NULL, build_reduce, OP_MIN, "minimum"},
    {"prod", NUMBERS, NULL, multiply_out, OP_MUL, "mul"},
    {"any", 1 << DTYPE_BOOL, NULL, reduce_bools, OP_MAX, "or"},
    {"all", 1 << DTYPE_BOOL, NULL, reduce_bools, OP_MIN, "and"},
    {"argmax", NUMBERS, NULL, build_reduce, OP_ARGMAX, NULL},
    {"argmin", NUMBERS, NULL, find_least, OP_ARGMAX, NULL},
    {"mean", FLOATS, .formula = mean_formula},
    {"variance", FLOATS, .formula = variance_formula},
    {"norm", FLOATS, .formula = norm_formula},
    {"logsumexp", FLOATS, .formula = logsumexp_formula},
};

static taut_val reduce_leaf(taut_graph *graph, struct leaf leaf, int index, const void *context) {
    const struct request *request = context;
    (void)graph, (void)index;
    if (request->reduction->formula) return request->reduction->formula(request, leaf.value);
    return reduce_tensor(request, leaf.value);
}

static taut_val reduce_everything(const struct request *request, taut_val x) {
    const struct reduction *reduction = request->reduction;
    if (!leaf_count(x)) return reject(request->graph, "the tree has no leaves");
    if (reduction->formula) return reduction->formula(request, x);
    if (is_tree(x) && !reduction->join)
        return reject(request->graph, "a whole tree has no positions");
    taut_val total = reduce_tensor(request, leaf_of(x, 0).value);
    for (int i = 1; i < leaf_count(x); i++)
        total = taut_elementwise_at(request->site, reduction->join, total,
                                    reduce_tensor(request, leaf_of(x, i).value), NULL);
    return total;
}

taut_val taut_reduce_at(const char *site, const char *name, taut_val x, int32_t keep,
                        const int64_t *axes, int32_t count) {
    taut_graph *graph = ENTER(name, x);
    if (!is_sound(graph)) return poison(graph);
    struct request request = {site, graph, NULL, axes, count, keep != 0};
    for (int i = 0; name && i < COUNT_OF(reductions); i++)
        if (strcmp(reductions[i].name, name) == 0) request.reduction = &reductions[i];
    if (!request.reduction) return reject(graph, "there is no such reduction");
    if (!axes && (count || keep))
        return reject(graph, "the list of axes is NULL, so its count and `keep` must be 0");
    for (int i = 0; i < leaf_count(x); i++) {
        const struct type *type = type_of(graph, leaf_of(x, i).value);
        if (!(request.reduction->dtypes >> type->dtype & 1))
            reject(graph, "it does not take %s elements: cast them", dtype_name(type->dtype));
        axes_for(&request, type);
    }
    if (!is_sound(graph)) return poison(graph);
    return axes ? map_leaves(graph, x, reduce_leaf, &request) : reduce_everything(&request, x);
}

struct running_sum {
    int64_t axis;
    bool reverse;
};

static taut_val cumsum_leaf(taut_graph *graph, struct leaf leaf, int index, const void *context) {
    const struct running_sum *sum = context;
    (void)index;
    ir_value x = node_of(graph, leaf.value);
    int axis = checked_axis(graph, sum->axis, x->type.rank);
    return wrap_node(graph, build_cumsum(body_of(graph), x, axis, sum->reverse));
}

taut_val taut_cumsum_at(const char *site, taut_val x, int64_t axis, int32_t reverse) {
    return map_leaves(ENTER("cumsum", x), x, cumsum_leaf,
                      &(struct running_sum){axis, reverse != 0});
}
