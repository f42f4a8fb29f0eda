/* A sweep runs a stretch of trips forwards in legs, and keeps the carries at the start of each. The
 * legs are then reversed, last first, each by a sweep of its own, down to single trips. A long
 * stretch has equal legs inside a loop, so the code grows with the number of levels. A short one
 * has unequal legs, as in Griewank's binomial checkpointing, which repeats the fewest trips. */
#include "passes/recompute/replay.h"

#include "ir/build.h"
#include "ir/rewrite.h"
#include "passes/block.h"
#include "passes/value_list.h"

#include <string.h>

enum side { FORWARD, BACKWARD };
enum { LONGEST_BINOMIAL = 16, SHORTEST_LOOP = 4, FRUGAL_BITS = 2 };

/* Some trips, and the operands that each scan would have for just those. */
struct stretch {
    struct graph *graph;
    int64_t trips, slots;
    ir_value *operands[2];
};

/* `count` legs of equal length, from trip `first` on. */
struct legs {
    int64_t first, count, trips;
    int64_t slots;    /* left for reversing each */
    ir_value *starts; /* the carries; stacked, if `count` is above 1 */
};

struct sweep {
    struct stretch stretch;
    LIST(struct legs) legs;
};

static ir_value scan_of(const struct replay *replay, enum side side) {
    return side == FORWARD ? replay->forward : replay->backward;
}

static int carry_count(const struct replay *replay, enum side side) {
    return scan_of(replay, side)->attributes.split[0];
}

/* The first leg of the reversal that repeats the fewest trips. */
static int64_t binomial_leg(int64_t trips, int64_t slots) {
    int repeats[LONGEST_BINOMIAL + 1][LONGEST_BINOMIAL + 1] = {{0}}, best = (int)trips - 1;
    for (int n = 2; n <= trips; n++)
        for (int s = 1; s <= MIN(slots, LONGEST_BINOMIAL); s++) {
            repeats[n][s] = INT32_MAX;
            for (int leg = s == 1 ? n - 1 : 1; leg < n; leg++) {
                int cost = leg + repeats[n - leg][s - 1] + repeats[leg][s];
                if (cost >= repeats[n][s]) continue;
                repeats[n][s] = cost;
                best = leg;
            }
        }
    return MAX(best, 1);
}

/* A power of two, so that no inner level has a remainder: for the fewest levels that fit. */
static int64_t nested_leg(int64_t trips, int64_t slots) {
    int bits = 64 - __builtin_clzll(trips - 1);
    for (int levels = 2; levels * FRUGAL_BITS < bits; levels++) {
        int each = bits / levels, larger = bits % levels;
        if ((int64_t)(levels + larger) << each <= slots) return INT64_C(1) << (bits - each);
    }
    return INT64_C(1) << MAX(bits - FRUGAL_BITS, 0);
}

static struct legs choose_legs(const struct replay *replay, int64_t trips, int64_t slots) {
    if (trips <= slots && trips >= SHORTEST_LOOP) return (struct legs){.count = trips, .trips = 1};
    if (trips <= MIN(replay->most_unrolled, LONGEST_BINOMIAL))
        return (struct legs){.count = 1, .trips = binomial_leg(trips, MAX(slots, 1))};
    int64_t each = nested_leg(trips, slots);
    return (struct legs){.count = trips / each, .trips = each};
}

/* The part of a stretch that these legs cover. Its operands are a copy. */
static struct stretch narrow(const struct replay *replay, const struct stretch *whole,
                             const struct legs *legs) {
    struct stretch part = {whole->graph, legs->count * legs->trips, legs->slots, {NULL}};
    int64_t row =
        replay->forward->attributes.reverse ? whole->trips - legs->first - part.trips : legs->first;
    for (enum side side = FORWARD; side <= BACKWARD && whole->operands[side]; side++) {
        ir_value scan = scan_of(replay, side);
        ir_value *operands = part.operands[side] =
            (ir_value *)arena_copy(part.graph->arena, (void *)whole->operands[side],
                                   scan->operand_count * sizeof(ir_value));
        for (int i = 0; operands && i < scan->operand_count; i++)
            if (operands[i] && passing_of(scan, i) == PASS_SLICE)
                operands[i] = build_range(part.graph, operands[i], 0, row, part.trips);
    }
    return part;
}

/* A constant start, such as an optimizer's zeros, is made inside the loop and takes no room. */
static ir_value capture(struct loop_draft *draft, ir_value value) {
    return value->op == OP_CONSTANT ? graph_clone(draft->body, value, NULL)
                                    : draft_take(draft, PASS_CAPTURE, value);
}

