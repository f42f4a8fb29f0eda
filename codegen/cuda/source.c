#include "codegen/cuda/source.h"

#include "codegen/cuda/generate.h"
#include "codegen/cuda/schemes.h"

#include <inttypes.h>

extern const char cuda_prelude[]; /* the text of prelude.cuh */

enum { PARAMETERS_ON_A_LINE = 3 };

/* Functions that are written alike, origins aside, are one function. */
struct functions {
    const char *head, *stem;
    struct table names;
    int count;
    struct text text;
};

struct unit_writer {
    struct arena *arena;
    struct functions kernels, launches;
    struct text key;
    struct table kernel_names; /* of struct named_part */
};

struct named_part {
    const struct part *part;
    const char *name;
};

/* Writes a function from its parameters on. */
typedef void function_writer(struct unit_writer *unit, struct writer *writer, const void *subject);

static const char *define(struct unit_writer *unit, struct functions *functions,
                          function_writer *write, const void *subject) {
    unit->key.length = 0;
    write(unit, &(struct writer){.text = &unit->key}, subject);
    const char *name = table_find_name(&functions->names, text_string(&unit->key));
    if (name) return name;
    const char *key = arena_string(unit->arena, text_string(&unit->key));
    name = arena_format(unit->arena, "%s_%d", functions->stem, functions->count++);
    if (!key || !name || !table_add_name(unit->arena, &functions->names, key, name)) return NULL;
    text_format(&functions->text, "\n%s %s", functions->head, name);
    write(unit, &(struct writer){.text = &functions->text, .origins = true}, subject);
    return name;
}

static void put_separator(struct text *text, int position) {
    text_put(text, position % PARAMETERS_ON_A_LINE == 0 ? (position ? ",\n        " : "\n        ")
                                                        : ", ");
}

static void write_kernel(struct unit_writer *unit, struct writer *writer, const void *subject) {
    (void)unit;
    const struct part *part = subject;
    text_put(writer->text, part_shared_bytes(part) ? "(u32 block, u8 *shared" : "(u32 block");
    for (int i = 0; i < part->argument_count; i++) {
        const struct use *use = &part->uses.items[i];
        text_format(writer->text, "%s%s%s *p%d", i % 6 == 3 ? ",\n        " : ", ",
                    use->writes ? "" : "const ", dtype_name(use->buffer->type.dtype), i);
    }
    write_open(writer, ")");
    write_part(writer, part);
    write_close(writer);
}

static bool names_part(const void *named, const void *part) {
    return ((const struct named_part *)named)->part == part;
}

static bool define_kernel(struct unit_writer *unit, const struct part *part) {
    struct named_part named = {part, define(unit, &unit->kernels, write_kernel, part)};
    const void *kept = arena_copy(unit->arena, &named, sizeof named);
    return named.name && kept &&
           table_add(unit->arena, &unit->kernel_names, hash_word(0, (uintptr_t)part), kept);
}

static void write_call(const struct unit_writer *unit, struct writer *writer,
                       const struct launch *launch, const struct part *part, const char *block) {
    const struct named_part *named =
        table_find(&unit->kernel_names, hash_word(0, (uintptr_t)part), names_part, part);
    write_origin(writer, part->kernel->origin);
    write_indent(writer);
    for (int i = part->argument_count; i < part->uses.count; i++)
        text_format(writer->text, "if (b%d[0] == 0) ",
                    use_position(&launch->uses, part->uses.items[i].buffer));
    text_format(writer->text, "%s(%s%s", named->name, block,
                part_shared_bytes(part) ? ", shared" : "");
    for (int i = 0; i < part->argument_count; i++)
        text_format(writer->text, ", b%d", use_position(&launch->uses, part->uses.items[i].buffer));
    text_put(writer->text, ");\n");
}

/* The barriers order global memory as well as shared, since only this block takes part. */
static void write_chain(const struct unit_writer *unit, struct writer *writer,
                        const struct launch *launch, const chain *parts) {
    for (int i = 0; i < parts->count; i++) {
        const struct part *part = parts->items[i];
        if (part->blocks == 1) {
            write_call(unit, writer, launch, part, "0");
            if (i + 1 < parts->count) write_line(writer, "__syncthreads();");
            continue;
        }
        write_line(writer, "#pragma unroll 1");
        write_open(writer, "for (u32 turn = 0; turn < %" PRId64 "; turn++)", part->blocks);
        write_call(unit, writer, launch, part, "turn");
        write_line(writer, "__syncthreads();");
        write_close(writer);
    }
}

