/* Matches types against declarations. An open dimension with no name is called INPUT.AXIS. */
#include "frontend/onnx/ports.h"

#include "base/text.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static int declared_rank(const struct member *port) {
    return port->declared->shape ? (int)port->declared->shape->n_dim : 0;
}

/* NULL if the dimension is fixed. Some writers mark an open one with -1. */
static const char *open_name(struct call *call, const struct member *port, int axis) {
    const Onnx__TensorShapeProto__Dimension *dim = port->declared->shape->dim[axis];
    if (dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE &&
        dim->dim_value >= 0)
        return NULL;
    if (dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM && *dim->dim_param)
        return dim->dim_param;
    return or_empty(arena_format(&call->import->arena, "%s.%d", port->path, axis));
}

/* Such as "f32[batch=8,3]". */
static const char *describe_port(struct call *call, const struct sizes *sizes,
                                 const struct member *port) {
    struct text text = {.arena = &call->import->arena};
    text_put(&text, taut_dtype_name(dtype_from_onnx(port->declared->elem_type)));
    if (!port->declared->shape) return text_string(&text);
    text_put(&text, "[");
    for (int axis = 0; axis < declared_rank(port); axis++) {
        const char *name = open_name(call, port, axis);
        const int64_t *size = !name   ? &port->declared->shape->dim[axis]->dim_value
                              : sizes ? table_find_name(&sizes->named, name)
                                      : NULL;
        text_format(&text, "%s%s", axis ? "," : "", or_empty(name));
        if (size) text_format(&text, "%s%" PRId64, name ? "=" : "", *size);
    }
    text_put(&text, "]");
    return text_string(&text);
}

/* False if the dimension already has another size. */
static bool set_size(struct call *call, struct sizes *sizes, const char *name, int64_t size) {
    struct arena *arena = &call->import->arena;
    const int64_t *known = table_find_name(&sizes->named, name);
    if (known) return *known == size;
    known = arena_copy(arena, &size, sizeof size);
    return known && table_add_name(arena, &sizes->named, name, known);
}

static bool is_open_dimension(struct call *call, const char *name) {
    const member_list *inputs = &call->import->model->inputs;
    for (int i = 0; i < inputs->count; i++)
        for (int axis = 0; axis < declared_rank(&inputs->items[i]); axis++)
            if (strcmp(or_empty(open_name(call, &inputs->items[i], axis)), name) == 0) return true;
    return false;
}

void read_sizes(struct call *call, struct sizes *sizes, taut_val given) {
    if (given) require_tree_of(call, given, "size");
    for (int i = 0; i < taut_leaf_count(given) && !has_failed(call); i++) {
        const char *name = taut_leaf_path(given, i);
        double size = taut_number_of(taut_leaf(given, i));
        if (!is_open_dimension(call, name))
            refuse_call(call, "no input of the model has an open dimension called \"%s\"", name);
        else if (!(size >= 0 && size <= MAX_ELEMENTS && size == floor(size)))
            refuse_call(call, "the size of \"%s\" is not a whole number from 0 to 2^44", name);
        else
            set_size(call, sizes, name, (int64_t)size);
    }
}

void fit_port(struct call *call, struct sizes *sizes, const char *role, const struct member *port,
              const struct type *type) {
    bool fits = (int)type->dtype == dtype_from_onnx(port->declared->elem_type) &&
                (!port->declared->shape || declared_rank(port) == type->rank);
    for (int axis = 0; fits && axis < declared_rank(port); axis++) {
        const char *name = open_name(call, port, axis);
        fits = name ? !sizes || set_size(call, sizes, name, type->dims[axis])
                    : port->declared->shape->dim[axis]->dim_value == type->dims[axis];
    }
    if (!fits)
        refuse_call(call, "the %s \"%s\" is %s, but the model declares %s", role, port->path,
                    type_name(type).text, describe_port(call, sizes, port));
}

struct type closed_type(struct call *call, const struct sizes *sizes, const struct member *input) {
    struct type type = {.dtype = (enum dtype)dtype_from_onnx(input->declared->elem_type),
                        .rank = declared_rank(input)};
    if (!input->declared->shape)
        refuse_call(call, "the model declares no shape for the input \"%s\"", input->path);
    for (int axis = 0; axis < type.rank; axis++) {
        const char *name = open_name(call, input, axis);
        const int64_t *size = name ? table_find_name(&sizes->named, name)
                                   : &input->declared->shape->dim[axis]->dim_value;
        if (!size)
            refuse_call(call, "the input \"%s\" is %s: give the dimension \"%s\" a size",
                        input->path, describe_port(call, sizes, input), name);
        type.dims[axis] = size ? *size : 1;
    }
    return type;
}
