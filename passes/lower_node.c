/* Each node becomes the plainest kernel that computes it; even a view is a copy. Padding and
 * concatenation are copies into parts of one buffer, which is why no access needs a mask. */
#include "passes/lower_node.h"

#include "ir/build.h"
#include "ir/kernel_edit.h"

#include <stdlib.h>

/* A kernel that is being written. */
struct draft {
    const struct block *block;
    struct kernel kernel;
};

struct step *add_step(const struct block *block, enum step_kind kind, const struct origin *origin) {
    struct step *step = ARENA_NEW(block->plan->arena, struct step);
    if (!step) return NULL;
    *step = (struct step){.kind = kind, .origin = origin};
    return LIST_PUSH(block->plan->arena, block->steps, step) ? step : NULL;
}

static struct draft begin(const struct block *block, const struct type *space,
                          const struct origin *origin) {
    struct draft draft = {block, {.rank = space->rank, .origin = origin}};
    for (int dim = 0; dim < space->rank; dim++) draft.kernel.extents[dim] = space->dims[dim];
    return draft;
}

static int add(struct draft *draft, struct instruction instruction) {
    return kernel_add(draft->block->plan->arena, &draft->kernel, &instruction);
}

static struct instruction accessing(const struct draft *draft, enum code code,
                                    struct buffer *buffer, struct access access) {
    struct instruction instruction =
        new_instruction(code, buffer->type.dtype, draft->kernel.origin);
    instruction.buffer = buffer;
    instruction.access = access;
    return instruction;
}

static int load(struct draft *draft, ir_value value, struct access access) {
    return add(draft, accessing(draft, CODE_LOAD, draft->block->buffers[value->id], access));
}

static int constant(struct draft *draft, enum dtype dtype, union scalar scalar) {
    struct instruction instruction = new_instruction(CODE_CONSTANT, dtype, draft->kernel.origin);
    instruction.scalar = scalar;
    return add(draft, instruction);
}

static int position(struct draft *draft, enum dtype dtype, struct access access) {
    struct instruction instruction = new_instruction(CODE_INDEX, dtype, draft->kernel.origin);
    instruction.access = access;
    return add(draft, instruction);
}

static int apply(struct draft *draft, enum code code, enum op op, enum dtype dtype,
                 const int *operands, int count) {
    struct instruction instruction = new_instruction(code, dtype, draft->kernel.origin);
    instruction.op = op;
    for (int k = 0; k < count; k++) instruction.operands[k] = operands[k];
    return add(draft, instruction);
}

/* Ends the kernel with this write, and adds it to the block unless it has no points. */
static void finish_with(struct draft *draft, struct instruction write, int value) {
    struct arena *arena = draft->block->plan->arena;
    write.operands[0] = value;
    if (write.buffer->value) draft->kernel.generation = write.buffer->value->attributes.generation;
    add(draft, write);
    if (arena_failed(arena) || !kernel_points(&draft->kernel, all_axes(draft->kernel.rank))) return;
    kernel_join_dims(&draft->kernel);
    struct kernel *kernel = arena_copy(arena, &draft->kernel, sizeof *kernel);
    struct step *step = kernel ? add_step(draft->block, STEP_KERNEL, kernel->origin) : NULL;
    if (step) step->kernel = kernel;
}

static void finish(struct draft *draft, struct buffer *buffer, struct access access, int value) {
    finish_with(draft, accessing(draft, CODE_STORE, buffer, access), value);
}

/* A tensor walked in order by the dimensions that are not `skipped`. */
static struct access spread(const struct type *type, axis_set skipped) {
    int64_t strides[MAX_RANK];
    struct access access = {0};
    type_strides(type, strides);
    for (int dim = 0, axis = 0; axis < type->rank; dim++)
        if (!axis_in(skipped, dim)) access.strides[dim] = strides[axis++];
    return access;
}

static struct access dense(const struct type *type) {
    return spread(type, 0);
}

static struct access windowed(const struct type *type, const struct window *window) {
    struct access access = dense(type);
    for (int axis = 0; axis < type->rank; axis++) {
        access.offset += window->start[axis] * access.strides[axis];
        access.strides[axis] *= MIN(window->step[axis], type->dims[axis]);
    }
    return access;
}

static struct access reversed(const struct type *type, axis_set axes) {
    struct access access = dense(type);
    for (int axis = 0; axis < type->rank; axis++) {
        if (!axis_in(axes, axis)) continue;
        access.offset += (type->dims[axis] - 1) * access.strides[axis];
        access.strides[axis] *= -1;
    }
    return access;
}

