/* Walks back from the goal through the kernels that wrote it. An operand that has died is kept
 * alive if it is small or cannot be made again, and is otherwise made again too. */
#include "passes/recompute/recipe.h"

#include "ir/kernel_edit.h"
#include "passes/cycles.h"

enum { MOST_KERNELS = 32, SMALL_FRACTION = 8 };

static void note_moment(struct arena *arena, int_list *list, int moment) {
    if (!list->count || list->items[list->count - 1] != moment)
        (void)LIST_PUSH(arena, list, moment);
}

static void note_use(struct arena *arena, const struct lifetimes *lifetimes, struct record *record,
                     const struct span *span, int now) {
    const struct moment *moments = lifetimes->moments.items;
    if (!span->home) return;
    while (moments[now].parent != moments[span->first].parent) now = moments[now].parent;
    note_moment(arena, &record->uses, now);
}

struct record *find_records(struct arena *arena, const struct plan *plan,
                            const struct lifetimes *lifetimes) {
    struct record *records = ARENA_ARRAY(arena, struct record, plan->buffers.count);
    for (int now = 0; records && now < lifetimes->moments.count; now++) {
        const struct step *step = lifetimes->moments.items[now].step;
        int id = step->condition ? buffer_root(step->condition)->id : 0;
        if (step->condition) note_use(arena, lifetimes, &records[id], &lifetimes->spans[id], now);
        for (int i = 0; step->kernel && i < step->kernel->body.count; i++) {
            const struct instruction *instruction = &step->kernel->body.items[i];
            if (!instruction->buffer) continue;
            id = buffer_root(instruction->buffer)->id;
            note_use(arena, lifetimes, &records[id], &lifetimes->spans[id], now);
            if (instruction_writes(instruction)) note_moment(arena, &records[id].writes, now);
        }
    }
    return arena_failed(arena) ? NULL : records;
}

static bool is_live_then(const struct recipe *recipe, const struct buffer *buffer) {
    const struct span *span = &recipe->lifetimes->spans[buffer->id];
    const struct record *record = &recipe->records[buffer->id];
    if (record->copy && record->freed_at < recipe->moment && recipe->moment < record->remade_at)
        return false;
    return !span->home || span->last >= recipe->moment;
}

static bool is_small(const struct recipe *recipe, const struct buffer *buffer) {
    return buffer->bytes * SMALL_FRACTION <= recipe->goal->bytes;
}

static bool has_reduction(const struct kernel *kernel) {
    for (int i = 0; i < kernel->body.count; i++)
        if (kernel->body.items[i].code == CODE_REDUCE) return true;
    return kernel->form == FORM_SEQUENTIAL;
}

/* The part of a kernel that makes `buffer`, loading what the kernel also stored where that is still
 * to be had. If that part reduces, the whole kernel: its shape decides the order of a sum. */
static const struct kernel *part_for(const struct recipe *recipe, const struct kernel *kernel,
                                     const struct buffer *buffer) {
    struct kernel *part = kernel_copy(recipe->arena, kernel);
    axis_set dims = 0;
    for (int i = 0; part && i < part->body.count; i++) {
        struct instruction *store = &part->body.items[i];
        if (store->code != CODE_STORE) continue;
        if (store->buffer == buffer) {
            dims |= access_dims(part, &store->access);
            continue;
        }
        struct instruction *value = &part->body.items[store->operands[0]];
        if ((value->code == CODE_COMPUTE || value->code == CODE_REDUCE) && store->buffer->single &&
            (is_live_then(recipe, store->buffer) || is_small(recipe, store->buffer))) {
            *value = new_instruction(CODE_LOAD, value->dtype, value->origin);
            value->buffer = store->buffer;
            value->access = store->access;
        }
        store->buffer = NULL;
    }
    if (!part) return NULL;
    kernel_prune(recipe->arena, part);
    if (has_reduction(part)) return kernel;
    part->form = FORM_LOOPS;
    part->reduced = 0;
    for (int dim = 0; dim < part->rank; dim++)
        if (!axis_in(dims, dim)) part->extents[dim] = 1;
    kernel_join_dims(part);
    return part;
}

/* Whether a buffer still holds, at the recipe's moment, what a kernel at `then` saw or left in it.
 */
static bool is_unchanged(const struct recipe *recipe, const struct buffer *root, int then) {
    const int_list *writes = &recipe->records[root->id].writes;
    if (writes->count > MOST_KERNELS) return false;
    for (int i = 0; i < writes->count; i++)
        if (writes->items[i] >= then + root->single && writes->items[i] < recipe->moment)
            return false;
    return true;
}

static bool is_provided(const struct recipe *recipe, const struct buffer *buffer) {
    for (int i = 0; i < recipe->stages.count; i++)
        if (recipe->stages.items[i].buffer == buffer) return true;
    for (int i = 0; i < recipe->prolonged.count; i++)
        if (recipe->prolonged.items[i] == buffer) return true;
    return false;
}

static bool remake(struct recipe *recipe, struct buffer *buffer);

