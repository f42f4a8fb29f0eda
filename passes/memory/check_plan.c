/* Plays the plan through without numbers, tracking whose value each byte of the arena holds. A loop
 * is played twice, which shows whatever one trip can do to the next. The checker knows nothing of
 * lifetimes or dependencies, and trusts no offset. */
#include "passes/memory/check_plan.h"

#include "passes/tile/cuda.h"

#include <stdlib.h>

/* A buffer as lowering made it, after this many writes in the order written. */
struct version {
    const struct buffer *value;
    int writes;
    bool opens; /* found by the check: no step before this one writes it */
};

typedef LIST(struct version) version_list;

/* A step's own reads and writes, each in an order that no later pass changes. */
struct purpose {
    const struct step *step;
    version_list reads, writes;
};

struct intent {
    struct table purposes;
};

static bool is_purpose_of(const void *purpose, const void *step) {
    return ((const struct purpose *)purpose)->step == step;
}

static void note_version(struct arena *arena, version_list *list, struct buffer *buffer,
                         const int *writes) {
    const struct buffer *value = buffer_root(buffer);
    (void)LIST_PUSH(arena, list, (struct version){value, writes[value->id], false});
}

static void note_steps(struct arena *arena, struct intent *intent, const step_list *steps,
                       int *writes) {
    for (int at = 0; at < steps->count; at++) {
        const struct step *step = steps->items[at];
        struct purpose *purpose = ARENA_NEW(arena, struct purpose);
        if (!purpose ||
            !table_add(arena, &intent->purposes, hash_word(0, (uintptr_t)step), purpose))
            return;
        purpose->step = step;
        if (step->condition) note_version(arena, &purpose->reads, step->condition, writes);
        int count = step->kernel ? step->kernel->body.count : 0;
        for (int i = 0; i < count; i++)
            if (instruction_reads(&step->kernel->body.items[i]))
                note_version(arena, &purpose->reads, step->kernel->body.items[i].buffer, writes);
        for (int i = 0; i < count; i++) {
            const struct instruction *instruction = &step->kernel->body.items[i];
            if (!instruction_writes(instruction)) continue;
            note_version(arena, &purpose->writes, instruction->buffer, writes);
            writes[buffer_root(instruction->buffer)->id]++;
        }
        note_steps(arena, intent, &step->body, writes);
    }
}

void note_intent(struct compilation *compilation) {
    struct arena *arena = compilation->arena;
    struct intent *intent = ARENA_NEW(arena, struct intent);
    int *writes = ARENA_ARRAY(arena, int, compilation->plan->buffers.count);
    if (intent && writes) note_steps(arena, intent, &compilation->plan->steps, writes);
    compilation->intent = intent;
}

/* A buffer with bytes of its own. The arena is cut into cells at every buffer's two ends. */
struct storage {
    int64_t address; /* the workers' shares follow the arena, as if there were one worker */
    int first_cell, end_cell;
    const struct buffer *holds; /* NULL once any of its bytes has been overwritten */
};

/* A loop or a branch that is being played. */
struct scope {
    const struct scope *outer;
    const struct step *step;
    bool again;
};

struct checker {
    const struct plan *plan;
    const struct intent *intent;
    struct storage *storages;   /* by buffer id */
    struct storage **last_user; /* by cell */
    int *writes;                /* by buffer id; counted the first time through */
    size_t steps_seen;
    bool state_changed;
    const struct origin *origin;
};

static bool reject(const struct checker *checker, const struct buffer *buffer, const char *fault) {
    return fail_at(checker->plan->arena->error, checker->origin,
                   "the compiler made a bad plan: buffer %d, %s, %s", buffer->id,
                   type_name(&buffer->type).text, fault);
}

static bool in_arena(const struct buffer *buffer) {
    return buffer->space == SPACE_SCRATCH || buffer->space == SPACE_WORKER;
}

static const struct scope *scope_of(const struct scope *scope, const struct step *step) {
    while (scope && scope->step != step) scope = scope->outer;
    return scope;
}

