/* The stages of fusion, in order, and the last of them: not storing one value twice. */
#include "passes/fuse.h"

#include "ir/kernel_edit.h"
#include "passes/fuse_block.h"

static bool note_user(struct arena *arena, int_list *users, int step) {
    return (users->count && users->items[users->count - 1] == step) ||
           LIST_PUSH(arena, users, step);
}

bool survey_block(struct fusion *fusion) {
    struct arena *arena = fusion->plan->arena;
    step_list *steps = fusion->steps;
    use_list uses = {0};
    int kept = 0;
    fusion->surveys++;
    fusion->seen.count = 0;
    for (int i = 0; i < steps->count; i++)
        if (steps->items[i]) steps->items[kept++] = steps->items[i];
    steps->count = kept;

    for (int step = 0; step < steps->count; step++) {
        uses.count = 0;
        step_uses(arena, steps->items[step], &uses);
        for (int i = 0; i < uses.count; i++) {
            struct use use = uses.items[i];
            struct users *users = &fusion->users[use.buffer->id];
            if (users->survey != fusion->surveys) {
                users->survey = fusion->surveys;
                users->readers.count = users->writers.count = 0;
                if (!LIST_PUSH(arena, &fusion->seen, use.buffer)) return false;
            }
            if (use.reads) note_user(arena, &users->readers, step);
            if (use.writes) note_user(arena, &users->writers, step);
        }
    }
    return !arena_failed(arena);
}

/* A sum of products is worth tiling when each operand is reused along a dimension of the other.
 * Anything else streams its operands once, and gains more from fusing them. */
static bool is_product(const struct kernel *kernel) {
    const struct instruction *body = kernel->body.items;
    if (kernel->body.count != 4 || body[2].code != CODE_REDUCE || body[2].op != OP_CONTRACT ||
        !dtype_is_float(body[2].dtype) || body[0].code != CODE_LOAD || body[1].code != CODE_LOAD)
        return false;
    axis_set left = access_dims(kernel, &body[0].access),
             right = access_dims(kernel, &body[1].access);
    axis_set parallel = kernel_parallel_dims(kernel);
    return (left & ~right & parallel) && (right & ~left & parallel);
}

/* Points the loads of `store`'s buffer in one kernel at `twin`, or only tests that it can. */
static bool redirect_loads(struct kernel *reader, const struct kernel *writer,
                           const struct instruction *store, const struct instruction *twin,
                           bool commit) {
    for (int i = 0; i < reader->body.count; i++) {
        struct instruction *load = &reader->body.items[i];
        if (load->buffer != store->buffer) continue;
        struct index_map map;
        struct split split;
        if (load->limit) return false;
        while (!map_load_to_store(reader, &load->access, writer, &store->access, &map, &split))
            if (!split.inner || !kernel_split_dim(reader, split.dim, split.inner)) return false;
        if (!commit) continue;
        load->access = access_through(writer, &twin->access, &map);
        load->buffer = twin->buffer;
    }
    return true;
}

static bool redirect_readers(const struct fusion *fusion, const struct kernel *writer,
                             const struct instruction *store, const struct instruction *twin,
                             bool commit) {
    const int_list *readers = &fusion->users[store->buffer->id].readers;
    for (int i = 0; i < readers->count; i++) {
        struct kernel *reader = fusion->steps->items[readers->items[i]]->kernel;
        if (!reader || reader == writer) return false;
        bool redirected = redirect_loads(reader, writer, store, twin, commit);
        kernel_join_dims(reader);
        if (!redirected) return false;
    }
    return true;
}

/* Where a kernel stores a value both for its readers and in a place where it then stays, the
 * readers can use that place. */
static void drop_twin_stores(struct fusion *fusion, int step) {
    struct kernel *kernel = fusion->steps->items[step]->kernel;
    struct instruction *body = kernel->body.items;
    for (int i = 0; i < kernel->body.count; i++) {
        if (body[i].code != CODE_STORE || !body[i].buffer->single) continue;
        for (const struct instruction *twin = body; twin < body + kernel->body.count; twin++) {
            if (twin->code != CODE_STORE || twin->operands[0] != body[i].operands[0] ||
                !twin->buffer || twin->buffer->single ||
                access_dims(kernel, &twin->access) != access_dims(kernel, &body[i].access))
                continue;
            const int_list *writers = &fusion->users[twin->buffer->id].writers;
            if (writers->items[writers->count - 1] != step ||
                !redirect_readers(fusion, kernel, &body[i], twin, false))
                continue;
            redirect_readers(fusion, kernel, &body[i], twin, true);
            body[i].buffer = NULL;
            break;
        }
    }
    kernel_prune(fusion->plan->arena, kernel);
}

static void fuse_block(struct fusion *fusion, step_list *steps) {
    for (int i = 0; i < steps->count; i++)
        if (steps->items[i]->body.count) fuse_block(fusion, &steps->items[i]->body);
    fusion->steps = steps;

    if (!survey_block(fusion)) return;
    inline_kernels(fusion, INLINE_VIEWS);
    if (!survey_block(fusion)) return;
    for (int i = 0; i < steps->count; i++) {
        struct kernel *kernel = steps->items[i]->kernel;
        if (kernel && is_product(kernel)) kernel->form = FORM_PRODUCT;
    }
    inline_kernels(fusion, INLINE_ARITHMETIC);
    if (!survey_block(fusion)) return;
    group_kernels(fusion);
    if (!survey_block(fusion)) return;
    for (int i = 0; i < steps->count && !arena_failed(fusion->plan->arena); i++)
        if (steps->items[i]->kernel) drop_twin_stores(fusion, i);
}

void fuse(struct compilation *compilation) {
    struct plan *plan = compilation->plan;
    struct fusion fusion = {.plan = plan, .target = &compilation->settings.target};
    fusion.users = ARENA_ARRAY(plan->arena, struct users, plan->buffers.count);
    if (fusion.users) fuse_block(&fusion, &plan->steps);
}