static bool provide(struct recipe *recipe, struct buffer *operand, int then) {
    struct buffer *root = buffer_root(operand);
    if (!is_unchanged(recipe, root, then)) return false;
    if (is_live_then(recipe, root) || is_provided(recipe, root)) return true;
    int stages = recipe->stages.count, prolonged = recipe->prolonged.count;
    if (!is_small(recipe, root) && remake(recipe, root)) return true;
    recipe->stages.count = stages;
    recipe->prolonged.count = prolonged;
    return !recipe->records[root->id].copy && LIST_PUSH(recipe->arena, &recipe->prolonged, root);
}

/* Every kernel that writes the buffer must be a step of its home, and come before the moment. */
static bool remake(struct recipe *recipe, struct buffer *buffer) {
    const struct moment *moments = recipe->lifetimes->moments.items;
    const int_list *writes = &recipe->records[buffer->id].writes;
    if (!writes->count || buffer->overwritten || (recipe->fuel -= writes->count) < 0) return false;
    const struct kernel **parts = ARENA_ARRAY(recipe->arena, const struct kernel *, writes->count);
    for (int w = 0; parts && w < writes->count; w++) {
        int then = writes->items[w];
        if (then >= recipe->moment || moments[then].parent != moments[recipe->moment].parent ||
            !(parts[w] = part_for(recipe, moments[then].step->kernel, buffer)))
            return false;
        for (int i = 0; i < parts[w]->body.count; i++) {
            const struct instruction *load = &parts[w]->body.items[i];
            if (instruction_reads(load) &&
                (load->buffer == buffer || !provide(recipe, load->buffer, then)))
                return false;
        }
    }
    for (int w = 0; parts && w < writes->count; w++)
        (void)LIST_PUSH(recipe->arena, &recipe->stages, (struct stage){parts[w], buffer});
    return !arena_failed(recipe->arena);
}

bool find_recipe(struct recipe *recipe) {
    recipe->fuel = MOST_KERNELS;
    if (!remake(recipe, recipe->goal)) return false;
    for (int i = 0; i < recipe->stages.count; i++)
        recipe->cycles +=
            kernel_cycles(recipe->target, recipe->stages.items[i].kernel, recipe->arena->error);
    recipe->cycles *= (double)recipe->lifetimes->moments.items[recipe->moment].runs;
    return true;
}

static struct buffer *buffer_like(struct plan *plan, const struct buffer *buffer) {
    struct buffer *copy = plan_buffer(plan, &buffer->type, buffer->origin);
    if (!copy) return NULL;
    copy->value = buffer->value;
    copy->single = buffer->single;
    copy->pieced = buffer->pieced;
    return copy;
}

/* What stands for a buffer that stage number `now` reads, or that it is run for. */
static struct buffer *stand_in(const struct recipe *recipe, struct buffer *const *made, int now,
                               struct buffer *buffer) {
    for (int i = 0; i < now; i++)
        if (recipe->stages.items[i].buffer == buffer) return made[i];
    return NULL;
}

/* A row stays as it is: it is redirected with the rest of its loop. */
static struct buffer *take_operand(const struct recipe *recipe, struct buffer *buffer) {
    struct record *record = &recipe->records[buffer_root(buffer)->id];
    record->needed = true;
    bool remade = record->copy && recipe->moment >= record->remade_at;
    return remade && buffer->space != SPACE_SLICE ? record->copy : buffer;
}

/* A whole kernel's other results go to buffers that nothing reads. */
static void rename_buffers(const struct recipe *recipe, struct plan *plan,
                           struct buffer *const *made, int now, struct kernel *kernel) {
    const struct kernel *original = recipe->stages.items[now].kernel;
    for (int i = 0; i < kernel->body.count; i++) {
        struct instruction *instruction = &kernel->body.items[i];
        if (!instruction->buffer) continue;
        bool writes = instruction_writes(instruction);
        struct buffer *other = NULL;
        if (!writes || instruction->buffer == recipe->stages.items[now].buffer)
            other = stand_in(recipe, made, now + 1, instruction->buffer);
        for (int k = 0; writes && !other && k < i; k++)
            if (original->body.items[k].buffer == instruction->buffer)
                other = kernel->body.items[k].buffer;
        if (!other)
            other = writes ? buffer_like(plan, instruction->buffer)
                           : take_operand(recipe, instruction->buffer);
        instruction->buffer = other;
    }
}

struct buffer *follow_recipe(const struct recipe *recipe, struct plan *plan, step_list *steps) {
    struct buffer **made = ARENA_ARRAY(recipe->arena, struct buffer *, recipe->stages.count);
    for (int i = 0; made && i < recipe->stages.count; i++) {
        const struct stage *stage = &recipe->stages.items[i];
        struct kernel *kernel = kernel_copy(plan->arena, stage->kernel);
        struct step *step = ARENA_NEW(plan->arena, struct step);
        made[i] = stand_in(recipe, made, i, stage->buffer);
        if (!made[i]) made[i] = buffer_like(plan, stage->buffer);
        if (!kernel || !step || !LIST_PUSH(plan->arena, steps, step)) return NULL;
        *step = (struct step){.kind = STEP_KERNEL, .kernel = kernel, .origin = kernel->origin};
        rename_buffers(recipe, plan, made, i, kernel);
    }
    return made && !arena_failed(plan->arena) ? made[recipe->stages.count - 1] : NULL;
}
