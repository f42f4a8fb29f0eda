/* RNN, GRU and LSTM, each direction as one scan. The input's share of the gates is computed for
 * every step at once, outside it. */
#include "frontend/onnx/operators.h"

#include <string.h>
#include <strings.h>

enum { INPUT, INPUT_WEIGHT, STATE_WEIGHT, BIAS, LENGTHS, FIRST_H, FIRST_C, PEEPHOLES };

enum { MOST_ACTIVATIONS = 3 };
enum activation { SIGMOID, TANH, RELU, ACTIVATION_COUNT };

/* One direction of a layer. */
struct cell {
    int64_t width;
    taut_val weight, bias, peepholes; /* for the state; the last two may be NULL */
    enum activation activations[MOST_ACTIVATIONS];
};

/* From the state {h}, or {h, c}, and the input's share of the gates, to the next state. */
typedef taut_val cell_step(struct call *call, const struct cell *cell, taut_val state,
                           taut_val gates);

struct cell_kind {
    const char *name;
    cell_step *step;
    int gates, activation_count;
    enum activation usual[MOST_ACTIVATIONS];
};

static taut_val activate(struct call *call, const struct cell *cell, int which, taut_val x) {
    enum activation activation = cell->activations[which];
    return activation == SIGMOID ? taut_sigmoid(x)
           : activation == TANH  ? taut_tanh(x)
                                 : taut_relu(x);
}

static taut_val clip(struct call *call, taut_val x) {
    double limit = float_attribute(call, "clip", 0);
    return limit > 0 ? taut_clamp(x, -limit, limit) : x;
}

static taut_val gate_of(struct call *call, const struct cell *cell, taut_val gates, int gate) {
    return taut_slice(gates, -1, gate * cell->width, (gate + 1) * cell->width);
}

/* The state's share of some gates. */
static taut_val recur(struct call *call, const struct cell *cell, taut_val h, int first,
                      int count) {
    int64_t start = first * cell->width, end = start + count * cell->width;
    taut_val y = taut_einsum("bi,oi->bo", h, taut_slice(cell->weight, 0, start, end));
    return cell->bias ? taut_add(y, taut_slice(cell->bias, 0, start, end)) : y;
}

static taut_val rnn_step(struct call *call, const struct cell *cell, taut_val state,
                         taut_val gates) {
    gates = taut_add(gates, recur(call, cell, taut_get(state, "h"), 0, 1));
    return taut_tree("h", activate(call, cell, 0, clip(call, gates)));
}

static taut_val gru_step(struct call *call, const struct cell *cell, taut_val state,
                         taut_val gates) {
    enum { UPDATE, RESET, NEW };
    taut_val h = taut_get(state, "h"), opened[2];
    bool resets_after = int_attribute(call, "linear_before_reset", 0);
    taut_val shares = recur(call, cell, h, 0, resets_after ? 3 : 2);
    for (int gate = UPDATE; gate <= RESET; gate++) {
        taut_val sum =
            taut_add(gate_of(call, cell, gates, gate), gate_of(call, cell, shares, gate));
        opened[gate] = activate(call, cell, 0, clip(call, sum));
    }
    taut_val share = resets_after ? taut_mul(opened[RESET], gate_of(call, cell, shares, NEW))
                                  : recur(call, cell, taut_mul(opened[RESET], h), NEW, 1);
    taut_val sum = taut_add(gate_of(call, cell, gates, NEW), share);
    return taut_tree("h", taut_lerp(activate(call, cell, 1, clip(call, sum)), h, opened[UPDATE]));
}

static taut_val lstm_gate(struct call *call, const struct cell *cell, taut_val gates, int gate,
                          taut_val c) {
    taut_val sum = gate_of(call, cell, gates, gate);
    if (cell->peepholes)
        sum = taut_add(sum, taut_mul(c, gate_of(call, cell, cell->peepholes, gate)));
    return activate(call, cell, 0, clip(call, sum));
}

static taut_val lstm_step(struct call *call, const struct cell *cell, taut_val state,
                          taut_val gates) {
    enum { IN, OUT, FORGET, NEW };
    taut_val c = taut_get(state, "c");
    gates = taut_add(gates, recur(call, cell, taut_get(state, "h"), 0, 4));
    taut_val in = lstm_gate(call, cell, gates, IN, c);
    taut_val kept = int_attribute(call, "input_forget", 0)
                        ? taut_sub(1, in)
                        : lstm_gate(call, cell, gates, FORGET, c);
    taut_val news = activate(call, cell, 1, clip(call, gate_of(call, cell, gates, NEW)));
    c = taut_add(taut_mul(kept, c), taut_mul(in, news));
    return taut_tree("c", c, "h",
                     taut_mul(lstm_gate(call, cell, gates, OUT, c), activate(call, cell, 2, c)));
}

static const struct cell_kind kinds[] = {
    {"rnn", rnn_step, 1, 1, {TANH}},
    {"gru", gru_step, 3, 2, {SIGMOID, TANH}},
    {"lstm", lstm_step, 4, 3, {SIGMOID, TANH, TANH}},
};

/* The whole operator. Its tensors have time first, whatever their layout in the model. */
struct layer {
    const struct cell_kind *kind;
    taut_val x, start; /* `start` is a state with an axis for the directions */
    int64_t width;
};