static bool check_place(const struct checker *checker, const struct scope *scope,
                        const struct buffer *buffer) {
    for (; buffer->space == SPACE_SLICE; buffer = buffer->parent) {
        if (!scope_of(scope, buffer->loop))
            return reject(checker, buffer, "is used outside its loop");
        if (buffer->offset < 0 ||
            buffer->bytes > (buffer->parent->bytes - buffer->offset) / buffer->loop->trips)
            return reject(checker, buffer, "has more rows than its parent");
    }
    if (buffer->space == SPACE_WORKER && !scope_of(scope, buffer->loop))
        return reject(checker, buffer, "is used outside its worker");
    if (!in_arena(buffer) || buffer->bytes == 0) return true;
    int64_t room =
        buffer->space == SPACE_WORKER ? buffer->loop->share_bytes : checker->plan->scratch_bytes;
    if (buffer->offset < 0 || buffer->offset > room - buffer->bytes)
        return reject(checker, buffer, "lies outside the arena");
    return buffer->offset % dtype_size(buffer->type.dtype) == 0 ||
           reject(checker, buffer, "is misaligned");
}

static bool check_bounds(const struct checker *checker, const struct kernel *kernel,
                         const struct instruction *instruction) {
    int64_t lowest = instruction->access.offset, highest = lowest;
    for (int dim = 0; dim < kernel->rank; dim++) {
        int64_t reach = instruction->access.strides[dim] * (kernel->extents[dim] - 1);
        *(reach < 0 ? &lowest : &highest) += reach;
    }
    if (instruction->limit > 0) highest += instruction->pitch * (instruction->limit - 1);
    int64_t elements = instruction->buffer->bytes / dtype_size(instruction->dtype);
    return (lowest >= 0 && highest < elements) ||
           reject(checker, instruction->buffer, "is accessed out of bounds");
}

/* Workers may write only what is theirs: private buffers, and their own trip's row. */
static bool check_may_write(struct checker *checker, const struct scope *scope,
                            struct buffer *buffer) {
    const struct buffer *root = buffer_root(buffer);
    const struct port *ports = checker->plan->module->ports.items;
    if (root->space == SPACE_CONSTANT ||
        (root->space == SPACE_PORT && ports[root->port].result == NO_POSITION))
        return reject(checker, root, "is written, and may only be read");
    checker->state_changed |= root->space == SPACE_PORT && ports[root->port].role == ROLE_STATE;
    while (scope && scope->step->workers <= 1) scope = scope->outer;
    if (!scope || root->space == SPACE_WORKER) return true;
    for (; buffer != root; buffer = buffer->parent)
        if (buffer->loop == scope->step) return true;
    return reject(checker, root, "is written by several threads at once");
}

/* A kernel may write what it reads only point by point, each point reading first. */
static bool check_in_place(const struct checker *checker, const struct kernel *kernel, int write) {
    const struct instruction *store = &kernel->body.items[write];
    bool by_library = kernel->cuda && kernel->cuda->scheme == SCHEME_LIBRARY;
    for (int i = 0; i < kernel->body.count; i++) {
        const struct instruction *load = &kernel->body.items[i];
        if (load->code != CODE_LOAD || buffer_root(load->buffer) != buffer_root(store->buffer))
            continue;
        bool pointwise = load->buffer == store->buffer && i < write && !load->limit &&
                         store->code == CODE_STORE &&
                         dtype_size(load->dtype) == dtype_size(store->dtype) &&
                         access_equal(kernel, &load->access, &store->access);
        if (!pointwise || by_library || (kernel->form == FORM_PRODUCT && i < 2))
            return reject(checker, store->buffer, "is overwritten while it is being read");
    }
    return true;
}

/* What does not depend on the order: places and bounds. */
static bool check_kernel(struct checker *checker, const struct scope *scope,
                         const struct kernel *kernel) {
    for (int i = 0; i < kernel->body.count; i++) {
        const struct instruction *instruction = &kernel->body.items[i];
        if (!instruction->buffer) continue;
        if (!check_place(checker, scope, instruction->buffer) ||
            !check_bounds(checker, kernel, instruction))
            return false;
        if (instruction_writes(instruction) &&
            !(check_may_write(checker, scope, instruction->buffer) &&
              check_in_place(checker, kernel, i)))
            return false;
    }
    return !kernel->scratch || (check_place(checker, scope, kernel->scratch) &&
                                check_may_write(checker, scope, kernel->scratch));
}

