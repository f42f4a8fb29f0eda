/* A plan's buffers, what its steps touch, and its text. */
#include "ir/plan.h"

#include "ir/spelling.h"

#include <inttypes.h>

struct buffer *plan_buffer(struct plan *plan, const struct type *type,
                           const struct origin *origin) {
    struct buffer *buffer = ARENA_NEW(plan->arena, struct buffer);
    if (!buffer) return NULL;
    *buffer = (struct buffer){
        .id = plan->buffers.count, .type = *type, .bytes = type_bytes(type), .origin = origin};
    return LIST_PUSH(plan->arena, &plan->buffers, buffer) ? buffer : NULL;
}

struct buffer *plan_bytes(struct plan *plan, int64_t bytes, const struct origin *origin) {
    return plan_buffer(plan, &(struct type){DTYPE_U8, 1, {bytes}}, origin);
}

struct buffer *buffer_root(struct buffer *buffer) {
    while (buffer->space == SPACE_SLICE) buffer = buffer->parent;
    return buffer;
}

bool buffer_is_state(const struct plan *plan, const struct buffer *buffer) {
    return buffer->space == SPACE_PORT &&
           plan->module->ports.items[buffer->port].role == ROLE_STATE;
}

static bool add_use(struct arena *arena, use_list *uses, struct buffer *buffer, bool reads,
                    bool writes) {
    return !buffer || LIST_PUSH(arena, uses, (struct use){buffer, reads, writes});
}

void step_uses(struct arena *arena, const struct step *step, use_list *uses) {
    const struct kernel *kernel = step->kernel;
    for (int i = 0; kernel && i < kernel->body.count; i++) {
        const struct instruction *instruction = &kernel->body.items[i];
        add_use(arena, uses, instruction->buffer, instruction_reads(instruction),
                instruction_writes(instruction));
    }
    if (kernel) add_use(arena, uses, kernel->scratch, false, true);
    add_use(arena, uses, step->condition, true, false);
    add_use(arena, uses, step->workspace, false, true);

    int first = uses->count;
    for (int i = 0; i < step->body.count; i++) step_uses(arena, step->body.items[i], uses);
    for (int i = first; i < uses->count; i++) {
        struct buffer *buffer = uses->items[i].buffer;
        if (buffer->space == SPACE_SLICE && buffer->loop == step)
            uses->items[i].buffer = buffer->parent;
    }
}

/* The steps that have touched a buffer since it was last overwritten. */
struct history {
    const struct buffer *buffer;
    int_list writers, readers;
};

struct ordering {
    struct arena *arena;
    struct table histories;
    int_list *before;
    int *last_follower; /* for each step, one more than the last step made to follow it */
};

static bool is_history_of(const void *history, const void *buffer) {
    return ((const struct history *)history)->buffer == buffer;
}

static struct history *history_of(struct ordering *ordering, const struct buffer *buffer) {
    uint64_t hash = hash_word(0, buffer->id);
    struct history *history = table_find(&ordering->histories, hash, is_history_of, buffer);
    if (history) return history;
    history = arena_copy(ordering->arena, &(struct history){.buffer = buffer}, sizeof *history);
    return history && table_add(ordering->arena, &ordering->histories, hash, history) ? history
                                                                                      : NULL;
}

static void follow(struct ordering *ordering, int step, const int *earlier, int count) {
    for (int i = 0; i < count; i++) {
        if (earlier[i] == step || ordering->last_follower[earlier[i]] == step + 1) continue;
        ordering->last_follower[earlier[i]] = step + 1;
        if (!LIST_PUSH(ordering->arena, &ordering->before[step], earlier[i])) return;
    }
}

