/* Splitting and joining, with the sequences of tensors that exporters use for them. */
#include "frontend/onnx/operators.h"

#include <inttypes.h>

enum { MOST_PARTS = 1 << 16 };

taut_val import_concat(struct call *call) {
    return taut_concat_at(call->site, required_int(call, "axis"), call->inputs,
                          (int)call->node->n_input, 0);
}

/* The last parts are shorter if need be. */
static struct ints equal_sizes(struct call *call, int64_t length, int64_t size, int64_t count) {
    if (count > MOST_PARTS) refuse_call(call, "there are more than %d parts", MOST_PARTS);
    struct ints sizes = new_ints(call, has_failed(call) ? 0 : (int)count, 0);
    for (int i = 0; i < sizes.count; i++) sizes.items[i] = MAX(MIN(size, length - i * size), 0);
    return sizes;
}

static void split_axis(struct call *call, int64_t axis, struct ints sizes, taut_val *parts) {
    taut_val x = call->inputs[0];
    int64_t start = 0, length = taut_dim(x, axis);
    int count = 0;
    for (; count < sizes.count && sizes.items[count] >= 0 && sizes.items[count] <= length - start;
         start += sizes.items[count++])
        parts[count] = taut_slice(x, axis, start, start + sizes.items[count]);
    if (count < sizes.count || start != length)
        refuse_call(call, "the parts do not add up to axis %" PRId64 " of %s", axis,
                    taut_describe(x));
}

taut_val import_split(struct call *call) {
    int count = (int)call->node->n_output;
    int64_t axis = int_attribute(call, "axis", 0), length = taut_dim(call->inputs[0], axis);
    struct ints sizes = ints_given(call, 1, "split");
    if (count == 0 || int_attribute(call, "num_outputs", count) != count)
        return refuse_call(call, "num_outputs is not the number of its outputs");
    if (!sizes.count) {
        bool may_be_uneven = ATTRIBUTE(INT, "num_outputs") != NULL;
        sizes = equal_sizes(call, length, may_be_uneven ? divide_up(length, count) : length / count,
                            count);
    }
    if (require_count(call, sizes, count, "sizes")) split_axis(call, axis, sizes, call->outputs);
    return call->outputs[0];
}

taut_val import_split_to_sequence(struct call *call) {
    int64_t axis = int_attribute(call, "axis", 0), length = taut_dim(call->inputs[0], axis);
    struct ints sizes = known_ints(call, 1);
    if (!call->inputs[1] || taut_rank(call->inputs[1]) == 0) {
        int64_t size = sizes.count ? MIN(sizes.items[0], MAX_ELEMENTS) : 1;
        if (size < 1) return refuse_call(call, "a part cannot have size %" PRId64, size);
        sizes = equal_sizes(call, length, size, divide_up(length, size));
    }
    taut_val *parts = ARENA_ARRAY(&call->import->arena, taut_val, sizes.count);
    if (parts) split_axis(call, axis, sizes, parts);
    taut_val sequence = sequence_of(call, parts, has_failed(call) ? 0 : sizes.count);
    bool keeps_axis = call->inputs[1] || int_attribute(call, "keepdims", 1);
    return keeps_axis ? sequence : taut_squeeze(sequence, axis);
}

taut_val import_sequence_construct(struct call *call) {
    return sequence_of(call, call->inputs, (int)call->node->n_input);
}

taut_val import_sequence_at(struct call *call) {
    int count = taut_leaf_count(call->inputs[0]);
    double position = known_number(call, 1, 0);
    if (!(position >= -count && position < count))
        return refuse_call(call, "a sequence of %d has no position %.0f", count, position);
    return taut_leaf(call->inputs[0], (int)(position < 0 ? position + count : position));
}

taut_val import_concat_from_sequence(struct call *call) {
    int count = taut_leaf_count(call->inputs[0]);
    taut_val *parts = ARENA_ARRAY(&call->import->arena, taut_val, count);
    if (!count || !parts) return refuse_call(call, "the sequence is empty");
    for (int i = 0; i < count; i++) parts[i] = taut_leaf(call->inputs[0], i);
    return taut_concat_at(call->site, required_int(call, "axis"), parts, count,
                          int_attribute(call, "new_axis", 0) != 0);
}
