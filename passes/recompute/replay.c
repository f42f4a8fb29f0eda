/* A sweep runs a stretch of trips forwards in legs, and keeps the carries at the start of each. The
 * legs are then reversed, last first, each by a sweep of its own, down to single trips. A long
 * stretch has equal legs inside a loop, so the code grows with the number of levels. A short one
 * has unequal legs, as in Griewank's binomial checkpointing, which repeats the fewest trips. */
#include "passes/recompute/replay.h"

#include "ir/shapes.h"
#include "passes/lower_node.h"

enum { LONGEST_BINOMIAL = 16, SHORTEST_LOOP = 4, FRUGAL_BITS = 2, MOST_UNROLLED_STEPS = 16000 };

struct replay {
    const struct pair *pair;
    struct arena *arena;
    int64_t most_unrolled; /* trips that may each have steps of their own */
    int64_t fewest_left;   /* slots, at any level so far */
};

/* Some trips, and where their steps go. */
struct stretch {
    step_list *steps;
    int64_t trips, slots;
    struct buffer **stacks; /* by link, or NULL where it is not walked here */
    int64_t row;            /* the lowest of theirs that the trips use */
};

/* `count` legs of equal length, from trip `first` on. */
struct legs {
    int64_t first, count, trips;
    int64_t slots;          /* left for reversing each */
    struct buffer **starts; /* the carries; stacked, if `count` is above 1 */
};

typedef LIST(struct legs) legs_list;

int replay_depth(int64_t trips) {
    return (64 - __builtin_clzll(trips)) / FRUGAL_BITS + 2;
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
    if (trips <= slots + 1 && trips >= SHORTEST_LOOP)
        return (struct legs){.count = trips, .trips = 1};
    if (trips <= replay->most_unrolled)
        return (struct legs){.count = 1, .trips = binomial_leg(trips, MAX(slots, 1))};
    int64_t each = nested_leg(trips, slots);
    return (struct legs){.count = trips / each, .trips = each};
}

static struct stretch narrow(const struct replay *replay, struct stretch stretch,
                             const struct legs *legs) {
    int64_t trips = legs->count * legs->trips;
    bool downwards = step_at(replay->pair, replay->pair->forward)->reverse;
    stretch.row += downwards ? stretch.trips - legs->first - trips : legs->first;
    stretch.trips = trips;
    stretch.slots = legs->slots;
    return stretch;
}

/* Room for `count` buffers like this one, or NULL. */
static struct buffer *new_stack(const struct replay *replay, const struct buffer *one,
                                int64_t count) {
    struct buffer *stack = buffer_like(replay->pair->plan, one);
    if (!stack || count == 1) return stack;
    if (one->type.rank == MAX_RANK)
        stack->type = (struct type){one->type.dtype, 1, {type_elements(&one->type)}};
    stack->type = type_with_axis(&stack->type, 0, count);
    stack->bytes *= count;
    return stack;
}

/* What each trip of `loop` sees of a stack of buffers like `one`: `count` more, from `row` on. */
static struct buffer *rows_of(const struct replay *replay, const struct step *loop,
                              struct buffer *stack, const struct buffer *one, int64_t row,
                              int64_t count) {
    struct buffer *rows = new_stack(replay, one, count);
    if (!rows) return NULL;
    rows->space = SPACE_SLICE;
    rows->parent = stack;
    rows->loop = loop;
    rows->offset = row * one->bytes;
    return rows;
}

static bool is_walked(enum link_kind link, enum trip_kind trip) {
    return link == LINK_INPUT || (link == LINK_OUTPUT && trip == TRIP_FIRST) ||
           (link == LINK_BACKWARD && trip == TRIP_REVERSE);
}

/* Adds a loop over `count` equal parts of a stretch, which becomes one of those parts. */
static const struct step *enter_loop(const struct replay *replay, struct stretch *stretch,
                                     enum trip_kind kind, int64_t count) {
    const struct pair *pair = replay->pair;
    const struct step *like = step_at(pair, kind == TRIP_REVERSE ? pair->backward : pair->forward);
    struct step *loop =
        add_step(&(struct block){pair->plan, .steps = stretch->steps}, STEP_LOOP, like->origin);
    struct buffer **stacks = ARENA_ARRAY(replay->arena, struct buffer *, pair->links.count);
    if (!loop || !stacks) return NULL;
    loop->trips = count;
    loop->reverse = like->reverse;
    loop->workers = 1;
    for (int i = 0; i < pair->links.count; i++)
        if (is_walked(pair->links.items[i].kind, kind))
            stacks[i] = rows_of(replay, loop, stretch->stacks[i], pair->links.items[i].row,
                                stretch->row, stretch->trips / count);
    *stretch = (struct stretch){&loop->body, stretch->trips / count, stretch->slots, stacks, 0};
    return arena_failed(replay->arena) ? NULL : loop;
}

/* Each of these gives a buffer for each carry, or NULL. */
static struct buffer **new_checkpoints(const struct replay *replay, int64_t count) {
    const buffer_list *carries = &replay->pair->carries;
    struct buffer **stacks = ARENA_ARRAY(replay->arena, struct buffer *, carries->count);
    for (int i = 0; stacks && i < carries->count; i++)
        stacks[i] = new_stack(replay, carries->items[i], count);
    return arena_failed(replay->arena) ? NULL : stacks;
}

