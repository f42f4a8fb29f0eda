/* A tuple has one mark for each of its results. A loop's body is walked again until its carries
 * gain no mark. Marks are kept between walks, and a tuple is entered again only with a new one, so
 * the work does not double with each level of nesting. */
#include "passes/flow.h"

#include "passes/block.h"

struct flow {
    struct arena *arena;
    flow_filter *crosses;
};

/* The marks of one graph. Both tables are indexed by node id. */
struct graph_marks {
    bool *nodes;
    struct tuple_marks **tuples;
};

struct tuple_marks {
    bool *operands, *results;
    struct graph_marks bodies[2];
    bool stale; /* it has gained a mark since it was entered */
};

static bool passes(struct flow flow, ir_value node, int operand) {
    return !flow.crosses || flow.crosses(node, operand);
}

/* Whether the mark was new. */
static bool add_mark(bool *mark, bool marked) {
    bool grew = marked && !*mark;
    *mark |= marked;
    return grew;
}

static bool add_marks(bool *to, const bool *from, int count) {
    bool grew = false;
    for (int i = 0; i < count; i++) grew |= add_mark(&to[i], from[i]);
    return grew;
}

/* Marks in `marks` each value of `values` that is marked in `nodes`. */
static void collect(bool *marks, const value_list *values, const bool *nodes) {
    for (int i = 0; i < values->count; i++) marks[i] |= nodes[values->items[i]->id];
}

static bool begin_graph(struct flow flow, struct graph_marks *marks, const struct graph *graph) {
    if (!marks->nodes) {
        marks->nodes = ARENA_ARRAY(flow.arena, bool, graph->nodes.count);
        marks->tuples = ARENA_ARRAY(flow.arena, struct tuple_marks *, graph->nodes.count);
    }
    return !arena_failed(flow.arena);
}

static struct tuple_marks *marks_of(struct flow flow, struct graph_marks *outer, ir_value tuple) {
    struct tuple_marks **marks = &outer->tuples[tuple->id];
    if (!*marks && (*marks = ARENA_NEW(flow.arena, struct tuple_marks))) {
        (*marks)->operands = ARENA_ARRAY(flow.arena, bool, tuple->operand_count);
        (*marks)->results = ARENA_ARRAY(flow.arena, bool, tuple_size(tuple));
    }
    return arena_failed(flow.arena) ? NULL : *marks;
}

static bool tuple_forward(struct flow flow, ir_value tuple, struct tuple_marks *marks);
static bool tuple_backward(struct flow flow, ir_value tuple, struct tuple_marks *marks);

static bool graph_forward(struct flow flow, const struct graph *graph, struct graph_marks *marks,
                          const bool *parameters) {
    if (!begin_graph(flow, marks, graph)) return false;
    bool *nodes = marks->nodes;
    for (int id = 0; id < graph->nodes.count; id++) {
        ir_value node = graph->nodes.items[id];
        for (int i = 0; i < node->operand_count; i++)
            nodes[id] |= nodes[node->operands[i]->id] && passes(flow, node, i);
        if (node->op == OP_PARAMETER) {
            nodes[id] = parameters[node->attributes.index];
        } else if (nodes[id] && node->op == OP_RESULT) {
            nodes[id] = marks->tuples[node->operands[0]->id]->results[node->attributes.index];
        } else if (nodes[id] && is_tuple(node)) {
            struct tuple_marks *inner = marks_of(flow, marks, node);
            if (!inner) return false;
            for (int i = 0; i < node->operand_count; i++)
                inner->stale |= add_mark(&inner->operands[i], nodes[node->operands[i]->id]);
            if (inner->stale && !tuple_forward(flow, node, inner)) return false;
        }
    }
    return true;
}

