#include "codegen/llvm/product_tile.h"

#include "passes/tile/cpu.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MOST_SUMS = 32, MOST_WIDTH = 16 };
enum { TALL, WIDE, SUMS, LENGTH, SUMS_STRIDE, ADD };

/* Everything that a tile's code depends on. */
struct tile {
    enum dtype dtype;
    int width, rows, columns;
    int64_t row_offsets[MOST_SUMS];
    int loop_count;
    struct depth_loop {
        int64_t extent, tall_stride, wide_stride; /* the first loop's extent is an argument */
    } loops[MAX_DIMS];
};

struct access packed_access(const struct kernel *kernel) {
    const struct cpu_tiling *tiling = kernel->cpu;
    struct access access = {0};
    int64_t stride = (int64_t)tiling->product.vectors * tiling->width;
    for (int dim = kernel->rank - 1; dim >= tiling->product.depth_dim; dim--) {
        access.strides[dim] = stride;
        stride *= kernel->extents[dim];
    }
    return access;
}

static struct tile describe_tile(const struct kernel *kernel, int columns) {
    const struct product_tiling *t = &kernel->cpu->product;
    const struct instruction *body = kernel->body.items;
    const int64_t *tall = body[!t->wide].access.strides;
    struct access wide = t->packs ? packed_access(kernel) : body[t->wide].access;
    struct tile tile = {.dtype = body[0].dtype, .width = kernel->cpu->width, .rows = t->rows};
    tile.columns = t->packs ? (int)round_up(columns, tile.width) : columns;
    int group = t->rows / t->tile_length;
    for (int row = 0; row < t->rows; row++)
        tile.row_offsets[row] = row / group * tall[t->row_dim] + row % group * tall[t->row_dim + 1];
    for (int dim = t->depth_dim; dim < kernel->rank; dim++)
        tile.loops[tile.loop_count++] = (struct depth_loop){
            dim == t->depth_dim ? 0 : kernel->extents[dim], tall[dim], wide.strides[dim]};
    return tile;
}

static const char *tile_name(struct arena *arena, const struct tile *tile) {
    struct text name = {.arena = arena};
    text_format(&name, "tile.%s.%dx%d", dtype_name(tile->dtype), tile->rows, tile->columns);
    for (int row = 1; row < tile->rows; row++)
        if (row == 1 || tile->row_offsets[row] != row * tile->row_offsets[1])
            text_format(&name, ".r%d_%" PRId64, row, tile->row_offsets[row]);
    for (const struct depth_loop *loop = tile->loops; loop < tile->loops + tile->loop_count; loop++)
        text_format(&name, ".k%" PRId64 "_%" PRId64 "_%" PRId64, loop->extent, loop->tall_stride,
                    loop->wide_stride);
    return text_string(&name);
}

static int vectors_in(const struct tile *tile) {
    return (int)divide_up(tile->columns, tile->width);
}

static LLVMValueRef moved(const struct emitter *emitter, const struct tile *tile,
                          LLVMValueRef address, int64_t elements) {
    return element_address(emitter, tile->dtype, address, index_constant(emitter, elements));
}

static void multiply_step(const struct emitter *emitter, const struct tile *tile, LLVMValueRef tall,
                          LLVMValueRef wide, const LLVMValueRef *sums) {
    LLVMValueRef columns[MOST_SUMS];
    int vectors = vectors_in(tile), width = tile->width, size = dtype_size(tile->dtype);
    for (int v = 0; v < vectors; v++)
        columns[v] =
            load_lanes(emitter, tile->dtype, moved(emitter, tile, wide, (int64_t)v * width), 1,
                       (struct lanes){width, MIN(width, tile->columns - v * width)});
    /* Each step is on another line, too far for the hardware to follow: fetch the next tiles'. */
    if (llabs(tile->loops[tile->loop_count - 1].tall_stride) * size > 4 * (int64_t)CACHE_LINE)
        emit_prefetch(emitter, tall, (int64_t)2 * CACHE_LINE);
    for (int row = 0; row < tile->rows; row++) {
        LLVMValueRef element =
            load_lanes(emitter, tile->dtype, moved(emitter, tile, tall, tile->row_offsets[row]), 0,
                       lanes_for(1));
        LLVMValueRef factor = emit_splat(emitter, element, width);
        for (int v = 0; v < vectors; v++) {
            LLVMValueRef variable = sums[row * vectors + v];
            LLVMValueRef sum = LLVMBuildLoad2(emitter->builder, LLVMTypeOf(factor), variable, "");
            LLVMBuildStore(emitter->builder, emit_multiply_add(emitter, factor, columns[v], sum),
                           variable);
        }
    }
}