static struct buffer **checkpoint_in(const struct replay *replay, const struct step *loop,
                                     struct buffer **stacks) {
    const buffer_list *carries = &replay->pair->carries;
    struct buffer **rows = ARENA_ARRAY(replay->arena, struct buffer *, carries->count);
    if (!loop || !stacks || !rows) return NULL;
    for (int i = 0; i < carries->count; i++)
        rows[i] = rows_of(replay, loop, stacks[i], carries->items[i], 0, 1);
    return arena_failed(replay->arena) ? NULL : rows;
}

static struct buffer **copy_carries(const struct replay *replay, step_list *steps,
                                    struct buffer **from, struct buffer **to) {
    for (int i = 0; to && i < replay->pair->carries.count; i++)
        lower_copy(&(struct block){replay->pair->plan, .steps = steps}, from[i], to[i],
                   to[i]->origin);
    return to;
}

static void advance(const struct replay *replay, struct stretch stretch, enum trip_kind kind,
                    struct buffer **carries) {
    if (enter_loop(replay, &stretch, kind, stretch.trips))
        write_trip(replay->pair, kind, carries, stretch.stacks, stretch.steps);
}

/* Runs legs in a loop, and returns their stacked starts. */
static struct buffer **advance_legs(const struct replay *replay, struct stretch stretch,
                                    enum trip_kind kind, int64_t count, struct buffer **carries) {
    struct buffer **starts = new_checkpoints(replay, count);
    const struct step *loop = enter_loop(replay, &stretch, kind, count);
    if (!copy_carries(replay, stretch.steps, carries, checkpoint_in(replay, loop, starts)))
        return NULL;
    advance(replay, stretch, kind, carries);
    return starts;
}

/* Advances `carries` in place. Only the first sweep has a use for where the last leg ends. */
static legs_list sweep_forwards(struct replay *replay, const struct stretch *stretch,
                                enum trip_kind kind, struct buffer **carries) {
    legs_list all = {0};
    for (int64_t first = 0, slots = stretch->slots; first < stretch->trips && carries;) {
        struct legs legs = choose_legs(replay, stretch->trips - first, slots);
        legs.first = first;
        legs.slots = slots - (legs.count - 1);
        struct stretch part = narrow(replay, *stretch, &legs);
        first += part.trips;
        slots = legs.slots - 1;
        replay->fewest_left = MIN(replay->fewest_left, legs.slots);

        legs.starts = carries;
        if (legs.count > 1) {
            legs.starts = advance_legs(replay, part, kind, legs.count, carries);
        } else if (kind == TRIP_FIRST || first < stretch->trips) {
            struct buffer **copy =
                copy_carries(replay, part.steps, carries, new_checkpoints(replay, 1));
            /* The first sweep must end in the loop's own buffers. */
            *(kind == TRIP_FIRST ? &legs.starts : &carries) = copy;
            if (copy) advance(replay, part, kind, carries);
        }
        if (arena_failed(replay->arena) || !LIST_PUSH(replay->arena, &all, legs)) break;
    }
    return all;
}

/* This is the last use of each start, so it may be spoiled. */
static void sweep_backwards(struct replay *replay, const struct stretch *stretch,
                            const legs_list *all) {
    for (int i = all->count - 1; i >= 0 && !arena_failed(replay->arena); i--) {
        const struct legs *legs = &all->items[i];
        struct stretch part = narrow(replay, *stretch, legs);
        struct buffer **start = legs->starts;
        if (legs->count > 1)
            start =
                checkpoint_in(replay, enter_loop(replay, &part, TRIP_REVERSE, legs->count), start);
        else if (legs->trips == 1 && !enter_loop(replay, &part, TRIP_REVERSE, 1))
            return;
        if (!start) return;
        if (part.trips == 1) {
            write_trip(replay->pair, TRIP_REVERSE, start, part.stacks, part.steps);
        } else {
            legs_list inner = sweep_forwards(replay, &part, TRIP_AGAIN, start);
            sweep_backwards(replay, &part, &inner);
        }
    }
}

int64_t replay_pair(const struct pair *pair, int64_t slots, step_list *forward,
                    step_list *backward) {
    const struct moment *moments = pair->lifetimes->moments.items;
    int steps =
        moments[pair->forward].end - pair->forward + moments[pair->backward].end - pair->backward;
    int64_t unrolled = MIN(MAX(MOST_UNROLLED_STEPS / steps, SHORTEST_LOOP), LONGEST_BINOMIAL);
    struct replay replay = {pair, pair->plan->arena, unrolled, slots};
    struct stretch all = {forward, step_at(pair, pair->forward)->trips, slots - 1,
                          ARENA_ARRAY(replay.arena, struct buffer *, pair->links.count), 0};
    struct buffer **carries = ARENA_ARRAY(replay.arena, struct buffer *, pair->carries.count);
    if (!all.stacks || !carries) return 0;
    for (int i = 0; i < pair->links.count; i++) all.stacks[i] = pair->links.items[i].row->parent;
    for (int i = 0; i < pair->carries.count; i++) carries[i] = pair->carries.items[i];
    legs_list legs = sweep_forwards(&replay, &all, TRIP_FIRST, carries);
    all.steps = backward;
    sweep_backwards(&replay, &all, &legs);
    return slots - replay.fewest_left;
}