static bool graph_backward(struct flow flow, const struct graph *graph, struct graph_marks *marks,
                           const bool *results) {
    if (!begin_graph(flow, marks, graph)) return false;
    bool *nodes = marks->nodes;
    for (int i = 0; i < graph->results.count; i++) nodes[graph->results.items[i]->id] |= results[i];
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        ir_value node = graph->nodes.items[id];
        if (!nodes[id]) continue;
        if (node->op == OP_RESULT) {
            struct tuple_marks *read = marks_of(flow, marks, node->operands[0]);
            if (!read) return false;
            read->stale |= add_mark(&read->results[node->attributes.index], passes(flow, node, 0));
        }
        struct tuple_marks *inner = marks->tuples[id];
        if (inner && inner->stale && !tuple_backward(flow, node, inner)) return false;
        for (int i = 0; i < node->operand_count; i++)
            nodes[node->operands[i]->id] |= inner ? inner->operands[i] : passes(flow, node, i);
    }
    return true;
}

static bool tuple_forward(struct flow flow, ir_value tuple, struct tuple_marks *marks) {
    const struct graph *bodies[] = {tuple->attributes.body, tuple->attributes.otherwise};
    bool *operands = marks->operands, *results = marks->results;
    marks->stale = false;

    /* The operands that no body takes may affect every result. */
    int outside = first_argument(tuple);
    bool all = false;
    for (int i = 0; i < outside; i++) all |= operands[i] && passes(flow, tuple, i);
    for (int i = 0; i < tuple_size(tuple); i++) results[i] |= all;
    if (!is_block(tuple)) return true;

    do {
        for (int side = 0; side < 2 && bodies[side]; side++) {
            if (!graph_forward(flow, bodies[side], &marks->bodies[side], operands + outside))
                return false;
            collect(results, &bodies[side]->results, marks->bodies[side].nodes);
        }
    } while (add_marks(operands, results, tuple->attributes.split[0]));
    add_marks(results, operands, tuple->attributes.split[0]);
    return true;
}

static bool tuple_backward(struct flow flow, ir_value tuple, struct tuple_marks *marks) {
    const struct graph *bodies[] = {tuple->attributes.body, tuple->attributes.otherwise};
    bool *operands = marks->operands, *results = marks->results;
    marks->stale = false;

    int outside = first_argument(tuple);
    bool any = false;
    for (int i = 0; i < tuple_size(tuple); i++) any |= results[i];
    for (int i = 0; i < outside; i++) operands[i] = any && passes(flow, tuple, i);
    if (!is_block(tuple)) return true;

    do {
        for (int side = 0; side < 2 && bodies[side]; side++) {
            if (!graph_backward(flow, bodies[side], &marks->bodies[side], results)) return false;
            collect(operands + outside, &bodies[side]->parameters, marks->bodies[side].nodes);
        }
    } while (add_marks(results, operands, tuple->attributes.split[0]));
    add_marks(operands, results, tuple->attributes.split[0]);
    return true;
}

bool *flow_backward(struct arena *arena, const struct graph *graph, const bool *results,
                    flow_filter *crosses) {
    struct graph_marks marks = {0};
    return graph_backward((struct flow){arena, crosses}, graph, &marks, results) ? marks.nodes
                                                                                 : NULL;
}

bool *flow_to_results(struct arena *arena, ir_value tuple, bool *operands, flow_filter *crosses) {
    struct tuple_marks marks = {.operands = operands,
                                .results = ARENA_ARRAY(arena, bool, tuple_size(tuple))};
    return marks.results && tuple_forward((struct flow){arena, crosses}, tuple, &marks)
               ? marks.results
               : NULL;
}

bool *flow_to_operands(struct arena *arena, ir_value tuple, bool *results, flow_filter *crosses) {
    struct tuple_marks marks = {.operands = ARENA_ARRAY(arena, bool, tuple->operand_count),
                                .results = results};
    return marks.operands && tuple_backward((struct flow){arena, crosses}, tuple, &marks)
               ? marks.operands
               : NULL;
}
