/* The operators whose results are known at import. */
#include "frontend/onnx/operators.h"

#include <math.h>

static taut_val tensor_attribute(struct call *call) {
    const Onnx__AttributeProto *value = ATTRIBUTE(TENSOR, "value");
    return value && value->t ? stored_tensor(call, value->t) : NULL;
}

taut_val import_constant(struct call *call) {
    const Onnx__AttributeProto *value = NULL;
    if ((value = ATTRIBUTE(FLOAT, "value_float")))
        return constant_tensor(call, &(struct type){.dtype = DTYPE_F32}, &value->f);
    if ((value = ATTRIBUTE(INT, "value_int")))
        return constant_tensor(call, &(struct type){.dtype = DTYPE_I64}, &value->i);
    if ((value = ATTRIBUTE(FLOATS, "value_floats")))
        return constant_tensor(call, &(struct type){DTYPE_F32, 1, {(int64_t)value->n_floats}},
                               value->floats);
    if (ATTRIBUTE(INTS, "value_ints")) return ints_tensor(call, ints_attribute(call, "value_ints"));
    taut_val tensor = tensor_attribute(call);
    return tensor ? tensor : refuse_call(call, "it has no value");
}

taut_val import_constant_of_shape(struct call *call) {
    taut_val value = tensor_attribute(call);
    value = value ? reshape_to(call, value, &(struct type){0})
                  : taut_zeros(call->import->graph, TAUT_F32);
    return view_with(call, "broadcast_to", value, known_ints(call, 0));
}

taut_val import_shape(struct call *call) {
    struct type type = type_of_tensor(call, call->inputs[0]);
    return taut_slice(ints_tensor(call, (struct ints){type.dims, type.rank}), 0,
                      int_attribute(call, "start", 0), int_attribute(call, "end", type.rank));
}

taut_val import_size(struct call *call) {
    return taut_full(call->import->graph, (double)taut_size(call->inputs[0]), TAUT_I64);
}

taut_val import_range(struct call *call) {
    taut_dtype dtype = taut_dtype_of(call->inputs[0]);
    double start = known_number(call, 0, 0), step = known_number(call, 2, 1);
    double steps = (known_number(call, 1, 0) - start) / step;
    /* In f32, as ONNX counts them: 0 to 1 by 0.1 is ten steps, whichever way 0.1 was rounded. */
    if (dtype == TAUT_F32) steps = scalar_from_double(DTYPE_F32, steps).real;
    if (step == 0 || !(steps <= MAX_ELEMENTS)) return refuse_call(call, "the range has no end");
    taut_val counts = taut_arange(call->import->graph, dtype, (int64_t)ceil(MAX(steps, 0)));
    return taut_add(taut_mul(counts, step), reshape_to(call, call->inputs[0], &(struct type){0}));
}

taut_val import_eye_like(struct call *call) {
    taut_val x = call->inputs[0];
    require_axes(call, x, 2, 2);
    taut_val offsets = taut_sub(positions_along(call, x, 1), positions_along(call, x, 0));
    return taut_cast(taut_equal(offsets, int_attribute(call, "k", 0)),
                     dtype_attribute(call, "dtype", taut_dtype_of(x)));
}