/* Turns a stretch into one of `count` equal parts of it, inside a loop with this side's carries. */
static struct loop_draft *enter_loop(const struct replay *replay, struct stretch *stretch,
                                     enum side carried, int64_t count) {
    struct loop_draft *draft = draft_loop(stretch->graph);
    if (!draft) return NULL;
    stretch->graph = draft->body;
    stretch->trips /= count;
    for (enum side side = FORWARD; side <= carried; side++)
        for (int i = 0; i < scan_of(replay, side)->operand_count; i++) {
            ir_value *operand = &stretch->operands[side][i];
            enum passing passing = passing_of(scan_of(replay, side), i);
            if (!*operand || (passing == PASS_CARRY && side != carried)) continue;
            if (passing == PASS_SLICE) {
                struct type dealt = type_with_axis(&(*operand)->type, 0, count);
                dealt.dims[1] = stretch->trips;
                *operand = build_reshape(draft->outer, *operand, &dealt);
            }
            *operand = draft_take(draft, passing, *operand);
        }
    return draft;
}

/* Ends that loop, given what one part gives. Returns the same for all parts, and then any stacks
 * that were added before this call. */
static ir_value *leave_loop(const struct replay *replay, struct loop_draft *draft, enum side side,
                            int64_t count, ir_value *results) {
    int carries = carry_count(replay, side), next = carries + draft->stacked.count;
    for (int i = 0; results && i < tuple_size(scan_of(replay, side)); i++)
        if (results[i]) (i < carries ? draft_next : draft_stack)(draft, results[i]);
    struct attributes loop = {.length = count,
                              .reverse = scan_of(replay, side)->attributes.reverse};
    /* A generation of its own, or fusion would copy a checkpoint into all its loops at once. */
    if (side == FORWARD) loop.generation = draft->outer->nodes.count;
    ir_value *looped = results ? draft_finish(draft, OP_SCAN, &loop) : NULL;
    for (int i = 0; looped && i < tuple_size(scan_of(replay, side)); i++) {
        if (!results[i]) continue;
        struct type joined = results[i]->type;
        if (i >= carries) joined.dims[0] *= count;
        results[i] = build_reshape(draft->outer, looped[i < carries ? i : next++], &joined);
    }
    return looped ? looped + carries : NULL;
}

/* Applies a body to a stretch of one trip. What it would stack comes back without the first axis.
 */
static ir_value *run_trip(const struct replay *replay, const struct stretch *stretch,
                          enum side side, const ir_value *forward_results) {
    struct graph *graph = stretch->graph;
    ir_value scan = scan_of(replay, side);
    ir_value *arguments = ARENA_ARRAY(graph->arena, ir_value, scan->operand_count);
    for (int i = 0; arguments && i < scan->operand_count; i++) {
        ir_value operand = stretch->operands[side][i];
        /* The marker keeps lowering from seeing through what was a load, and rounding otherwise. */
        arguments[i] = operand ? build_reshape(graph, operand,
                                               &replay->bodies[side]->parameters.items[i]->type)
                               : build_unary(graph, OP_STOP_GRADIENT,
                                             forward_results[scan->operands[i]->attributes.index]);
    }
    return arguments ? graph_inline(graph, replay->bodies[side], arguments) : NULL;
}

static ir_value *as_stacks(const struct replay *replay, struct graph *graph, enum side side,
                           ir_value *results) {
    for (int i = carry_count(replay, side); results && i < tuple_size(scan_of(replay, side)); i++) {
        struct type stack = type_with_axis(&results[i]->type, 0, 1);
        bool dropped = side == FORWARD && replay->is_history[i];
        results[i] = dropped ? NULL : build_reshape(graph, results[i], &stack);
    }
    return results;
}

static ir_value *copy_values(struct arena *arena, const ir_value *values, int count) {
    return (ir_value *)arena_copy(arena, (const void *)values, count * sizeof(ir_value));
}

/* Runs a stretch forwards as a loop of `count` legs. With `starts`, it stacks the carries there. */
static ir_value *advance(const struct replay *replay, struct stretch stretch, int64_t count,
                         ir_value **starts) {
    struct loop_draft *draft = enter_loop(replay, &stretch, FORWARD, count);
    if (!draft) return NULL;
    for (int i = 0; starts && i < carry_count(replay, FORWARD); i++)
        draft_stack(draft, stretch.operands[FORWARD][i]);
    ir_value *results = stretch.trips > 1 ? advance(replay, stretch, stretch.trips, NULL)
                                          : as_stacks(replay, stretch.graph, FORWARD,
                                                      run_trip(replay, &stretch, FORWARD, NULL));
    ir_value *stacks = leave_loop(replay, draft, FORWARD, count, results);
    if (starts) *starts = stacks;
    return stacks ? results : NULL;
}

/* The results of a scan, from those of its parts in the order that it ran them. */
typedef LIST(ir_value *) result_lists;

static ir_value *join_parts(const struct replay *replay, struct graph *graph, enum side side,
                            const result_lists *parts) {
    ir_value *pieces = ARENA_ARRAY(graph->arena, ir_value, parts->count);
    if (!pieces || arena_failed(graph->arena)) return NULL;
    ir_value scan = scan_of(replay, side), *results = parts->items[parts->count - 1];
    for (int i = carry_count(replay, side); i < tuple_size(scan); i++) {
        for (int k = 0; k < parts->count; k++)
            pieces[scan->attributes.reverse ? parts->count - 1 - k : k] = parts->items[k][i];
        if (results[i]) results[i] = build_concat(graph, pieces, parts->count, 0);
    }
    return results;
}

