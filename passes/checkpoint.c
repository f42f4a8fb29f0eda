/* Finds the pairs of loops, and decides how many checkpoints each may keep. */
#include "passes/checkpoint.h"

#include "ir/rewrite.h"
#include "passes/block.h"
#include "passes/recompute/replay.h"
#include "passes/simplify.h"

enum { MOST_UNROLLED_NODES = 40000, LEAST_UNROLLED = 4 };

/* What is known of one graph, by node id. */
struct survey {
    const struct graph *graph;
    const bool *live;
    ir_value *reader; /* the one live node that reads it, as a slice; or else itself */
    struct replay **replays;
};

static void find_readers(const struct survey *survey) {
    const struct graph *graph = survey->graph;
    for (int id = 0; id < graph->nodes.count; id++) {
        ir_value node = graph->nodes.items[id];
        for (int i = 0; survey->live[id] && i < node->operand_count; i++) {
            ir_value operand = node->operands[i], *reader = &survey->reader[operand->id];
            bool slices = node->op == OP_SCAN && passing_of(node, i) == PASS_SLICE;
            *reader = slices && (!*reader || *reader == node) ? node : operand;
        }
    }
    for (int i = 0; i < graph->results.count; i++)
        survey->reader[graph->results.items[i]->id] = graph->results.items[i];
}

/* The scan that stacked this operand for `backward` alone, going the other way; or NULL. */
static ir_value historian(const struct survey *survey, ir_value backward, int operand) {
    ir_value stack = backward->operands[operand];
    if (stack->op != OP_RESULT || survey->reader[stack->id] != backward) return NULL;
    ir_value scan = stack->operands[0];
    bool fits = scan->op == OP_SCAN && stack->attributes.index >= scan->attributes.split[0] &&
                scan->attributes.reverse != backward->attributes.reverse &&
                !scan->attributes.parallel && !survey->replays[scan->id];
    return fits ? scan : NULL;
}

static int64_t count_nodes(const struct graph *graph) {
    int64_t count = graph ? graph->nodes.count : 0;
    for (int id = 0; graph && id < graph->nodes.count; id++)
        count += count_nodes(graph->nodes.items[id]->attributes.body) +
                 count_nodes(graph->nodes.items[id]->attributes.otherwise);
    return count;
}

/* Legs add an axis to what is sliced and stacked, and checkpoints add one to the carries. */
static bool has_spare_axis(ir_value scan) {
    for (int i = 0; i < scan->operand_count; i++)
        if (scan->operands[i]->type.rank == MAX_RANK) return false;
    for (int i = 0; i < tuple_size(scan); i++)
        if (tuple_type(scan, i).rank == MAX_RANK) return false;
    return true;
}

/* Pairs `backward` with the scan of its largest history, if the limit asks for that. */
static void pair_up(struct compilation *compilation, const struct survey *survey, ir_value backward,
                    int depth) {
    ir_value forward = NULL;
    int64_t largest = 0, history = 0, carries = 1, limit = compilation->strategy.history_bytes;
    for (int i = 0; i < backward->operand_count; i++)
        if (historian(survey, backward, i) && type_bytes(&backward->operands[i]->type) > largest) {
            largest = type_bytes(&backward->operands[i]->type);
            forward = historian(survey, backward, i);
        }
    bool *is_history = forward ? ARENA_ARRAY(compilation->arena, bool, tuple_size(forward)) : NULL;
    if (!is_history) return;
    for (int i = 0; i < backward->operand_count; i++)
        if (historian(survey, backward, i) == forward) {
            is_history[backward->operands[i]->attributes.index] = true;
            history += type_bytes(&backward->operands[i]->type);
        }
    for (int i = 0; i < forward->attributes.split[0]; i++)
        carries += type_bytes(&forward->operands[i]->type);
    int levels = (64 - __builtin_clzll(backward->attributes.length)) / 2 + 2;
    if (carries >= history || depth + survey->graph->depth + levels > MAX_NESTING ||
        !has_spare_axis(forward) || !has_spare_axis(backward))
        return;
    if (limit == 0 || history <= limit) {
        compilation->leeway.history_bytes = MAX(compilation->leeway.history_bytes, history);
        return;
    }
    struct replay replay = {forward, backward, .is_history = is_history,
                            .slots = MAX(limit / carries, 1), .checkpoint_bytes = carries};
    survey->replays[forward->id] = survey->replays[backward->id] =
        arena_copy(compilation->arena, &replay, sizeof replay);
}