static bool check_turn(struct checker *checker, const struct purpose *purpose) {
    for (int i = 0; i < purpose->reads.count; i++) {
        struct version meant = purpose->reads.items[i];
        if (checker->writes[meant.value->id] != meant.writes)
            return reject(checker, meant.value, "is read out of turn");
    }
    for (int i = 0; i < purpose->writes.count; i++)
        purpose->writes.items[i].opens = checker->writes[purpose->writes.items[i].value->id] == 0;
    for (int i = 0; i < purpose->writes.count; i++) {
        const struct version *meant = &purpose->writes.items[i];
        int earlier = checker->writes[meant->value->id]++;
        if (earlier != meant->writes && !meant->value->pieced)
            return reject(checker, meant->value, "is written out of turn");
    }
    checker->steps_seen++;
    return true;
}

static void occupy(struct checker *checker, const struct buffer *buffer,
                   const struct buffer *value) {
    struct storage *storage = &checker->storages[buffer->id];
    for (int cell = storage->first_cell; !storage->holds && cell < storage->end_cell; cell++) {
        struct storage *evicted = checker->last_user[cell];
        if (evicted) evicted->holds = NULL;
        checker->last_user[cell] = storage;
    }
    storage->holds = value;
}

/* With no `value`, any will do. */
static bool check_holds(const struct checker *checker, const struct buffer *buffer,
                        const struct buffer *value) {
    const struct buffer *held = in_arena(buffer) ? checker->storages[buffer->id].holds : buffer;
    return (held && (held == value || !value)) ||
           reject(checker, value ? value : buffer, "was overwritten too soon, or never written");
}

/* Whether a write adds to what earlier ones began, so that their bytes must have survived. */
static bool continues(const struct scope *scope, const struct buffer *buffer,
                      const struct version *meant) {
    for (; buffer->space == SPACE_SLICE; buffer = buffer->parent)
        if (scope_of(scope, buffer->loop)->again) return true;
    return !meant->opens;
}

enum phase { BEFORE_WRITES, WRITING, AFTER_WRITES };

/* Afterwards the operands must still be there: a result may not lie across one, except in place. */
static bool play_phase(struct checker *checker, const struct scope *scope,
                       const struct purpose *purpose, enum phase phase) {
    const struct version *read = purpose->reads.items, *written = purpose->writes.items;
    for (int i = 0; i < purpose->step->kernel->body.count; i++) {
        const struct instruction *instruction = &purpose->step->kernel->body.items[i];
        if (!instruction->buffer) continue;
        const struct buffer *root = buffer_root(instruction->buffer);
        if (instruction_reads(instruction) && phase != WRITING &&
            !check_holds(checker, root, phase == BEFORE_WRITES ? (read++)->value : NULL))
            return false;
        if (!instruction_writes(instruction)) continue;
        const struct version *meant = written++;
        if (phase == WRITING)
            occupy(checker, root, meant->value);
        else if ((phase == AFTER_WRITES || continues(scope, instruction->buffer, meant)) &&
                 !check_holds(checker, root, meant->value))
            return false;
    }
    return true;
}

static bool play_kernel(struct checker *checker, const struct scope *scope,
                        const struct purpose *purpose, bool first_time) {
    const struct kernel *kernel = purpose->step->kernel;
    if ((first_time && !check_kernel(checker, scope, kernel)) ||
        !play_phase(checker, scope, purpose, BEFORE_WRITES))
        return false;
    play_phase(checker, scope, purpose, WRITING);
    if (kernel->scratch) occupy(checker, kernel->scratch, kernel->scratch);
    return play_phase(checker, scope, purpose, AFTER_WRITES);
}

static bool play(struct checker *checker, const struct scope *scope, const step_list *steps,
                 bool first_time);

/* Inside a second trip, inner loops are played once: they have been checked, and leave the same
 * bytes behind however often they run. */
static bool play_loop(struct checker *checker, const struct scope *outer, const struct step *loop,
                      bool first_time) {
    const struct buffer *workspace = loop->workspace;
    if (workspace) {
        if (!check_place(checker, outer, workspace)) return false;
        if (workspace->bytes < loop->workers * loop->share_bytes)
            return reject(checker, workspace, "is too small for its workers");
        occupy(checker, workspace, workspace);
    }
    struct scope scope = {outer, loop, false};
    if (!play(checker, &scope, &loop->body, first_time)) return false;
    scope.again = true;
    if (first_time && loop->trips > 1 && !play(checker, &scope, &loop->body, false)) return false;
    return !workspace || check_holds(checker, workspace, workspace);
}