/* Whatever of it no later part needs is dead code: the last leg's trips, and the other stacks. */
static ir_value *sweep_forwards(struct replay *replay, struct sweep *sweep) {
    struct arena *arena = sweep->stretch.graph->arena;
    int carries = carry_count(replay, FORWARD);
    const ir_value *reached = sweep->stretch.operands[FORWARD];
    result_lists parts = {0};
    for (int64_t first = 0, slots = sweep->stretch.slots; first < sweep->stretch.trips;) {
        struct legs legs = choose_legs(replay, sweep->stretch.trips - first, slots);
        legs.first = first;
        legs.slots = legs.count > 1 ? slots - legs.count : slots;
        legs.starts = copy_values(arena, reached, carries);
        struct stretch part = narrow(replay, &sweep->stretch, &legs);
        if (arena_failed(arena)) return NULL;
        memcpy((void *)part.operands[FORWARD], (const void *)reached, carries * sizeof(ir_value));
        ir_value *results = legs.count > 1 ? advance(replay, part, legs.count, &legs.starts)
                                           : advance(replay, part, part.trips, NULL);
        if (!results || !LIST_PUSH(arena, &parts, results) || !LIST_PUSH(arena, &sweep->legs, legs))
            return NULL;
        reached = results;
        first += part.trips;
        slots = legs.slots - 1;
        replay->slots_used = MAX(replay->slots_used, replay->slots - legs.slots);
    }
    return join_parts(replay, sweep->stretch.graph, FORWARD, &parts);
}

static ir_value *sweep_backwards(struct replay *replay, const struct sweep *sweep);

static ir_value *reverse_stretch(struct replay *replay, struct stretch stretch) {
    if (stretch.trips > 1) {
        struct sweep sweep = {stretch, {0}};
        return sweep_forwards(replay, &sweep) ? sweep_backwards(replay, &sweep) : NULL;
    }
    const ir_value *history = run_trip(replay, &stretch, FORWARD, NULL);
    if (!history) return NULL;
    return as_stacks(replay, stretch.graph, BACKWARD,
                     run_trip(replay, &stretch, BACKWARD, history));
}

/* Even one trip gets a loop, which keeps its work together and apart from its neighbours'. */
static ir_value *reverse_legs(struct replay *replay, struct stretch stretch,
                              const struct legs *legs) {
    bool loops = legs->count > 1 || legs->trips == 1;
    struct loop_draft *draft = loops ? enter_loop(replay, &stretch, BACKWARD, legs->count) : NULL;
    if (loops && !draft) return NULL;
    for (int i = 0; i < carry_count(replay, FORWARD); i++)
        stretch.operands[FORWARD][i] = !loops ? legs->starts[i]
                                       : legs->count > 1
                                           ? draft_take(draft, PASS_SLICE, legs->starts[i])
                                           : capture(draft, legs->starts[i]);
    ir_value *results = reverse_stretch(replay, stretch);
    return !loops || leave_loop(replay, draft, BACKWARD, legs->count, results) ? results : NULL;
}

static ir_value *sweep_backwards(struct replay *replay, const struct sweep *sweep) {
    struct arena *arena = sweep->stretch.graph->arena;
    const ir_value *reached = sweep->stretch.operands[BACKWARD];
    result_lists parts = {0};
    for (int i = sweep->legs.count - 1; i >= 0; i--) {
        struct stretch part = narrow(replay, &sweep->stretch, &sweep->legs.items[i]);
        if (arena_failed(arena)) return NULL;
        memcpy((void *)part.operands[BACKWARD], (const void *)reached,
               carry_count(replay, BACKWARD) * sizeof(ir_value));
        ir_value *results = reverse_legs(replay, part, &sweep->legs.items[i]);
        if (!results || !LIST_PUSH(arena, &parts, results)) return NULL;
        reached = results;
    }
    return join_parts(replay, sweep->stretch.graph, BACKWARD, &parts);
}

ir_value *replay_forward(struct replay *replay, struct graph *graph, ir_value *operands) {
    if (!(replay->sweep = ARENA_NEW(graph->arena, struct sweep))) return NULL;
    replay->sweep->stretch =
        (struct stretch){graph, replay->forward->attributes.length, replay->slots, {operands}};
    graph->origin = replay->forward->origin;
    return sweep_forwards(replay, replay->sweep);
}

ir_value *replay_backward(struct replay *replay, struct graph *graph, ir_value *operands) {
    replay->sweep->stretch.operands[BACKWARD] = operands;
    graph->origin = replay->backward->origin;
    return sweep_backwards(replay, replay->sweep);
}
