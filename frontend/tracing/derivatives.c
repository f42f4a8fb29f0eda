/* Tracing derivatives. Each is one node, which the differentiate pass expands; the job here is to
 * refuse a derivative that would not mean what it seems to. */
#include "frontend/tracing/tracer.h"

#include "ir/rewrite.h"

static void push_variables(taut_graph *graph, value_list *nodes, taut_val wrt) {
    int first = nodes->count;
    push_nodes(graph, nodes, wrt);
    for (int i = 0; i < nodes->count - first && is_sound(graph); i++) {
        struct leaf leaf = leaf_of(wrt, i);
        const char *at = *leaf.path ? " at " : "";
        if (!leaf.value->variable)
            reject(graph, "`wrt`%s%s is not a variable: call taut_var on it before computing y", at,
                   leaf.path);
        else if (leaf.value->block != graph->block)
            reject(
                graph,
                "`wrt`%s%s was made outside the block begun at %s:%d: call taut_var on it inside",
                at, leaf.path, graph->block->begun->file, graph->block->begun->line);
    }
}

/* Whether any variable is among what the values were computed from. */
static bool leads_to(taut_graph *graph, const ir_value *variables, int variable_count,
                     const ir_value *values, int value_count) {
    int low = INT32_MAX, high = -1;
    for (int i = 0; i < variable_count; i++) low = MIN(low, variables[i]->id);
    for (int i = 0; i < value_count; i++) high = MAX(high, values[i]->id);
    if (high < low) return false;

    struct arena scratch = {.error = &graph->error};
    bool *needed = ARENA_ARRAY(&scratch, bool, high - low + 1), leads = false;
    for (int i = 0; needed && i < value_count; i++)
        if (values[i]->id >= low) needed[values[i]->id - low] = true;
    for (int id = high; needed && id >= low; id--) {
        ir_value node = graph->block->body->nodes.items[id];
        for (int i = 0; needed[id - low] && i < node->operand_count; i++)
            if (node->operands[i]->id >= low) needed[node->operands[i]->id - low] = true;
    }
    for (int i = 0; needed && i < variable_count; i++)
        leads |= variables[i]->id <= high && needed[variables[i]->id - low];
    arena_release(&scratch);
    return leads;
}

/* The nodes of y and then of `wrt`, once they have been checked. */
static value_list list_operands(taut_graph *graph, taut_val y, taut_val wrt, bool allow_unused) {
    value_list nodes = {0};
    push_nodes(graph, &nodes, y);
    int values = nodes.count;
    push_variables(graph, &nodes, wrt);
    for (int i = 0; i < nodes.count && is_sound(graph); i++) {
        const char *path = i < values ? leaf_of(y, i).path : leaf_of(wrt, i - values).path;
        if (!dtype_is_float(nodes.items[i]->type.dtype))
            reject(graph, "%s%s%s is %s, and only floats have derivatives",
                   i < values ? "y" : "`wrt`", *path ? " at " : "", path,
                   type_name(&nodes.items[i]->type).text);
    }
    if (is_sound(graph) && !allow_unused &&
        (!nodes.count ||
         !leads_to(graph, nodes.items + values, nodes.count - values, nodes.items, values)))
        reject(graph, "y does not depend on `wrt`: was taut_var called after y was computed?");
    return nodes;
}

taut_val taut_grad_at(const char *site, taut_val y, taut_val wrt, int32_t allow_unused) {
    taut_graph *graph = ENTER("grad", y, wrt);
    if (!is_sound(graph)) return poison(graph);
    if (type_of(graph, y)->rank != 0)
        return reject(graph, "y is %s, not a scalar: sum it, or use taut_vjp", taut_describe(y));
    value_list nodes = list_operands(graph, y, wrt, allow_unused);
    ir_value grad =
        build_tuple(body_of(graph), OP_GRAD, nodes.items, nodes.count, &(struct attributes){0});
    return wrap_results(graph, wrt, grad, 0);
}

static taut_val trace_product(taut_graph *graph, enum op op, taut_val y, taut_val wrt,
                              taut_val vector, bool allow_unused) {
    if (!is_sound(graph)) return poison(graph);
    bool forward = op == OP_JVP;
    value_list nodes = list_operands(graph, y, wrt, allow_unused);
    push_nodes_like(graph, &nodes, vector, forward ? wrt : y,
                    forward ? "the tangent" : "the cotangent");
    struct attributes attributes = {.split = {leaf_count(y), leaf_count(wrt)}};
    ir_value product = build_tuple(body_of(graph), op, nodes.items, nodes.count, &attributes);
    return wrap_results(graph, forward ? y : wrt, product, 0);
}

taut_val taut_vjp_at(const char *site, taut_val y, taut_val wrt, taut_val cotangent,
                     int32_t allow_unused) {
    return trace_product(ENTER("vjp", y, wrt, cotangent), OP_VJP, y, wrt, cotangent, allow_unused);
}

taut_val taut_jvp_at(const char *site, taut_val y, taut_val wrt, taut_val tangent,
                     int32_t allow_unused) {
    return trace_product(ENTER("jvp", y, wrt, tangent), OP_JVP, y, wrt, tangent, allow_unused);
}

/* A Jacobian is a vmap over rows, and a derivative inside a block must be of values made there. So
 * what leads to y is traced again inside, from new variables. Batching leaves that copy narrow. */
struct replay {
    taut_graph *graph;
    ir_value *copies; /* by outer id; NULL for a node that is captured as it is */
};

static ir_value replayed(const struct replay *replay, ir_value outer) {
    ir_value copy = replay->copies[outer->id];
    return copy ? copy : capture_node(replay->graph, replay->graph->block, outer);
}

