/* Finds the pairs of loops, innermost first, and decides how many checkpoints each may keep. */
#include "passes/checkpoint.h"

#include "passes/recompute/replay.h"

enum { LEAST_SLOTS = 2 };

/* What is known of the loop at one moment. */
struct loop {
    int depth, height; /* the loops and branches around it, and inside it */
    int historian;     /* the moment of the loop that stacks its largest history */
    int64_t largest;
};

static struct loop *survey_loops(struct arena *arena, const struct plan *plan,
                                 const struct lifetimes *lifetimes, const struct record *records) {
    const struct moment *moments = lifetimes->moments.items;
    struct loop *loops = ARENA_ARRAY(arena, struct loop, lifetimes->moments.count);
    for (int now = 0; loops && now < lifetimes->moments.count; now++)
        if (moments[now].parent != TOP_LEVEL)
            loops[now].depth = loops[moments[now].parent].depth + 1;
    for (int now = lifetimes->moments.count - 1; loops && now >= 0; now--)
        if (moments[now].parent != TOP_LEVEL)
            loops[moments[now].parent].height =
                MAX(loops[moments[now].parent].height, loops[now].height + 1);
    for (int id = 0; loops && id < plan->buffers.count; id++) {
        const struct buffer *row = plan->buffers.items[id];
        if (row->space != SPACE_SLICE || records[row->parent->id].uses.count != 2) continue;
        const int *uses = records[row->parent->id].uses.items;
        const struct step *forward = moments[uses[0]].step, *backward = moments[uses[1]].step;
        if (row->loop != backward || forward->kind != STEP_LOOP ||
            forward->trips != backward->trips || forward->reverse == backward->reverse ||
            row->parent->bytes <= loops[uses[1]].largest)
            continue;
        loops[uses[1]].historian = uses[0];
        loops[uses[1]].largest = row->parent->bytes;
    }
    return loops;
}

static int64_t fewer(int64_t count) {
    return count - MAX(count / 4, 1);
}

/* Replaces the pair's loops if the limit asks for that, and notes the next limit worth trying. */
static bool replace_pair(struct compilation *compilation, const struct pair *pair,
                         step_list *inserted) {
    int64_t limit = compilation->strategy.history_bytes,
            *leeway = &compilation->leeway.history_bytes;
    if (LEAST_SLOTS * pair->carry_bytes >= pair->history_bytes) return false;
    if (limit == 0 || pair->history_bytes <= limit) {
        *leeway = MAX(*leeway, fewer(pair->history_bytes));
        return false;
    }
    int64_t slots = MAX(limit / MAX(pair->carry_bytes, 1), LEAST_SLOTS);
    int64_t used = replay_pair(pair, slots, &inserted[pair->forward], &inserted[pair->backward]);
    if (slots > LEAST_SLOTS) *leeway = MAX(*leeway, fewer(MIN(slots, used)) * pair->carry_bytes);
    return true;
}

static bool has_room_to_nest(const struct pair *pair, const struct loop *loops) {
    const struct loop *forward = &loops[pair->forward], *backward = &loops[pair->backward];
    int added = replay_depth(step_at(pair, pair->forward)->trips);
    return forward->depth + MAX(forward->height, backward->height) + added <= MAX_NESTING;
}

/* Handles the pairs at one depth, and returns the next depth outwards that has any, or -1. */
static int checkpoint_at(struct compilation *compilation, struct arena *work, int depth) {
    struct plan *plan = compilation->plan;
    const struct lifetimes *lifetimes = find_lifetimes(plan);
    const struct record *records = lifetimes ? find_records(work, plan, lifetimes) : NULL;
    struct loop *loops = records ? survey_loops(work, plan, lifetimes, records) : NULL;
    if (!loops) return -1;
    int count = lifetimes->moments.count, trips_written = 0, next = -1;
    step_list *inserted = ARENA_ARRAY(work, step_list, count);
    bool *dropped = ARENA_ARRAY(work, bool, count);
    struct stand_in *stand_ins = ARENA_ARRAY(work, struct stand_in, plan->buffers.count);
    for (int now = 0; now < count && !arena_failed(work); now++) {
        if (!loops[now].largest || loops[now].depth > depth) continue;
        struct pair pair = {
            plan,           &compilation->settings.target, lifetimes,      stand_ins,
            &trips_written, loops[now].historian,          .backward = now};
        if (loops[now].depth < depth)
            next = MAX(next, loops[now].depth);
        else if (!dropped[pair.forward] && has_room_to_nest(&pair, loops) &&
                 take_apart(&pair, records))
            dropped[pair.forward] = dropped[now] = replace_pair(compilation, &pair, inserted);
    }
    if (arena_failed(work)) return -1;
    splice_steps(plan, lifetimes, inserted, dropped);
    return next;
}

void checkpoint(struct compilation *compilation) {
    if (compilation->settings.budget < 0 && compilation->strategy.history_bytes == 0) return;
    for (int depth = MAX_NESTING + 1; depth >= 0;) {
        struct arena work = {.error = compilation->arena->error};
        depth = checkpoint_at(compilation, &work, depth);
        arena_release(&work);
    }
}
