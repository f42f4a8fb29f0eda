/* Activations, and softmax with its relatives. */
#include "frontend/onnx/operators.h"

#include <string.h>

taut_val import_activation(struct call *call) {
    return taut_activation_at(call->site, call->detail, call->inputs[0], call->inputs[1]);
}

taut_val import_leaky_relu(struct call *call) {
    return taut_leaky_relu(call->inputs[0], float_attribute(call, "alpha", 0.01));
}

taut_val import_elu(struct call *call) {
    return taut_elu(call->inputs[0], float_attribute(call, "alpha", 1));
}

taut_val import_selu(struct call *call) {
    return taut_mul(taut_elu(call->inputs[0], float_attribute(call, "alpha", 1.6732632423543772)),
                    float_attribute(call, "gamma", 1.0507009873554805));
}

taut_val import_celu(struct call *call) {
    taut_val x = call->inputs[0];
    double alpha = float_attribute(call, "alpha", 1);
    return taut_where(taut_greater(x, 0), x, taut_mul(alpha, taut_expm1(taut_div(x, alpha))));
}

taut_val import_gelu(struct call *call) {
    taut_val x = call->inputs[0];
    return CHOICE("approximate", "none", "tanh") ? taut_gelu_tanh(x) : taut_gelu(x);
}

taut_val import_swish(struct call *call) {
    taut_val x = call->inputs[0];
    return taut_mul(x, taut_sigmoid(taut_mul(x, float_attribute(call, "alpha", 1))));
}

static taut_val ramp(struct call *call, double slope, double offset) {
    return taut_clamp(taut_add(taut_mul(call->inputs[0], slope), offset), 0, 1);
}

taut_val import_hard_sigmoid(struct call *call) {
    return ramp(call, float_attribute(call, "alpha", 0.2), float_attribute(call, "beta", 0.5));
}

taut_val import_hard_swish(struct call *call) {
    return taut_mul(call->inputs[0], ramp(call, 1.0 / 6, 0.5));
}

taut_val import_softsign(struct call *call) {
    return taut_div(call->inputs[0], taut_add(1, taut_abs(call->inputs[0])));
}

taut_val import_thresholded_relu(struct call *call) {
    taut_val x = call->inputs[0];
    return taut_where(taut_greater(x, float_attribute(call, "alpha", 1)), x, 0);
}

taut_val import_shrink(struct call *call) {
    taut_val given = call->inputs[0], x = is_float(given) ? given : taut_cast(given, TAUT_F64);
    double bias = float_attribute(call, "bias", 0), limit = float_attribute(call, "lambd", 0.5);
    taut_val above = taut_where(taut_greater(x, limit), taut_sub(x, bias), 0);
    return taut_cast(taut_where(taut_less(x, -limit), taut_add(x, bias), above),
                     taut_dtype_of(given));
}

static taut_val softmax_along(struct call *call, taut_val x, int axis) {
    if (strcmp(call->detail, "hard") != 0)
        return taut_softmax_at(call->site, x, axis, strcmp(call->detail, "log") == 0);
    taut_val first = taut_cast(taut_unsqueeze(taut_argmax_axes(x, axis), axis), TAUT_I64);
    return taut_cast(taut_equal(first, positions_along(call, x, axis)), taut_dtype_of(x));
}

/* Before opset 13, these work over all the axes from `axis` on. */
taut_val import_softmax(struct call *call) {
    taut_val x = call->inputs[0];
    bool joins_axes = call->import->model->opset < 13;
    int axis = axis_within(call, int_attribute(call, "axis", joins_axes ? 1 : -1), taut_rank(x));
    if (!joins_axes) return softmax_along(call, x, axis);
    struct type shape = type_of_tensor(call, x);
    return reshape_to(call, softmax_along(call, taut_flatten(x, axis), axis), &shape);
}