static bool order_use(struct ordering *ordering, int step, struct use use) {
    struct history *history = history_of(ordering, use.buffer);
    if (!history) return false;
    int_list *writers = &history->writers, *readers = &history->readers;
    bool beside_other_writers = use.buffer->pieced && !use.reads && !readers->count;
    if (!beside_other_writers) follow(ordering, step, writers->items, writers->count);
    if (!use.writes) return LIST_PUSH(ordering->arena, readers, step);
    follow(ordering, step, readers->items, readers->count);
    if (!use.buffer->pieced) writers->count = readers->count = 0;
    return LIST_PUSH(ordering->arena, writers, step);
}

int_list *step_dependencies(const struct plan *plan, const step_list *steps) {
    struct arena *arena = plan->arena;
    struct ordering ordering = {.arena = arena,
                                .before = ARENA_ARRAY(arena, int_list, steps->count),
                                .last_follower = ARENA_ARRAY(arena, int, steps->count)};
    use_list uses = {0};
    int guard = -1;
    for (int step = 0; step < steps->count && !arena_failed(arena); step++) {
        if (steps->items[step]->kind == STEP_GUARD) guard = step;
        uses.count = 0;
        step_uses(arena, steps->items[step], &uses);
        for (int i = 0; i < uses.count && order_use(&ordering, step, uses.items[i]); i++)
            if (guard >= 0 && uses.items[i].writes && buffer_is_state(plan, uses.items[i].buffer))
                follow(&ordering, step, &guard, 1);
    }
    return arena_failed(arena) ? NULL : ordering.before;
}

void collect_kernels(struct arena *arena, const step_list *steps, kernel_list *kernels) {
    for (int i = 0; i < steps->count; i++) {
        const struct step *step = steps->items[i];
        if (step->kernel && !LIST_PUSH(arena, kernels, step->kernel)) return;
        collect_kernels(arena, &step->body, kernels);
    }
}

static void print_buffer(struct text *text, const struct plan *plan, const struct buffer *buffer) {
    if (buffer->space == SPACE_SLICE) {
        print_buffer(text, plan, buffer->parent);
        text_put(text, "[row]");
        return;
    }
    if (buffer->space == SPACE_PORT)
        spell_name(text, plan->module->ports.items[buffer->port].name);
    else
        text_format(text, "%s%d", buffer->space == SPACE_CONSTANT ? "literal" : "b", buffer->id);
    text_format(text, ":%s", type_name(&buffer->type).text);
    if (plan->scratch_bytes && (buffer->space == SPACE_SCRATCH || buffer->space == SPACE_WORKER))
        text_format(text, "@%" PRId64, buffer->offset);
}

static void print_kernel_step(struct text *text, const struct plan *plan, const struct step *step) {
    buffer_list arguments = kernel_arguments(plan->arena, step->kernel);
    text_put(text, "kernel(");
    for (int i = 0; i < arguments.count; i++) {
        text_format(text, "%sa%d=", i ? ", " : "", i);
        print_buffer(text, plan, arguments.items[i]);
    }
    text_put(text, ")");
    if (step->kernel->origin)
        text_format(text, "  # %s:%d", legible(text->arena, step->kernel->origin->file),
                    step->kernel->origin->line);
    text_put(text, "\n");
    kernel_print(text, step->kernel);
}

static void print_steps(struct text *text, const struct plan *plan, const step_list *steps) {
    for (int i = 0; i < steps->count; i++) {
        const struct step *step = steps->items[i];
        switch (step->kind) {
        case STEP_KERNEL: print_kernel_step(text, plan, step); continue;
        case STEP_GUARD: text_put(text, "guard\n"); continue;
        case STEP_LOOP:
            text_format(text, "loop %" PRId64 "%s", step->trips, step->reverse ? " reversed" : "");
            if (step->workers > 1) text_format(text, " on %d threads", step->workers);
            break;
        case STEP_BRANCH:
            text_put(text, step->when ? "if " : "unless ");
            print_buffer(text, plan, step->condition);
            break;
        }
        text_put(text, " {\n");
        print_steps(text, plan, &step->body);
        text_put(text, "}\n");
    }
}

void plan_print(struct text *text, const struct plan *plan) {
    print_steps(text, plan, &plan->steps);
}
