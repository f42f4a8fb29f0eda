/* RNN, GRU and LSTM. Each direction of each layer is one scan, and the input's share of the gates
 * is one product outside it. */
#include "frontend/library/library.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MAX_LAYERS = 256 };

/* A cell gives the next state from the input's and the hidden state's shares of its gates. */
struct cell {
    const char *name;
    int gates;
    bool has_c;
    taut_val (*step)(const char *site, taut_val from_input, taut_val from_hidden, taut_val state);
};

static taut_val gate(const char *site, taut_val gates, int index, taut_val state) {
    int64_t hidden = taut_dim(taut_get(state, "h"), -1);
    return taut_slice(gates, -1, index * hidden, (index + 1) * hidden);
}

static taut_val tanh_step(const char *site, taut_val from_input, taut_val from_hidden,
                          taut_val state) {
    return taut_set(state, "h", taut_tanh(taut_add(from_input, from_hidden)));
}

static taut_val relu_step(const char *site, taut_val from_input, taut_val from_hidden,
                          taut_val state) {
    return taut_set(state, "h", taut_relu(taut_add(from_input, from_hidden)));
}

static taut_val gru_step(const char *site, taut_val from_input, taut_val from_hidden,
                         taut_val state) {
    taut_val gates = taut_add(from_input, from_hidden);
    taut_val reset = taut_sigmoid(gate(site, gates, 0, state));
    taut_val keep = taut_sigmoid(gate(site, gates, 1, state));
    taut_val recalled = taut_mul(reset, gate(site, from_hidden, 2, state));
    taut_val fresh = taut_tanh(taut_add(gate(site, from_input, 2, state), recalled));
    return taut_set(state, "h", taut_lerp(fresh, taut_get(state, "h"), keep));
}

static taut_val lstm_step(const char *site, taut_val from_input, taut_val from_hidden,
                          taut_val state) {
    taut_val gates = taut_add(from_input, from_hidden);
    taut_val written =
        taut_mul(taut_sigmoid(gate(site, gates, 0, state)), taut_tanh(gate(site, gates, 2, state)));
    taut_val c = taut_add(taut_mul(taut_sigmoid(gate(site, gates, 1, state)), taut_get(state, "c")),
                          written);
    return taut_tree("h", taut_mul(taut_sigmoid(gate(site, gates, 3, state)), taut_tanh(c)), "c",
                     c);
}

static const struct cell *find_cell(const char *site, const char *name, taut_val graph_holder) {
    static const struct cell cells[] = {{"rnn", 1, false, tanh_step},
                                        {"rnn_relu", 1, false, relu_step},
                                        {"gru", 3, false, gru_step},
                                        {"lstm", 4, true, lstm_step}};
    for (int i = 0; name && i < COUNT_OF(cells); i++)
        if (strcmp(cells[i].name, name) == 0) return &cells[i];
    refuse(site, graph_holder, "there is no recurrent cell called \"%s\"", name ? name : "");
    return NULL;
}

/* One direction of one layer. */
struct sweep {
    int layer;
    bool reverse;
};

struct weight_name {
    char text[sizeof "weight_ih_l-2147483648_reverse"];
};

static struct weight_name name_in(struct sweep sweep, const char *kind) {
    struct weight_name name;
    snprintf(name.text, sizeof name.text, "%s_l%d%s", kind, sweep.layer,
             sweep.reverse ? "_reverse" : "");
    return name;
}