static bool play_test(struct checker *checker, const struct scope *scope,
                      const struct purpose *purpose, bool first_time) {
    const struct step *step = purpose->step;
    if (!check_place(checker, scope, step->condition) ||
        !check_holds(checker, buffer_root(step->condition), purpose->reads.items[0].value))
        return false;
    if (step->kind == STEP_GUARD && checker->state_changed)
        return reject(checker, step->condition, "is tested after state has changed");
    return play(checker, &(struct scope){scope, step, false}, &step->body, first_time);
}

static const struct purpose *purpose_of(struct checker *checker, const struct step *step) {
    checker->origin = step->origin;
    return table_find(&checker->intent->purposes, hash_word(0, (uintptr_t)step), is_purpose_of,
                      step);
}

static bool play(struct checker *checker, const struct scope *scope, const step_list *steps,
                 bool first_time) {
    for (int i = 0; i < steps->count; i++) {
        const struct step *step = steps->items[i];
        const struct purpose *purpose = purpose_of(checker, step);
        if (!purpose) return false;
        if (first_time && !check_turn(checker, purpose)) return false;
        bool sound = step->kind == STEP_KERNEL ? play_kernel(checker, scope, purpose, first_time)
                     : step->kind == STEP_LOOP ? play_loop(checker, scope, step, first_time)
                                               : play_test(checker, scope, purpose, first_time);
        if (!sound) return false;
    }
    return true;
}

static int by_address(const void *a, const void *b) {
    return *(const int64_t *)a < *(const int64_t *)b ? -1
                                                     : *(const int64_t *)a > *(const int64_t *)b;
}

static int cell_at(const int64_t *cuts, int count, int64_t address) {
    return (int)((const int64_t *)bsearch(&address, cuts, count, sizeof *cuts, by_address) - cuts);
}

static bool cut_into_cells(struct arena *arena, struct checker *checker) {
    const buffer_list *buffers = &checker->plan->buffers;
    int64_t *cuts = ARENA_ARRAY(arena, int64_t, 2 * (size_t)buffers->count);
    if (!cuts) return false;
    int count = 0, distinct = 0;
    for (int id = 0; id < buffers->count; id++) {
        const struct buffer *buffer = buffers->items[id];
        int64_t base = buffer->space == SPACE_WORKER ? checker->plan->scratch_bytes : 0;
        checker->storages[id].address = cuts[count++] = base + buffer->offset;
        cuts[count++] = base + buffer->offset + buffer->bytes;
    }
    qsort(cuts, count, sizeof *cuts, by_address);
    for (int i = 0; i < count; i++)
        if (i == 0 || cuts[i] != cuts[distinct - 1]) cuts[distinct++] = cuts[i];
    for (int id = 0; id < buffers->count; id++) {
        struct storage *storage = &checker->storages[id];
        if (!in_arena(buffers->items[id])) continue;
        storage->first_cell = cell_at(cuts, distinct, storage->address);
        storage->end_cell = cell_at(cuts, distinct, storage->address + buffers->items[id]->bytes);
    }
    checker->last_user = ARENA_ARRAY(arena, struct storage *, distinct);
    return checker->last_user != NULL;
}

static bool check_turns(struct checker *checker, const step_list *steps) {
    for (int i = 0; i < steps->count; i++) {
        const struct purpose *purpose = purpose_of(checker, steps->items[i]);
        if (!purpose || !check_turn(checker, purpose) ||
            !check_turns(checker, &steps->items[i]->body))
            return false;
    }
    return true;
}

static void conclude(const struct checker *checker, bool sound) {
    if (!sound || checker->steps_seen != checker->intent->purposes.count)
        fail(checker->plan->arena->error, "the compiler made a bad plan: a step was lost or added");
}

void check_order(struct compilation *compilation) {
    const struct plan *plan = compilation->plan;
    struct checker checker = {plan, compilation->intent,
                              .writes = ARENA_ARRAY(plan->arena, int, plan->buffers.count)};
    if (checker.writes) conclude(&checker, check_turns(&checker, &plan->steps));
}

void check_plan(struct compilation *compilation) {
    const struct plan *plan = compilation->plan;
    struct arena work = {.error = plan->arena->error};
    struct checker checker = {
        .plan = plan,
        .intent = compilation->intent,
        .storages = ARENA_ARRAY(&work, struct storage, plan->buffers.count),
        .writes = ARENA_ARRAY(&work, int, plan->buffers.count),
    };
    if (checker.storages && checker.writes && cut_into_cells(&work, &checker))
        conclude(&checker, play(&checker, NULL, &plan->steps, true));
    arena_release(&work);
}