void lower_copy(const struct block *block, struct buffer *from, struct buffer *to,
                const struct origin *origin) {
    struct draft draft = begin(block, &to->type, origin);
    struct access access = dense(&to->type);
    finish(&draft, to, access, add(&draft, accessing(&draft, CODE_LOAD, from, access)));
}

static void fill(const struct block *block, struct buffer *buffer, const struct type *part,
                 const struct window *window, union scalar scalar) {
    struct draft draft = begin(block, part, buffer->origin);
    finish(&draft, buffer, windowed(&buffer->type, window), constant(&draft, part->dtype, scalar));
}

static void fill_all(const struct block *block, struct buffer *buffer, union scalar scalar) {
    struct window all = whole_window();
    fill(block, buffer, &buffer->type, &all, scalar);
}

static void place_piece(const struct block *block, ir_value piece, struct buffer *whole,
                        const struct window *window) {
    struct draft draft = begin(block, &piece->type, whole->origin);
    finish(&draft, whole, windowed(&whole->type, window), load(&draft, piece, dense(&piece->type)));
}

/* Fills the slabs before and after the interior along each axis in turn. */
static void fill_border(const struct block *block, ir_value pad, struct buffer *result) {
    struct window window = whole_window();
    struct type slab = pad->type;
    for (int axis = 0; axis < slab.rank; axis++) {
        int64_t start = pad->attributes.window->start[axis];
        int64_t end = start + pad->operands[0]->type.dims[axis];
        slab.dims[axis] = start;
        fill(block, result, &slab, &window, pad->attributes.scalar);
        window.start[axis] = end;
        slab.dims[axis] = pad->type.dims[axis] - end;
        fill(block, result, &slab, &window, pad->attributes.scalar);
        window.start[axis] = start;
        slab.dims[axis] = end - start;
    }
}

static void lower_pad(const struct block *block, ir_value node, struct buffer *result) {
    enum { WORTH_A_BORDER = 1 << 12 }; /* below this, and on a GPU, more kernels cost more */
    result->pieced = block->target->device == DEVICE_CPU && result->bytes >= WORTH_A_BORDER;
    for (int axis = 0; axis < node->type.rank; axis++)
        result->pieced &= node->attributes.window->step[axis] == 1;
    if (result->pieced)
        fill_border(block, node, result);
    else
        fill_all(block, result, node->attributes.scalar);
    place_piece(block, node->operands[0], result, node->attributes.window);
}

static void lower_concat(const struct block *block, ir_value node, struct buffer *result) {
    struct window window = whole_window();
    result->pieced = true;
    for (int i = 0; i < node->operand_count; i++) {
        place_piece(block, node->operands[i], result, &window);
        window.start[node->attributes.axis] += node->operands[i]->type.dims[node->attributes.axis];
    }
}

static struct access view_access(ir_value node) {
    const struct type *x = &node->operands[0]->type;
    struct access access = {0}, whole = dense(x);
    switch (node->op) {
    case OP_BROADCAST: return spread(x, node->attributes.axes);
    case OP_REVERSE: return reversed(x, node->attributes.axes);
    case OP_SLICE: return windowed(x, node->attributes.window);
    default:
        for (int axis = 0; axis < x->rank; axis++)
            access.strides[axis] = whole.strides[node->attributes.order[axis]];
        return access;
    }
}

/* Makes a load or an accumulation of the table follow the indices, over the space of `rows`. */
static struct instruction indirect(struct draft *draft, enum code code, struct buffer *buffer,
                                   const struct type *table, ir_value node) {
    ir_value indices = node->operands[1];
    int axis = node->attributes.axis;
    struct access whole = dense(table), access = {0};
    for (int from = 0; from < table->rank; from++)
        if (from != axis)
            access.strides[from < axis ? from : from - axis - 1 + indices->type.rank] =
                whole.strides[from];
    struct instruction instruction = accessing(draft, code, buffer, access);
    instruction.operands[code == CODE_LOAD ? 0 : 1] = load(draft, indices, dense(&indices->type));
    instruction.pitch = whole.strides[axis];
    instruction.limit = table->dims[axis];
    return instruction;
}

/* The value at one point of a node that has no reduction. */
static int pointwise_value(struct draft *draft, ir_value node) {
    enum dtype dtype = node->type.dtype;
    struct access along = {0};
    int operands[3];
    switch (node->op) {
    case OP_CONSTANT: return constant(draft, dtype, node->attributes.scalar);
    case OP_IOTA: along.strides[node->attributes.axis] = 1; return position(draft, dtype, along);
    case OP_GATHER:
        return add(draft, indirect(draft, CODE_LOAD, draft->block->buffers[node->operands[0]->id],
                                   &node->operands[0]->type, node));
    default: break;
    }
    if (op_table[node->op].class == CLASS_VIEW)
        return load(draft, node->operands[0], view_access(node));
    for (int k = 0; k < node->operand_count; k++)
        operands[k] = load(draft, node->operands[k], dense(&node->type));
    return apply(draft, CODE_COMPUTE, node->op, dtype, operands, node->operand_count);
}

