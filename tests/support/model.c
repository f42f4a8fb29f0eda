#include "tests/support/model.h"

#include <string.h>

taut_graph *model_graph(int64_t hidden, bool training) {
    taut_graph *g = taut_graph_new();
    taut_val x = taut_input(g, "x", TAUT_F32, MODEL_ROWS, MODEL_FEATURES);
    taut_val y = taut_input(g, "y", TAUT_I32, MODEL_ROWS);
    taut_val in = taut_linear_init(taut_seed(g), TAUT_F32, MODEL_FEATURES, hidden);
    taut_val out =
        taut_linear_init(taut_key_fold(taut_seed(g), 1), TAUT_F32, hidden, MODEL_CLASSES);
    taut_val net = taut_state("net", taut_tree("in", in, "out", out));
    x = taut_tanh(taut_linear(taut_get(net, "in"), x));
    if (training) x = taut_dropout(x, taut_step_key(g, "key"), 0.1);
    taut_val loss = taut_cross_entropy(taut_linear(taut_get(net, "out"), x), y);
    taut_output("loss", loss);
    if (!training) return g;

    taut_val rate = taut_state("rate", taut_full(g, 0.01, TAUT_F32));
    taut_val adam = taut_state("adam", taut_optimizer_init("adam", net, rate)), next_adam = adam;
    taut_val gradient = taut_grad(loss, net);
    taut_val next = taut_update("adam", net, gradient, &next_adam, rate);
    taut_assign(rate, taut_sub(rate, taut_mul(taut_vjp(next, rate, gradient), 1e-6)));
    taut_assign(net, next);
    taut_assign(adam, next_adam);
    return g;
}

taut_program *model_program(int64_t hidden, bool training, const char *option_words) {
    return program_from_graph(model_graph(hidden, training), option_words);
}

void fill_batch(struct model_batch *batch, int number) {
    for (int row = 0; row < MODEL_ROWS; row++) {
        batch->y[row] = (row + number) % MODEL_CLASSES;
        for (int i = 0; i < MODEL_FEATURES; i++)
            batch->x[row][i] =
                (float)((row * 7 + i * 13 + number) % 17) / 16 + (float)(i == batch->y[row]);
    }
}

taut_status run_batch(taut_executor *executor, const taut_program *program,
                      struct model_batch *batch) {
    taut_bind_input(executor, program, "x", batch->x, sizeof batch->x);
    taut_bind_input(executor, program, "y", batch->y, sizeof batch->y);
    taut_bind_output(executor, program, "loss", &batch->loss, sizeof batch->loss);
    return taut_run(executor, program);
}

float train_model(taut_store *store, int first, int count) {
    taut_executor *executor = taut_executor_new(store);
    struct model_batch batch = {0};
    for (int i = first; i < first + count; i++) {
        fill_batch(&batch, i);
        ASSERT_EXECUTOR_OK(executor, run_batch(executor, taut_store_program(store, 0), &batch));
    }
    taut_executor_free(executor);
    return batch.loss;
}

static const void *read_state(taut_store *store, const char *name, size_t bytes) {
    void *data = arena_allocate(test_arena, bytes, 1);
    ASSERT_STORE_OK(store, taut_store_read(store, name, data, bytes));
    return data;
}

bool same_state(taut_store *a, taut_store *b) {
    int count = 0;
    for (const taut_tensor *tensor; (tensor = taut_store_tensor(a, count)); count++) {
        const char *name = taut_tensor_name(tensor);
        size_t bytes = taut_tensor_bytes(tensor);
        if (memcmp(read_state(a, name, bytes), read_state(b, name, bytes), bytes) != 0)
            return false;
    }
    return count > 0 && !taut_store_tensor(b, count);
}
