/* Normalisation, and dropout: the operators that may act otherwise in training. */
#include "frontend/onnx/operators.h"

#include <inttypes.h>

enum { RUNNING_MEAN = 3, RUNNING_VARIANCE };

static taut_val scale_and_bias(struct call *call) {
    return taut_tree("weight", call->inputs[1], "bias", call->inputs[2]);
}

/* As PyTorch does, with the unbiased variance. A layer that is used twice is updated twice. */
static void update_buffers(struct call *call, double momentum) {
    taut_val *mean = table_find_name(call->import->buffers, call->node->input[RUNNING_MEAN]);
    taut_val *variance =
        table_find_name(call->import->buffers, call->node->input[RUNNING_VARIANCE]);
    if (!mean || !variance) {
        refuse_call(call, "its running statistics are computed, not stored, so cannot be updated");
        return;
    }
    taut_val next = taut_running_update_at(
        call->site, taut_tree("running_mean", *mean, "running_var", *variance), call->inputs[0],
        1 - momentum);
    *mean = taut_get(next, "running_mean");
    *variance = taut_get(next, "running_var");
}

/* ONNX's own outputs use the biased variance. */
static void set_running_outputs(struct call *call, bool from_batch, double momentum) {
    taut_val x = taut_stop_gradient(taut_move_axis(call->inputs[0], 1, 0));
    struct ints others = ints_between(call, 1, taut_rank(x));
    for (int i = 0; i < 2; i++) {
        taut_val running = call->inputs[RUNNING_MEAN + i];
        taut_val batch = reduce_over(call, i ? "variance" : "mean", x, others, false);
        call->outputs[1 + i] = from_batch ? taut_lerp(batch, running, momentum) : running;
    }
}

taut_val import_batch_norm(struct call *call) {
    const taut_val *in = call->inputs;
    taut_val setting = call->import->batch_statistics;
    /* Before opset 14, only its outputs said that it was in training mode. */
    bool has_outputs = call->node->n_output > 1;
    bool from_batch = setting ? taut_number_of(setting) != 0
                              : int_attribute(call, "training_mode", has_outputs) != 0;
    double momentum = float_attribute(call, "momentum", 0.9);
    if (from_batch && call->import->buffers) update_buffers(call, momentum);
    if (has_outputs) set_running_outputs(call, from_batch, momentum);
    call->import->has_batch_norm = true;
    double eps = float_attribute(call, "epsilon", 1e-5);
    if (from_batch) return taut_batch_norm_at(call->site, scale_and_bias(call), in[0], eps);
    taut_val running =
        taut_tree("running_mean", in[RUNNING_MEAN], "running_var", in[RUNNING_VARIANCE]);
    return taut_batch_norm_eval_at(call->site, scale_and_bias(call), running, in[0], eps);
}

taut_val import_group_norm(struct call *call) {
    taut_val x = call->inputs[0];
    int64_t groups = *call->detail ? taut_dim(x, 1) : required_int(call, "num_groups");
    return taut_group_norm_at(call->site, scale_and_bias(call), x, groups,
                              float_attribute(call, "epsilon", 1e-5));
}

/* Not taut_layer_norm, because here the scale may broadcast, and the statistics are outputs. */
taut_val import_layer_norm(struct call *call) {
    taut_val x = call->inputs[0], bias = call->inputs[2];
    int first = axis_within(call, int_attribute(call, "axis", -1), taut_rank(x));
    struct ints axes = ints_between(call, first, taut_rank(x));
    taut_val mean = reduce_over(call, "mean", x, axes, true);
    if (*call->detail) x = taut_sub(x, mean);
    taut_val factor = taut_rsqrt(taut_add(reduce_over(call, "mean", taut_square(x), axes, true),
                                          float_attribute(call, "epsilon", 1e-5)));
    if (call->node->n_output > 1) {
        call->outputs[1] = taut_cast(mean, dtype_attribute(call, "stash_type", TAUT_F32));
        call->outputs[2] = taut_cast(factor, dtype_attribute(call, "stash_type", TAUT_F32));
    }
    x = taut_mul(taut_mul(x, factor), call->inputs[1]);
    return bias ? taut_add(x, bias) : x;
}

taut_val import_lp_norm(struct call *call) {
    taut_val x = call->inputs[0];
    int64_t axis = int_attribute(call, "axis", -1), p = int_attribute(call, "p", 2);
    if (p != 1 && p != 2) return refuse_call(call, "p is %" PRId64 ", not 1 or 2", p);
    taut_val norm = p == 1 ? taut_sum_keep(taut_abs(x), axis) : taut_norm_keep(x, axis);
    return taut_div(x, taut_where(taut_equal(norm, 0), 1, norm));
}

taut_val import_mean_variance_norm(struct call *call) {
    taut_val x = call->inputs[0];
    struct ints axes = ints_attribute(call, "axes");
    int64_t usual[] = {0, 2, 3};
    if (!axes.count)
        axes = ATTRIBUTE(INTS, "axes") ? ints_between(call, 0, taut_rank(x))
                                       : (struct ints){usual, COUNT_OF(usual)};
    taut_val spread = taut_sqrt(reduce_over(call, "variance", x, axes, true));
    return taut_div(taut_sub(x, reduce_over(call, "mean", x, axes, true)),
                    taut_add(spread, float_attribute(call, "epsilon", 1e-9)));
}

taut_val import_dropout(struct call *call) {
    struct import *import = call->import;
    taut_val x = call->inputs[0], factors = taut_ones_like(x);
    import->has_dropout = true;
    bool training =
        (import->dropout ? taut_number_of(import->dropout) : known_number(call, 2, 0)) != 0;
    double rate = training ? known_number(call, 1, float_attribute(call, "ratio", 0.5)) : 0;
    if (rate != 0 && !import->key)
        return refuse_call(call, "dropout in training mode needs a key among the settings; or "
                                 "export the model in evaluation mode");
    if (rate != 0) {
        taut_val key = taut_key_fold(import->key, import->keys_used);
        import->keys_used++;
        factors = taut_dropout_at(call->site, factors, key, rate);
        x = taut_mul(x, factors);
    }
    call->outputs[1] = taut_cast(factors, import->model->opset < 10 ? taut_dtype_of(x) : TAUT_BOOL);
    return x;
}
