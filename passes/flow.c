/* A tuple has one mark for each of its results. A loop's body is walked again until its carries
 * gain no mark, and marks are never taken away, so that ends. */
#include "passes/flow.h"

#include "passes/block.h"

static bool passes(flow_filter *crosses, ir_value node, int operand) {
    return !crosses || crosses(node, operand);
}

/* Marks in `marks` each value of `values` that is marked in `nodes`. */
static void collect(bool *marks, const value_list *values, const bool *nodes) {
    for (int i = 0; i < values->count; i++) marks[i] |= nodes[values->items[i]->id];
}

/* Whether any mark was new. */
static bool add_marks(bool *to, const bool *from, int count) {
    bool grew = false;
    for (int i = 0; i < count; i++) {
        grew |= from[i] && !to[i];
        to[i] |= from[i];
    }
    return grew;
}

static bool *enter_forward(struct arena *arena, ir_value tuple, const bool *nodes,
                           flow_filter *crosses) {
    bool *operands = ARENA_ARRAY(arena, bool, tuple->operand_count);
    if (!operands) return NULL;
    for (int i = 0; i < tuple->operand_count; i++) operands[i] = nodes[tuple->operands[i]->id];
    return flow_to_results(arena, tuple, operands, crosses);
}

bool *flow_forward(struct arena *arena, const struct graph *graph, const bool *parameters,
                   flow_filter *crosses) {
    bool *nodes = ARENA_ARRAY(arena, bool, graph->nodes.count);
    bool **tuples = ARENA_ARRAY(arena, bool *, graph->nodes.count);
    if (!nodes || !tuples || arena_failed(arena)) return NULL;
    for (int id = 0; id < graph->nodes.count; id++) {
        ir_value node = graph->nodes.items[id];
        for (int i = 0; i < node->operand_count; i++)
            nodes[id] |= nodes[node->operands[i]->id] && passes(crosses, node, i);
        if (node->op == OP_PARAMETER) {
            nodes[id] = parameters[node->attributes.index];
        } else if (nodes[id] && node->op == OP_RESULT) {
            const bool *results = tuples[node->operands[0]->id];
            nodes[id] = results && results[node->attributes.index];
        } else if (nodes[id] && is_tuple(node)) {
            tuples[id] = enter_forward(arena, node, nodes, crosses);
        }
    }
    return arena_failed(arena) ? NULL : nodes;
}

bool *flow_backward(struct arena *arena, const struct graph *graph, const bool *results,
                    flow_filter *crosses) {
    bool *nodes = ARENA_ARRAY(arena, bool, graph->nodes.count);
    bool **tuples = ARENA_ARRAY(arena, bool *, graph->nodes.count);
    if (!nodes || !tuples || arena_failed(arena)) return NULL;
    for (int i = 0; i < graph->results.count; i++) nodes[graph->results.items[i]->id] |= results[i];
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        ir_value node = graph->nodes.items[id];
        if (!nodes[id]) continue;
        if (node->op == OP_RESULT) {
            bool **wanted = &tuples[node->operands[0]->id];
            if (!*wanted) *wanted = ARENA_ARRAY(arena, bool, tuple_size(node->operands[0]));
            if (!*wanted) return NULL;
            (*wanted)[node->attributes.index] = passes(crosses, node, 0);
        }
        const bool *needed = tuples[id] ? flow_to_operands(arena, node, tuples[id], crosses) : NULL;
        for (int i = 0; i < node->operand_count; i++)
            nodes[node->operands[i]->id] |= needed ? needed[i] : passes(crosses, node, i);
    }
    return arena_failed(arena) ? NULL : nodes;
}

bool *flow_to_results(struct arena *arena, ir_value tuple, bool *operands, flow_filter *crosses) {
    const struct graph *bodies[] = {tuple->attributes.body, tuple->attributes.otherwise};
    bool *results = ARENA_ARRAY(arena, bool, tuple_size(tuple));
    if (!results) return NULL;

    /* The operands that no body takes may affect every result. */
    int outside = first_argument(tuple);
    bool all = false;
    for (int i = 0; i < outside; i++) all |= operands[i] && passes(crosses, tuple, i);
    for (int i = 0; i < tuple_size(tuple); i++) results[i] = all;
    if (!is_block(tuple)) return results;

    do {
        for (int side = 0; side < 2 && bodies[side]; side++) {
            const bool *nodes = flow_forward(arena, bodies[side], operands + outside, crosses);
            if (!nodes) return NULL;
            collect(results, &bodies[side]->results, nodes);
        }
    } while (add_marks(operands, results, tuple->attributes.split[0]));
    add_marks(results, operands, tuple->attributes.split[0]);
    return results;
}

bool *flow_to_operands(struct arena *arena, ir_value tuple, bool *results, flow_filter *crosses) {
    const struct graph *bodies[] = {tuple->attributes.body, tuple->attributes.otherwise};
    bool *operands = ARENA_ARRAY(arena, bool, tuple->operand_count);
    if (!operands) return NULL;

    int outside = first_argument(tuple);
    bool any = false;
    for (int i = 0; i < tuple_size(tuple); i++) any |= results[i];
    for (int i = 0; i < outside; i++) operands[i] = any && passes(crosses, tuple, i);
    if (!is_block(tuple)) return operands;

    do {
        for (int side = 0; side < 2 && bodies[side]; side++) {
            const bool *nodes = flow_backward(arena, bodies[side], results, crosses);
            if (!nodes) return NULL;
            collect(operands + outside, &bodies[side]->parameters, nodes);
        }
    } while (add_marks(results, operands, tuple->attributes.split[0]));
    add_marks(operands, results, tuple->attributes.split[0]);
    return operands;
}