static void lower_reduce(const struct block *block, ir_value node, struct buffer *result) {
    ir_value x = node->operands[0];
    axis_set axes = node->attributes.axes;
    struct type searched = type_without_axes(&x->type, ~axes);
    enum dtype dtype = node->type.dtype;
    if (!type_elements(&searched)) {
        fill_all(block, result, reduction_identity(node->op, dtype));
        return;
    }
    struct draft draft = begin(block, &x->type, node->origin);
    draft.kernel.reduced = axes;
    bool multiplies = node->op == OP_SUM && x->op == OP_MUL && type_elements(&searched) > 1;
    int operands[2] = {load(&draft, multiplies ? x->operands[0] : x, dense(&x->type))}, count = 1;
    if (multiplies) operands[count++] = load(&draft, x->operands[1], dense(&x->type));
    if (node->op == OP_ARGMAX)
        operands[count++] = position(&draft, dtype, spread(&searched, ~axes));
    int value = type_elements(&searched) == 1
                    ? operands[count - 1]
                    : apply(&draft, CODE_REDUCE, multiplies ? OP_CONTRACT : node->op, dtype,
                            operands, count);
    finish(&draft, result, spread(&node->type, axes), value);
}

static struct access side_access(const struct contraction *contraction, int side,
                                 const struct type *type) {
    struct access whole = dense(type), access = {0};
    for (int axis = 0; axis < type->rank; axis++) {
        const struct coordinate *coordinate = &contraction->sides[side][axis];
        access.offset += coordinate->offset * whole.strides[axis];
        for (int term = 0; term < 2; term++)
            if (contraction->extents[coordinate->index[term]] > 1)
                access.strides[coordinate->index[term]] +=
                    coordinate->step[term] * whole.strides[axis];
    }
    return access;
}

static bool is_one(ir_value value) {
    return value->op == OP_CONSTANT &&
           value->attributes.scalar.integer == scalar_from_double(value->type.dtype, 1).integer;
}

/* A deep product with a small result leaves threads little to divide, and each would read both
 * operands whole. This turns the outer part of its depth into parallel pieces, which come first in
 * `written`, and returns their number; or else 1. */
static int64_t cut_depth(struct kernel *kernel, struct access *written) {
    enum { FEWEST_PIECES = 8, MOST_PIECES = 64, SHALLOWEST = 1024, OPERANDS_PER_PIECES = 8 };
    const struct access *left = &kernel->body.items[0].access,
                        *right = &kernel->body.items[1].access;
    axis_set a = access_dims(kernel, left), b = access_dims(kernel, right);
    int64_t results = kernel_points(kernel, kernel_parallel_dims(kernel));
    int64_t read = 0, depth = kernel_points(kernel, kernel->reduced);
    if (!(a & ~b & ~kernel->reduced) || !(b & ~a & ~kernel->reduced)) return 1;
    for (int side = 0; side < 2; side++)
        read += kernel->body.items[side].buffer->bytes / dtype_size(kernel->body.items[side].dtype);
    int outer = -1;
    for (int dim = 0; dim < kernel->rank; dim++)
        if (axis_in(kernel->reduced & a, dim) &&
            (outer < 0 || llabs(left->strides[dim]) > llabs(left->strides[outer])))
            outer = dim;
    int64_t most = MIN(MIN(MOST_PIECES, depth / SHALLOWEST), read / OPERANDS_PER_PIECES / results);
    for (int64_t pieces = FEWEST_PIECES; outer >= 0 && pieces <= most; pieces++) {
        if (kernel->extents[outer] % pieces != 0 ||
            !kernel_split_dim(kernel, outer, kernel->extents[outer] / pieces))
            continue;
        kernel->reduced &= ~(1U << outer);
        for (int dim = kernel->rank - 1; dim > outer; dim--)
            written->strides[dim] = written->strides[dim - 1];
        written->strides[outer] = results;
        return pieces;
    }
    return 1;
}