taut_val taut_recurrent_init_at(const char *site, const char *cell, taut_val key, taut_dtype dtype,
                                int64_t in, int64_t hidden, int32_t layers, int32_t bidirectional) {
    const struct cell *kind = find_cell(site, cell, key);
    if (!kind || hidden < 1 || hidden > MAX_ELEMENTS || layers < 1 || layers > MAX_LAYERS)
        return refuse(site, key,
                      "taut_recurrent_init: it takes a positive hidden size, and 1 to %d layers",
                      MAX_LAYERS);
    taut_graph *graph = taut_graph_of(key);
    int directions = bidirectional ? 2 : 1;
    int64_t rows = kind->gates * hidden;
    taut_val form = taut_empty(graph), bias = taut_zeros(graph, dtype, rows);
    for (int i = 0; i < layers * directions; i++) {
        struct sweep sweep = {i / directions, i % directions};
        taut_val from_input =
            taut_zeros(graph, dtype, rows, sweep.layer ? directions * hidden : in);
        form = taut_set(form, name_in(sweep, "weight_ih").text, from_input,
                        name_in(sweep, "weight_hh").text, taut_zeros(graph, dtype, rows, hidden),
                        name_in(sweep, "bias_ih").text, bias, name_in(sweep, "bias_hh").text, bias);
    }
    double bound = 1 / sqrt((double)hidden);
    return taut_uniform_like(key, -bound, bound, form);
}

/* Returns the hidden state at each time, and replaces `*state`, which may be NULL, with the last.
 */
static taut_val run_sweep(const char *site, const struct cell *cell, taut_val weights,
                          struct sweep sweep, taut_val x, taut_val *state) {
    taut_val recurrent = taut_get(weights, name_in(sweep, "weight_hh").text), outputs;
    int64_t hidden = taut_dim(recurrent, -1);
    if (taut_dim(recurrent, 0) != cell->gates * hidden)
        refuse(site, x, "taut_%s: the weight %s does not have %d gates", cell->name,
               taut_describe(recurrent), cell->gates);
    taut_val from_input =
        apply_weights(site, cell->name, taut_get(weights, name_in(sweep, "weight_ih").text),
                      taut_find(weights, name_in(sweep, "bias_ih").text), x);
    taut_val zeros = taut_zeros(taut_graph_of(x), taut_dtype_of(x), taut_dim(x, 1), hidden);
    taut_val first = taut_tree("h", *state ? taut_get(*state, "h") : zeros);
    if (cell->has_c) first = taut_set(first, "c", *state ? taut_get(*state, "c") : zeros);

    taut_val carry = taut_scan_begin_at(site, first, taut_dim(x, 0), sweep.reverse);
    taut_val from_hidden =
        apply_weights(site, cell->name, recurrent,
                      taut_find(weights, name_in(sweep, "bias_hh").text), taut_get(carry, "h"));
    carry = cell->step(site, taut_each(from_input), from_hidden, carry);
    *state = taut_scan_end_stack(carry, taut_get(carry, "h"), &outputs);
    return outputs;
}

taut_val taut_recurrent_at(const char *site, const char *cell, taut_val layer, taut_val x,
                           taut_val start) {
    const struct cell *kind = find_cell(site, cell, x);
    if (!kind || taut_rank(x) != 3)
        return refuse(site, taut_graph_of(x) ? x : layer,
                      "taut_%s: %s is not [time, batch, features]", kind ? cell : "recurrent",
                      taut_describe(x));
    int directions = taut_find(layer, "weight_hh_l0_reverse") ? 2 : 1, layers = 1;
    while (layers < MAX_LAYERS &&
           taut_find(layer, name_in((struct sweep){layers, false}, "weight_hh").text))
        layers++;
    if (start && taut_dim(taut_get(start, "h"), 0) != layers * directions)
        return refuse(site, x, "taut_%s: the start %s does not have %d layers and directions", cell,
                      taut_describe(start), layers * directions);
    /* The result of an earlier call may serve as the start. */
    if (start) start = taut_select(start, kind->has_c ? "h|c" : "h");

    taut_val last[2 * MAX_LAYERS], outputs[2];
    for (int i = 0; i < layers * directions; i++) {
        struct sweep sweep = {i / directions, i % directions};
        last[i] = start ? taut_index(start, 0, i) : NULL;
        outputs[sweep.reverse] = run_sweep(site, kind, layer, sweep, x, &last[i]);
        if (i % directions == directions - 1) x = taut_concat_at(site, -1, outputs, directions, 0);
    }
    return taut_set(taut_concat_at(site, 0, last, layers * directions, 1), "output", x);
}