static void write_parameters(struct writer *writer, const struct launch *launch) {
    text_put(writer->text, "(");
    for (int i = 0; i < launch->uses.count; i++) {
        struct buffer *buffer = launch->uses.items[i].buffer;
        /* Loads through __restrict__ use a cache that does not see the launch's own writes. */
        bool constant = !writes_over(&launch->uses, buffer);
        put_separator(writer->text, i);
        text_format(writer->text, constant ? "const %s *__restrict__ b%d" : "%s *b%d",
                    dtype_name(buffer->type.dtype), i);
    }
    write_open(writer, ")");
}

static int launch_shared_bytes(const struct launch *launch) {
    int bytes = 0;
    for (int i = 0; i < launch->chains.count; i++)
        for (int j = 0; j < launch->chains.items[i].count; j++)
            bytes = MAX(bytes, part_shared_bytes(launch->chains.items[i].items[j]));
    return bytes;
}

static void write_launch(struct unit_writer *unit, struct writer *writer, const void *subject) {
    const struct launch *launch = subject;
    write_parameters(writer, launch);
    int shared = launch_shared_bytes(launch);
    if (shared) write_line(writer, "__shared__ __align__(16) u8 shared[%d];", shared);
    write_line(writer, "u32 block = blockIdx.x;");
    for (int i = 0; i < launch->chains.count; i++) {
        const chain *parts = &launch->chains.items[i];
        bool last = i + 1 == launch->chains.count;
        if (!last) write_open(writer, "if (block < %" PRId64 ")", chain_blocks(parts));
        if (parts->count == 1)
            write_call(unit, writer, launch, parts->items[0], "block");
        else
            write_chain(unit, writer, launch, parts);
        if (last) break;
        write_line(writer, "return;");
        write_close(writer);
        write_line(writer, "block -= %" PRId64 ";", chain_blocks(parts));
    }
    write_close(writer);
}

static bool define_launch(struct unit_writer *unit, struct launch *launch) {
    if (launch->uses.count > CUDA_MAX_ARGUMENTS)
        return fail_at(unit->arena->error, first_kernel(launch)->origin,
                       "a kernel takes %d tensors, and CUDA allows %d", launch->uses.count,
                       CUDA_MAX_ARGUMENTS);
    for (int i = 0; i < launch->chains.count; i++)
        for (int j = 0; j < launch->chains.items[i].count; j++)
            if (!define_kernel(unit, launch->chains.items[i].items[j])) return false;
    launch->name = define(unit, &unit->launches, write_launch, launch);
    return launch->name != NULL;
}

static bool define_launches(struct unit_writer *unit, const launch_list *launches) {
    for (int i = 0; i < launches->count; i++) {
        struct launch *launch = launches->items[i];
        if (launch->kind == CUDA_LAUNCH && !define_launch(unit, launch)) return false;
        if (!define_launches(unit, &launch->body)) return false;
    }
    return true;
}

bool write_cuda_unit(const struct plan *plan, struct cuda_unit *unit) {
    struct arena *arena = plan->arena;
    struct unit_writer writer = {
        .arena = arena,
        .kernels = {.head = "DEVICE void", .stem = "kernel", .text = {.arena = arena}},
        /* Unless it is told that one block at a time will do, ptxas spills to fit in more. */
        .launches = {.head = "extern \"C\" __global__ void __launch_bounds__(BLOCK, 1)",
                     .stem = "launch",
                     .text = {.arena = arena}},
        .key = {.arena = arena}};
    *unit = (struct cuda_unit){0};
    if (!plan_launches(plan, &unit->launches) || !define_launches(&writer, &unit->launches))
        return false;
    unit->function_count = writer.launches.count;
    unit->source = arena_format(arena, "%s%s%s", cuda_prelude, text_string(&writer.kernels.text),
                                text_string(&writer.launches.text));
    return !arena_failed(arena);
}

bool cuda_source(const struct plan *plan, struct text *out) {
    struct cuda_unit unit;
    if (write_cuda_unit(plan, &unit)) text_put(out, unit.source);
    return !arena_failed(plan->arena);
}