/* A variable's copy must also carry derivatives that are taken by the original, from outside. */
static ir_value replay_variable(const struct replay *replay, ir_value variable) {
    taut_graph *graph = replay->graph;
    struct graph *body = graph->block->body;
    ir_value value = capture_node(graph, graph->block, variable);
    ir_value source = variable->op == OP_VAR ? variable->operands[0] : NULL;
    if (source && replay->copies[source->id] && dtype_is_float(value->type.dtype)) {
        ir_value zero = build_binary(body, OP_SUB, replay->copies[source->id],
                                     capture_node(graph, graph->block, source));
        value = build_binary(body, OP_SURROGATE, value, build_binary(body, OP_ADD, value, zero));
    }
    return build_unary(body, OP_VAR, value);
}

/* Marks the variables of a derivative node. */
static void mark_variables(ir_value node, bool *is_variable) {
    if (node->op != OP_GRAD && node->op != OP_VJP && node->op != OP_JVP) return;
    int first = node->op == OP_GRAD ? 1 : node->attributes.split[0];
    int count = node->op == OP_GRAD ? node->operand_count - 1 : node->attributes.split[1];
    for (int i = first; i < first + count; i++) is_variable[node->operands[i]->id] = true;
}

/* Adds `node`, a derivative in the parent of the current block, with whatever it needs. Operands
 * that `replay->copies` already has are used as they are. */
static ir_value replay_derivative(const struct replay *replay, ir_value derivative) {
    taut_graph *graph = replay->graph;
    struct graph outer = *graph->block->parent->body;
    outer.results = (value_list){.items = &derivative, .count = 1};
    const bool *live = graph_live_nodes(&graph->arena, &outer);
    bool *is_variable = ARENA_ARRAY(&graph->arena, bool, outer.nodes.count);
    if (!live || !is_variable) return &poison_node;
    for (int id = 0; id <= derivative->id; id++)
        if (live[id]) mark_variables(outer.nodes.items[id], is_variable);

    for (int id = 0; id <= derivative->id && is_sound(graph); id++) {
        ir_value node = outer.nodes.items[id];
        bool affected = is_variable[id];
        for (int i = 0; i < node->operand_count; i++)
            affected |= replay->copies[node->operands[i]->id] != NULL;
        if (!live[id] || !affected) continue;
        if (is_variable[id] || node->op == OP_VAR) {
            replay->copies[id] = replay_variable(replay, node);
            continue;
        }
        ir_value *operands = ARENA_ARRAY(&graph->arena, ir_value, node->operand_count);
        if (!operands) break;
        for (int i = 0; i < node->operand_count; i++)
            operands[i] = replayed(replay, node->operands[i]);
        replay->copies[id] = graph_clone(graph->block->body, node, operands);
    }
    return is_sound(graph) ? replay->copies[derivative->id] : &poison_node;
}

static taut_val unflatten_rows(taut_graph *graph, struct leaf leaf, int index,
                               const void *context) {
    (void)index;
    struct type shape = *(const struct type *)context;
    ir_value rows = node_of(graph, leaf.value);
    for (int axis = 1; axis < rows->type.rank; axis++)
        shape = type_with_axis(&shape, shape.rank, rows->type.dims[axis]);
    return wrap_node(graph, build_reshape(body_of(graph), rows, &shape));
}

static taut_val jacobian_of_tensor(const char *site, taut_graph *graph, taut_val y, taut_val wrt) {
    /* The pattern for each row: a vjp by a variable, whose copy will be the row of an identity. */
    taut_val cotangent = taut_var(taut_zeros_like(y));
    value_list nodes = list_operands(graph, y, wrt, true);
    push_nodes(graph, &nodes, cotangent);
    struct attributes attributes = {.split = {1, leaf_count(wrt)}};
    ir_value pattern = build_tuple(body_of(graph), OP_VJP, nodes.items, nodes.count, &attributes);

    const struct type *type = type_of(graph, y);
    taut_val positions = taut_arange(graph, TAUT_I64, taut_size(y));
    taut_val position = taut_view_at(site, "reshape", positions, type->dims, type->rank);
    struct replay replay = {graph,
                            ARENA_ARRAY(&graph->arena, ir_value, graph->block->body->nodes.count)};
    taut_val row = taut_cast(taut_equal(taut_vmap_begin(positions), position), taut_dtype_of(y));
    if (!replay.copies || !is_sound(graph)) return poison(graph);
    replay.copies[cotangent->node->id] = row->node;

    taut_val rows = taut_vmap_end(wrap_results(graph, wrt, replay_derivative(&replay, pattern), 0));
    return map_leaves(graph, rows, unflatten_rows, type);
}

taut_val taut_jacobian_at(const char *site, taut_val y, taut_val wrt) {
    taut_graph *graph = ENTER("jacobian", y, wrt);
    if (!is_sound(graph)) return poison(graph);
    list_operands(graph, y, wrt, false);
    if (!is_tree(y)) return jacobian_of_tensor(site, graph, y, wrt);
    taut_val blocks = taut_empty(graph);
    for (int i = 0; i < y->count && is_sound(graph); i++)
        blocks = taut_set(blocks, y->leaves[i].path,
                          jacobian_of_tensor(site, graph, y->leaves[i].value, wrt));
    return blocks;
}

taut_val taut_hessian_at(const char *site, taut_val y, taut_val wrt, taut_val vector) {
    taut_val gradient = taut_grad(y, wrt);
    return vector ? taut_jvp(gradient, wrt, vector) : taut_jacobian(gradient, wrt);
}
