/* Copies a loop's body over other buffers, leaving out the work whose results would go unread. */
#include "ir/kernel_edit.h"
#include "passes/recompute/pair.h"

/* A loop inside the body, and its copy. */
struct scope {
    const struct scope *outer;
    const struct step *original, *copy;
};

struct copier {
    const struct pair *pair;
    int trip;
    int loop; /* the moment of the one being copied */
};

static struct stand_in *set_stand_in(const struct copier *copier, const struct buffer *original,
                                     struct buffer *buffer, bool disposable) {
    struct stand_in *entry = &copier->pair->stand_ins[original->id];
    *entry = (struct stand_in){copier->trip, buffer, disposable, false};
    return entry;
}

/* What lives within one trip gets a new buffer, when it is first needed. */
static struct stand_in *stand_in_for(const struct copier *copier, struct buffer *original) {
    struct stand_in *entry = &copier->pair->stand_ins[original->id];
    if (entry->trip == copier->trip) return entry;
    const struct span *span = &copier->pair->lifetimes->spans[original->id];
    bool local = span->home && span->first > copier->loop;
    return set_stand_in(copier, original, local ? NULL : original, local);
}

static struct buffer *copy_buffer(const struct copier *copier, const struct scope *scope,
                                  struct buffer *original) {
    if (!original) return NULL;
    struct plan *plan = copier->pair->plan;
    struct stand_in *entry = stand_in_for(copier, original);
    while (scope && scope->original != original->loop) scope = scope->outer;
    if (scope && entry->buffer == original) {
        struct buffer *row = entry->buffer = buffer_like(plan, original);
        if (!row) return NULL;
        row->space = SPACE_SLICE;
        row->offset = original->offset;
        row->loop = scope->copy;
        row->parent = copy_buffer(copier, scope, original->parent);
    }
    if (!entry->buffer) entry->buffer = buffer_like(plan, original);
    return entry->buffer;
}

/* With a `kernel`, the copy runs that in place of the step's own. */
static struct step *copy_step(const struct copier *copier, const struct scope *outer,
                              const struct step *step, const struct kernel *kernel) {
    struct arena *arena = copier->pair->plan->arena;
    struct step *copy = arena_copy(arena, step, sizeof *step);
    if (!copy || (kernel && !(copy->kernel = kernel_copy(arena, kernel)))) return NULL;
    copy->condition = copy_buffer(copier, outer, step->condition);
    for (int i = 0; kernel && i < kernel->body.count; i++)
        copy->kernel->body.items[i].buffer =
            copy_buffer(copier, outer, kernel->body.items[i].buffer);
    struct scope scope = {outer, step, copy};
    copy->body = (step_list){0};
    for (int i = 0; i < step->body.count; i++) {
        const struct step *inner = step->body.items[i];
        (void)LIST_PUSH(arena, &copy->body, copy_step(copier, &scope, inner, inner->kernel));
    }
    return copy;
}

static bool is_wasted(const struct copier *copier, struct buffer *written) {
    const struct stand_in *entry = stand_in_for(copier, written);
    return entry->disposable && !entry->read;
}

static struct kernel *needed_part(const struct copier *copier, struct arena *arena,
                                  struct kernel *whole) {
    struct kernel *part = kernel_copy(arena, whole);
    for (int i = 0; part && i < part->body.count; i++) {
        struct instruction *store = &part->body.items[i];
        if (store->code == CODE_STORE && is_wasted(copier, store->buffer)) store->buffer = NULL;
    }
    return part && trim_kernel(arena, copier->pair->target, part) ? part : whole;
}

/* Goes through the body backwards, so that it knows what is read later. */
static void copy_body(const struct copier *copier, step_list *steps) {
    const step_list *body = &step_at(copier->pair, copier->loop)->body;
    struct arena work = {.error = copier->pair->plan->arena->error};
    struct step **copies = ARENA_ARRAY(&work, struct step *, body->count);
    use_list uses = {0};
    for (int at = body->count - 1; copies && at >= 0; at--) {
        struct step step = *body->items[at];
        bool needed = false;
        uses.count = 0;
        step_uses(&work, body->items[at], &uses);
        for (int i = 0; i < uses.count; i++)
            needed |= uses.items[i].writes && !is_wasted(copier, uses.items[i].buffer);
        if (!needed) continue;
        if (step.kernel) {
            step.kernel = needed_part(copier, &work, step.kernel);
            uses.count = 0;
            step_uses(&work, &step, &uses);
        }
        for (int i = 0; i < uses.count; i++)
            stand_in_for(copier, uses.items[i].buffer)->read |= uses.items[i].reads;
        copies[at] = copy_step(copier, NULL, body->items[at], step.kernel);
    }
    for (int at = 0; copies && at < body->count; at++)
        if (copies[at]) (void)LIST_PUSH(copier->pair->plan->arena, steps, copies[at]);
    arena_release(&work);
}

/* Both loops' rows of one history become one buffer, which the stack's own entry remembers. */
static struct buffer *history_for(const struct copier *copier, const struct buffer *row) {
    struct stand_in *entry = &copier->pair->stand_ins[row->parent->id];
    if (entry->trip != copier->trip)
        set_stand_in(copier, row->parent, buffer_like(copier->pair->plan, row), false);
    return entry->buffer;
}

void write_trip(const struct pair *pair, enum trip_kind kind, struct buffer *const *carries,
                struct buffer *const *rows, step_list *steps) {
    struct copier copier = {pair, ++*pair->trips_written, pair->forward};
    for (int i = 0; i < pair->carries.count; i++)
        set_stand_in(&copier, pair->carries.items[i], carries[i], kind == TRIP_REVERSE);
    for (int i = 0; i < pair->links.count; i++) {
        const struct link *link = &pair->links.items[i];
        if (link->kind == LINK_HISTORY && kind == TRIP_REVERSE)
            set_stand_in(&copier, link->row, history_for(&copier, link->row), false);
        else
            set_stand_in(&copier, link->row, rows[i], !rows[i]);
    }
    copy_body(&copier, steps);
    if (kind != TRIP_REVERSE) return;
    /* To the backward loop, the carries are the forward loop's results. */
    for (int i = 0; i < pair->carries.count; i++)
        set_stand_in(&copier, pair->carries.items[i], pair->carries.items[i], false);
    copier.loop = pair->backward;
    copy_body(&copier, steps);
}