/* Returns the results that stand for either scan of a pair. */
static ir_value *replace_scan(struct compilation *compilation, struct graph *graph,
                              struct replay *replay, ir_value scan, ir_value *operands) {
    if (scan == replay->forward) return replay_forward(replay, graph, operands);
    ir_value *results = replay_backward(replay, graph, operands);
    int64_t slots = MIN(replay->slots, replay->slots_used),
            *leeway = &compilation->leeway.history_bytes;
    if (slots > 1) *leeway = MAX(*leeway, slots * replay->checkpoint_bytes);
    return results;
}

static const struct graph *checkpoint_graph(struct compilation *compilation,
                                            const struct graph *source, int depth);

static void prepare_bodies(struct compilation *compilation, struct replay *replay, int depth) {
    /* The pair's own levels come between, so the loops inside it have room for few. */
    depth += (64 - __builtin_clzll(replay->forward->attributes.length)) / 2 + 3;
    replay->bodies[0] = checkpoint_graph(compilation, replay->forward->attributes.body, depth);
    replay->bodies[1] = checkpoint_graph(compilation, replay->backward->attributes.body, depth);
    int64_t nodes = 1 + count_nodes(replay->bodies[0]) + count_nodes(replay->bodies[1]);
    replay->most_unrolled = (int)MAX(MOST_UNROLLED_NODES / nodes, LEAST_UNROLLED);
}

static const struct graph *checkpoint_graph(struct compilation *compilation,
                                            const struct graph *source, int depth) {
    if (!source || source->depth == 0) return source;
    struct arena *arena = compilation->arena;
    int count = source->nodes.count;
    struct survey survey = {source, graph_live_nodes(arena, source),
                            ARENA_ARRAY(arena, ir_value, count),
                            ARENA_ARRAY(arena, struct replay *, count)};
    ir_value **results = ARENA_ARRAY(arena, ir_value *, count);
    struct graph *graph = graph_new(arena);
    ir_value *map = rewrite_begin(graph, source);
    if (!map || !survey.live || !survey.reader || !survey.replays || !results) return NULL;
    find_readers(&survey);
    for (int id = 0; id < count; id++)
        if (survey.live[id] && source->nodes.items[id]->op == OP_SCAN)
            pair_up(compilation, &survey, source->nodes.items[id], depth);

    for (int id = 0; id < count && !arena_failed(arena); id++) {
        struct node node = *source->nodes.items[id];
        struct replay *replay = survey.replays[id];
        if (node.op == OP_PARAMETER || !survey.live[id]) continue;
        if (replay) {
            if (!replay->bodies[0]) prepare_bodies(compilation, replay, depth);
            ir_value *operands = map_operands(arena, &node, map);
            if (operands)
                results[id] =
                    replace_scan(compilation, graph, replay, source->nodes.items[id], operands);
        } else if (node.op == OP_RESULT && results[node.operands[0]->id]) {
            map[id] = results[node.operands[0]->id][node.attributes.index];
        } else {
            node.attributes.body = checkpoint_graph(compilation, node.attributes.body, depth + 1);
            node.attributes.otherwise =
                checkpoint_graph(compilation, node.attributes.otherwise, depth + 1);
            map[id] = graph_copy(graph, &node, map);
        }
    }
    return rewrite_end(graph, source, map);
}

void checkpoint(struct compilation *compilation) {
    const struct graph *step = checkpoint_graph(compilation, compilation->module.step, 0);
    if (!step || compilation->strategy.history_bytes == 0) return;
    compilation->module.step = step;
    prune_step(compilation);
}