/* Ends a kernel that computes pieces of `result`, and adds another that sums them. */
static void finish_pieces(struct draft *draft, struct buffer *result, struct access written,
                          int value, int64_t pieces) {
    struct type type = {result->type.dtype, 2, {pieces, type_elements(&result->type)}};
    struct buffer *partial = plan_buffer(draft->block->plan, &type, result->origin);
    if (!partial) return;
    partial->single = true;
    partial->value = result->value;
    finish(draft, partial, written, value);
    struct draft sum = begin(draft->block, &type, result->origin);
    sum.kernel.reduced = 1;
    int term = add(&sum, accessing(&sum, CODE_LOAD, partial, dense(&type)));
    finish(&sum, result, (struct access){.strides = {0, 1}},
           apply(&sum, CODE_REDUCE, OP_SUM, type.dtype, &term, 1));
}

static void lower_contract(const struct block *block, ir_value node, struct buffer *result) {
    const struct contraction *contraction = node->attributes.contraction;
    struct draft draft = {block, {.rank = contraction->count, .origin = node->origin}};
    struct kernel *kernel = &draft.kernel;
    for (int dim = 0; dim < kernel->rank; dim++) kernel->extents[dim] = contraction->extents[dim];
    if (!kernel_points(kernel, all_axes(kernel->rank))) {
        fill_all(block, result, (union scalar){0});
        return;
    }
    struct access written = side_access(contraction, SIDE_RESULT, &node->type);
    kernel->reduced = all_axes(kernel->rank) & ~access_dims(kernel, &written);

    int factors[2], count = 0;
    for (int side = SIDE_LEFT; side <= SIDE_RIGHT; side++) {
        ir_value x = node->operands[side];
        if (!is_one(x) || (side == SIDE_RIGHT && !count))
            factors[count++] = load(&draft, x, side_access(contraction, side, &x->type));
    }
    enum dtype dtype = node->type.dtype;
    int value = factors[0];
    if (kernel_points(kernel, kernel->reduced) > 1)
        value =
            apply(&draft, CODE_REDUCE, count == 2 ? OP_CONTRACT : OP_SUM, dtype, factors, count);
    else if (count == 2)
        value = apply(&draft, CODE_COMPUTE, OP_MUL, dtype, factors, count);
    bool may_cut = block->target->device == DEVICE_CPU && kernel->body.count == PRODUCT_HEAD;
    int64_t pieces = may_cut ? cut_depth(kernel, &written) : 1;
    if (pieces > 1)
        finish_pieces(&draft, result, written, value, pieces);
    else
        finish(&draft, result, written, value);
}

static void lower_cumsum(const struct block *block, ir_value node, struct buffer *result) {
    struct draft draft = begin(block, &node->type, node->origin);
    draft.kernel.form = FORM_SEQUENTIAL;
    draft.kernel.reduced = 1U << node->attributes.axis;
    struct access access =
        reversed(&node->type, node->attributes.reverse ? draft.kernel.reduced : 0);
    int term = load(&draft, node->operands[0], access);
    finish(&draft, result, access, apply(&draft, CODE_PREFIX, OP_SUM, node->type.dtype, &term, 1));
}

static void lower_scatter(const struct block *block, ir_value node, struct buffer *result) {
    ir_value rows = node->operands[0];
    fill_all(block, result, (union scalar){0});
    struct draft draft = begin(block, &rows->type, node->origin);
    draft.kernel.form = FORM_SEQUENTIAL;
    draft.kernel.reduced =
        all_axes(node->operands[1]->type.rank) & ~all_axes(node->attributes.axis);
    int row = load(&draft, rows, dense(&rows->type));
    finish_with(&draft, indirect(&draft, CODE_ACCUMULATE, result, &node->type, node), row);
}

struct buffer *lower_node(const struct block *block, ir_value node) {
    enum op_class class = op_table[node->op].class;
    if (node->op == OP_RESHAPE || class == CLASS_MARKER) /* accesses are flat */
        return block->buffers[node->operands[0]->id];
    struct buffer *result = plan_buffer(block->plan, &node->type, node->origin);
    if (!result || !result->bytes) return result;
    result->value = node;

    switch (node->op) {
    case OP_LITERAL:
        result->space = SPACE_CONSTANT;
        result->data = node->attributes.data;
        return result;
    case OP_PAD: lower_pad(block, node, result); return result;
    case OP_CONCAT: lower_concat(block, node, result); return result;
    case OP_SCATTER: lower_scatter(block, node, result); return result;
    case OP_CUMSUM: lower_cumsum(block, node, result); break;
    case OP_CONTRACT: lower_contract(block, node, result); break;
    default:
        if (class == CLASS_REDUCE) {
            lower_reduce(block, node, result);
        } else {
            struct draft draft = begin(block, &node->type, node->origin);
            finish(&draft, result, dense(&node->type), pointwise_value(&draft, node));
        }
    }
    result->single = true;
    return result;
}
