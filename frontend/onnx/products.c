/* Matrix products and attention. */
#include "frontend/onnx/operators.h"

#include <inttypes.h>
#include <math.h>

taut_val import_matmul(struct call *call) {
    return taut_matmul(call->inputs[0], call->inputs[1]);
}

static taut_val scale_by(struct call *call, taut_val x, double factor) {
    return factor == 1 ? x : taut_mul(x, factor);
}

taut_val import_gemm(struct call *call) {
    taut_val a = call->inputs[0], b = call->inputs[1], c = call->inputs[2];
    require_axes(call, b, 2, 2);
    if (int_attribute(call, "transA", 0) && taut_rank(a) > 1) a = taut_transpose(a, -1, -2);
    if (int_attribute(call, "transB", 0)) b = taut_transpose(b, 0, 1);
    taut_val y = scale_by(call, taut_matmul(a, b), float_attribute(call, "alpha", 1));
    double beta = float_attribute(call, "beta", 1);
    if (!c || beta == 0) return y;
    struct type type = type_of_tensor(call, y);
    return taut_add(y, view_with(call, "broadcast_to", scale_by(call, c, beta),
                                 (struct ints){type.dims, type.rank}));
}

taut_val import_einsum(struct call *call) {
    return taut_einsum_at(call->site, string_attribute(call, "equation", ""), call->inputs,
                          (int)call->node->n_input);
}

/* To [batch, heads, time, width], from that or from [batch, time, heads * width]. */
static taut_val split_heads(struct call *call, taut_val x, const char *heads) {
    if (!require_axes(call, x, 3, 4) || taut_rank(x) == 4) return x;
    x = taut_reshape(x, taut_dim(x, 0), taut_dim(x, 1), required_int(call, heads), -1);
    return taut_transpose(x, 1, 2);
}

/* Keys or values: puts any past ones first, and repeats each head for the queries that share it. */
static taut_val memory_for(struct call *call, taut_val query, int which) {
    taut_val x = split_heads(call, call->inputs[which], "kv_num_heads");
    taut_val past = call->inputs[3 + which];
    if (past) x = taut_concat(2, past, x);
    call->outputs[which] = x;
    int64_t heads = taut_dim(query, 1), own = taut_dim(x, 1);
    if (own == 0 || heads % own)
        return refuse_call(call, "%" PRId64 " heads cannot share %" PRId64, heads, own);
    struct type type = type_of_tensor(call, x);
    x = taut_broadcast_to(taut_unsqueeze(x, 2), type.dims[0], own, heads / own, type.dims[2],
                          type.dims[3]);
    type.dims[1] = heads;
    return reshape_to(call, x, &type);
}

static taut_val attention_mask(struct call *call, taut_val query, taut_val key) {
    taut_val mask = call->inputs[3], past = call->inputs[4];
    if (!int_attribute(call, "is_causal", 0)) return mask;
    taut_val now = taut_add(positions_along(call, query, 2), past ? taut_dim(past, 2) : 0);
    taut_val allowed =
        taut_less_equal(taut_arange(call->import->graph, TAUT_I64, taut_dim(key, 2)), now);
    if (!mask) return allowed;
    return is_float(mask) ? taut_where(allowed, mask, -INFINITY) : taut_and(allowed, mask);
}

taut_val import_attention(struct call *call) {
    if (float_attribute(call, "softcap", 0) != 0)
        return refuse_call(call, "softcap is not supported");
    taut_val query = split_heads(call, call->inputs[0], "q_num_heads");
    taut_val key = memory_for(call, query, 1), value = memory_for(call, query, 2);
    /* taut_attention divides by the root of the width, which is ONNX's default too. */
    if (ATTRIBUTE(FLOAT, "scale"))
        query = taut_mul(query, float_attribute(call, "scale", 1) * sqrt(taut_dim(query, -1)));
    taut_val y = taut_attention(query, key, value, attention_mask(call, query, key));
    return taut_rank(call->inputs[0]) == 4 ? y : taut_flatten(taut_transpose(y, 1, 2), 2);
}