/* Loads the sums that are in memory into the variables (`add`), or stores the variables there. */
static void exchange_sums(const struct emitter *emitter, const struct tile *tile,
                          const LLVMValueRef *sums, bool add) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef function = current_function(emitter), line = LLVMGetParam(function, SUMS);
    struct lanes lanes = lanes_for(tile->width);
    for (int row = 0, vectors = vectors_in(tile); row < tile->rows; row++) {
        for (int v = 0; v < vectors; v++) {
            LLVMValueRef variable = sums[row * vectors + v];
            LLVMValueRef address = moved(emitter, tile, line, (int64_t)v * tile->width);
            LLVMValueRef sum =
                LLVMBuildLoad2(builder, LLVMGetAllocatedType(variable), variable, "");
            if (add)
                LLVMBuildStore(builder,
                               LLVMBuildFAdd(builder, sum,
                                             load_lanes(emitter, tile->dtype, address, 1, lanes),
                                             ""),
                               variable);
            else
                store_lanes(emitter, tile->dtype, address, 1, lanes, sum);
        }
        line = element_address(emitter, tile->dtype, line, LLVMGetParam(function, SUMS_STRIDE));
    }
}

static void emit_tile(const struct emitter *emitter, const struct tile *tile) {
    LLVMValueRef function = current_function(emitter), sums[MOST_SUMS] = {0};
    LLVMTypeRef vector = value_type(emitter, tile->dtype, tile->width);
    for (int i = 0; i < tile->rows * vectors_in(tile); i++) {
        sums[i] = emit_variable(emitter, vector);
        LLVMBuildStore(emitter->builder, LLVMConstNull(vector), sums[i]);
    }
    LLVMValueRef tall = LLVMGetParam(function, TALL), wide = LLVMGetParam(function, WIDE);
    struct loop loops[MAX_DIMS];
    for (int i = 0; i < tile->loop_count; i++) {
        struct range range = whole_range(emitter, tile->loops[i].extent);
        if (i == 0) range.end = LLVMGetParam(function, LENGTH);
        loops[i] = begin_loop(emitter, range, 1);
        tall = element_address(emitter, tile->dtype, tall,
                               index_times(emitter, loops[i].index, tile->loops[i].tall_stride));
        wide = element_address(emitter, tile->dtype, wide,
                               index_times(emitter, loops[i].index, tile->loops[i].wide_stride));
    }
    multiply_step(emitter, tile, tall, wide, sums);
    for (int i = tile->loop_count - 1; i >= 0; i--) end_loop(emitter, &loops[i]);

    LLVMBasicBlockRef after =
        begin_if(emitter, LLVMBuildIsNotNull(emitter->builder, LLVMGetParam(function, ADD), ""));
    exchange_sums(emitter, tile, sums, true);
    end_if(emitter, after);
    exchange_sums(emitter, tile, sums, false);
}

LLVMValueRef tile_function(const struct emitter *emitter, const struct kernel *kernel,
                           int columns) {
    struct tile tile = describe_tile(kernel, columns);
    const char *name = tile_name(emitter->arena, &tile);
    if (arena_failed(emitter->arena)) return NULL;
    LLVMValueRef function = LLVMGetNamedFunction(emitter->module, name);
    if (function) return function;
    LLVMBasicBlockRef resume = LLVMGetInsertBlock(emitter->builder);
    function = begin_procedure(emitter, name, "pppiii");
    emit_tile(emitter, &tile);
    end_procedure(emitter, resume);
    return function;
}

/* Zipping the first half of the rows with the second, log2(width) times, transposes them. */
static void transpose_rows(const struct emitter *emitter, LLVMValueRef *rows, int width) {
    for (int round = 1; round < width; round *= 2) {
        LLVMValueRef zipped[MOST_WIDTH];
        for (int row = 0; row < width; row++) {
            int from[MOST_WIDTH];
            for (int i = 0; i < width; i++) from[i] = i % 2 * width + row % 2 * (width / 2) + i / 2;
            zipped[row] =
                shuffle_lanes(emitter, rows[row / 2], rows[row / 2 + width / 2], from, width);
        }
        for (int row = 0; row < width; row++) rows[row] = zipped[row];
    }
}

LLVMValueRef transpose_function(const struct emitter *emitter, enum dtype dtype, int width) {
    enum { FROM, FROM_STRIDE, ROWS, TO, TO_STRIDE };
    const char *name = arena_format(emitter->arena, "transpose.%s", dtype_name(dtype));
    LLVMValueRef function = name ? LLVMGetNamedFunction(emitter->module, name) : NULL;
    if (function || !name) return function;
    LLVMBuilderRef builder = emitter->builder;
    LLVMBasicBlockRef resume = LLVMGetInsertBlock(builder);
    function = begin_procedure(emitter, name, "piipi");

    LLVMValueRef rows[MOST_WIDTH] = {0},
                 last = index_plus(emitter, LLVMGetParam(function, ROWS), -1);
    for (int row = 0; row < width; row++) {
        LLVMValueRef offset = LLVMBuildMul(builder, index_at_most(emitter, last, row),
                                           LLVMGetParam(function, FROM_STRIDE), "");
        rows[row] = load_lanes(
            emitter, dtype, element_address(emitter, dtype, LLVMGetParam(function, FROM), offset),
            1, lanes_for(width));
    }
    transpose_rows(emitter, rows, width);
    for (int row = 0; row < width; row++) {
        LLVMValueRef offset = index_times(emitter, LLVMGetParam(function, TO_STRIDE), row);
        store_lanes(emitter, dtype,
                    element_address(emitter, dtype, LLVMGetParam(function, TO), offset), 1,
                    lanes_for(width), rows[row]);
    }
    end_procedure(emitter, resume);
    return function;
}
