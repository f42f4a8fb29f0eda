/* Reductions, running sums and losses. */
#include "frontend/onnx/operators.h"

#include <string.h>

static bool is_kind(const struct call *call, const char *kind) {
    return strcmp(call->detail, kind) == 0;
}

static taut_val reduce_as_named(struct call *call, taut_val x, struct ints axes, bool keep) {
    if (is_kind(call, "sum_abs")) return reduce_over(call, "sum", taut_abs(x), axes, keep);
    if (is_kind(call, "sum_square")) return reduce_over(call, "sum", taut_square(x), axes, keep);
    if (is_kind(call, "log_sum")) return taut_log(reduce_over(call, "sum", x, axes, keep));
    return reduce_over(call, call->detail, x, axes, keep);
}

taut_val import_reduce(struct call *call) {
    taut_val x = call->inputs[0];
    taut_dtype dtype = taut_dtype_of(x);
    struct ints axes = ints_given(call, 1, "axes");
    if (!axes.count && !int_attribute(call, "noop_with_empty_axes", 0))
        axes = ints_between(call, 0, taut_rank(x));
    bool needs_floats = is_kind(call, "mean") || is_kind(call, "norm") ||
                        is_kind(call, "log_sum") || is_kind(call, "logsumexp");
    if (needs_floats && !is_float(x)) x = taut_cast(x, TAUT_F64);
    if (taut_dtype_of(x) == TAUT_BOOL) x = taut_cast(x, TAUT_U8);
    return taut_cast(reduce_as_named(call, x, axes, int_attribute(call, "keepdims", 1) != 0),
                     dtype);
}

taut_val import_arg_extreme(struct call *call) {
    taut_val x = call->inputs[0];
    struct ints axis = new_ints(call, 1, int_attribute(call, "axis", 0));
    bool last = int_attribute(call, "select_last_index", 0);
    taut_val found = reduce_over(call, call->detail, last ? view_with(call, "flip", x, axis) : x,
                                 axis, int_attribute(call, "keepdims", 1) != 0);
    found = taut_cast(found, TAUT_I64);
    return last ? taut_sub(taut_dim(x, int_attribute(call, "axis", 0)) - 1, found) : found;
}

taut_val import_cumsum(struct call *call) {
    taut_val x = call->inputs[0];
    struct ints axes = known_ints(call, 1);
    if (!require_count(call, axes, 1, "axes")) return x;
    int axis = axis_within(call, axes.items[0], taut_rank(x));
    int shift = int_attribute(call, "exclusive", 0) && taut_dim(x, axis) > 0;
    bool reverse = int_attribute(call, "reverse", 0);
    x = reverse ? pad_axis(call, x, axis, -shift, shift, 0)
                : pad_axis(call, x, axis, shift, -shift, 0);
    return taut_cumsum_at(call->site, x, axis, reverse);
}

taut_val import_class_loss(struct call *call) {
    taut_val scores = call->inputs[0], labels = call->inputs[1];
    taut_val settings = taut_empty(call->import->graph);
    if (call->inputs[2]) settings = taut_set(settings, "weight", call->inputs[2]);
    if (ATTRIBUTE(INT, "ignore_index"))
        settings = taut_set(settings, "ignore_index", int_attribute(call, "ignore_index", 0));
    if (is_float(labels))
        refuse_call(call, "the labels are %s, not integers", taut_describe(labels));
    const char *reduction = string_attribute(call, "reduction", "mean");
    require_axes(call, scores, 2, MAX_RANK);
    if (!is_kind(call, "logits"))
        return taut_nll_loss_at(call->site, scores, labels, 1, settings, reduction);
    call->outputs[1] = taut_log_softmax(scores, 1);
    return taut_cross_entropy_at(call->site, scores, labels, 1, settings, reduction);
}