static enum activation read_activation(struct call *call, const struct cell_kind *kind,
                                       int direction, int which) {
    static const char *const names[ACTIVATION_COUNT] = {"Sigmoid", "Tanh", "Relu"};
    const Onnx__AttributeProto *given = ATTRIBUTE(STRINGS, "activations");
    size_t index = (size_t)direction * kind->activation_count + which;
    if (!given) return kind->usual[which];
    for (int i = 0; index < given->n_strings && i < ACTIVATION_COUNT; i++)
        if (given->strings[index].len == strlen(names[i]) &&
            strncasecmp((const char *)given->strings[index].data, names[i], strlen(names[i])) == 0)
            return (enum activation)i;
    refuse_call(call, "activation %zu is missing, or is not Sigmoid, Tanh or Relu", index + 1);
    return TANH;
}

static taut_val for_direction(struct call *call, int input, int direction) {
    return call->inputs[input] ? taut_index(call->inputs[input], 0, direction) : NULL;
}

/* The last state, with h at every step as "y". Past a sequence's end h stays, and y is 0. */
static taut_val run_direction(struct call *call, const struct layer *layer, int direction,
                              bool backwards) {
    struct cell cell = {.width = layer->width,
                        .weight = for_direction(call, STATE_WEIGHT, direction),
                        .peepholes = for_direction(call, PEEPHOLES, direction)};
    for (int i = 0; i < layer->kind->activation_count; i++)
        cell.activations[i] = read_activation(call, layer->kind, direction, i);
    taut_val gates =
        taut_einsum("tbi,oi->tbo", layer->x, for_direction(call, INPUT_WEIGHT, direction));
    taut_val biases = for_direction(call, BIAS, direction), lengths = call->inputs[LENGTHS];
    if (biases) {
        biases = taut_reshape(biases, 2, taut_dim(gates, -1));
        gates = taut_add(gates, taut_index(biases, 0, 0));
        cell.bias = taut_index(biases, 0, 1);
    }
    taut_val going = lengths ? taut_less(positions_along(call, gates, 0),
                                         taut_unsqueeze(taut_cast(lengths, TAUT_I64), 1))
                             : NULL;

    taut_val state = taut_scan_begin_at(call->site, taut_index(layer->start, 0, direction),
                                        taut_dim(gates, 0), backwards);
    taut_val next = layer->kind->step(call, &cell, state, taut_each(gates));
    taut_val y = taut_get(next, "h"), stacked = NULL;
    if (going) {
        going = taut_each(going);
        next = taut_where(going, next, state);
        y = taut_where(going, y, 0);
    }
    state = taut_scan_end_stack(next, y, &stacked);
    return taut_set(state, "y", stacked);
}

static void check_shapes(struct call *call, const struct layer *layer, int64_t directions) {
    const taut_val *in = call->inputs;
    int64_t width = layer->width, rows = layer->kind->gates * width;
    if (int_attribute(call, "hidden_size", width) != width)
        refuse_call(call, "hidden_size does not match the weight %s",
                    taut_describe(in[STATE_WEIGHT]));
    require_shape(call, in[INPUT_WEIGHT], "W", TAUT_INTS(directions, rows, taut_dim(layer->x, 2)));
    require_shape(call, in[STATE_WEIGHT], "R", TAUT_INTS(directions, rows, width));
    if (in[BIAS]) require_shape(call, in[BIAS], "B", TAUT_INTS(directions, 2 * rows));
    if (in[PEEPHOLES]) require_shape(call, in[PEEPHOLES], "P", TAUT_INTS(directions, 3 * width));
    if (in[LENGTHS])
        require_shape(call, in[LENGTHS], "sequence_lens", TAUT_INTS(taut_dim(layer->x, 1)));
}

/* Exchanges the first two axes if the model has the batch first. */
static taut_val change_layout(struct call *call, taut_val x) {
    return int_attribute(call, "layout", 0) ? taut_transpose(x, 0, 1) : x;
}

static taut_val first_state(struct call *call, const struct layer *layer, int input,
                            int directions) {
    int64_t batch = taut_dim(layer->x, 1);
    if (!call->inputs[input])
        return taut_zeros(call->import->graph, taut_dtype_of(layer->x), directions, batch,
                          layer->width);
    taut_val state = change_layout(call, call->inputs[input]);
    require_shape(call, state, "the initial state", TAUT_INTS(directions, batch, layer->width));
    return state;
}

taut_val import_recurrent(struct call *call) {
    enum { FORWARD, REVERSE, BOTH };
    int way = CHOICE("direction", "forward", "reverse", "bidirectional");
    int directions = way == BOTH ? 2 : 1;
    require_axes(call, call->inputs[INPUT], 3, 3);
    struct layer layer = {kinds, change_layout(call, call->inputs[INPUT]), NULL,
                          taut_dim(call->inputs[STATE_WEIGHT], -1)};
    while (strcmp(layer.kind->name, call->detail) != 0) layer.kind++;
    check_shapes(call, &layer, directions);
    bool has_c = layer.kind->step == lstm_step;
    layer.start = taut_tree("h", first_state(call, &layer, FIRST_H, directions));
    if (has_c)
        layer.start = taut_set(layer.start, "c", first_state(call, &layer, FIRST_C, directions));

    taut_val each[2] = {run_direction(call, &layer, 0, way == REVERSE)};
    if (way == BOTH) each[1] = run_direction(call, &layer, 1, true);
    taut_val all = taut_concat_at(call->site, 0, each, directions, 1);
    call->outputs[1] = change_layout(call, taut_get(all, "h"));
    if (has_c) call->outputs[2] = change_layout(call, taut_get(all, "c"));
    taut_val y = taut_get(all, "y");
    return int_attribute(call, "layout", 0) ? taut_permute(y, 2, 1, 0, 3) : taut_transpose(y, 0, 1);
}
