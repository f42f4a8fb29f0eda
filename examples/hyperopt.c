/* A network learns Fashion-MNIST by Adam, while Adam's rate and betas learn by SGD, as in "Gradient
 * Descent: The Ultimate Optimizer" (Chandra, Xie, Ragan-Kelley and Meijer, 2022).
 *
 * The loss depends on Adam's settings through the latest update. So each step starts by making that
 * update, from the gradient that the step before left in the state, and one backward pass then
 * reaches both the weights and the settings. */
#include "common/console.h"
#include "common/images.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <taut/taut.h>

enum { BATCH = 256, PIXELS = 784, HIDDEN = 128, CLASSES = 10 };

static taut_val init_network(taut_graph *g) {
    taut_val key = taut_seed(g);
    return taut_tree("hidden", taut_linear_init(taut_key_fold(key, 0), TAUT_F32, PIXELS, HIDDEN),
                     "out", taut_linear_init(taut_key_fold(key, 1), TAUT_F32, HIDDEN, CLASSES));
}

static taut_val network(taut_val weights, taut_val pixels) {
    taut_val x = taut_div(taut_cast(pixels, TAUT_F32), 255);
    x = taut_tanh(taut_linear(taut_get(weights, "hidden"), x));
    return taut_tanh(taut_linear(taut_get(weights, "out"), x));
}

/* The betas are kept in (0, 1) by being (tanh r + 1) / 2. */
static taut_val adam_settings(taut_val hyper) {
    taut_val betas = taut_div(taut_add(taut_tanh(hyper), 1), 2);
    return taut_tree("lr", taut_get(hyper, "rate"), "beta1", taut_get(betas, "r1"), "beta2",
                     taut_get(betas, "r2"));
}

static taut_val init_state(taut_val weights, double rate) {
    taut_graph *g = taut_graph_of(weights);
    taut_dtype real = taut_dtype_of(weights);
    taut_val hyper =
        taut_tree("rate", taut_full(g, rate, real), "r1", taut_full(g, atanh(2 * 0.9 - 1), real),
                  "r2", taut_full(g, atanh(2 * 0.999 - 1), real));
    taut_val adam = taut_optimizer_init("adam", weights, adam_settings(hyper));
    adam = taut_set(adam, "exp_avg_sq", taut_full_like(weights, 1e-8));
    return taut_tree("weights", weights, "gradient", taut_zeros_like(weights), "adam", adam,
                     "hyper", hyper, "started", taut_zeros(g, TAUT_BOOL));
}

/* The weights after the update that is due, and in `*adam` Adam's state after it. */
static taut_val current_weights(taut_val state, taut_val *adam) {
    taut_val before = *adam = taut_get(state, "adam");
    taut_val weights = taut_update("adam", taut_get(state, "weights"), taut_get(state, "gradient"),
                                   adam, adam_settings(taut_get(state, "hyper")));
    /* None is due before the first step: a gradient of zero then leaves the weights alone. */
    *adam = taut_where(taut_get(state, "started"), *adam, before);
    return taut_var(weights);
}

static void descend(taut_val state, taut_val weights, taut_val adam, taut_val loss, double rate) {
    taut_val hyper = taut_get(state, "hyper");
    taut_val slopes = taut_grad(loss, taut_tree("weights", weights, "hyper", hyper));
    taut_assign(hyper, taut_sub(hyper, taut_mul(taut_get(slopes, "hyper"), rate)));
    taut_assign(taut_get(state, "gradient"), taut_get(slopes, "weights"));
    taut_assign(taut_get(state, "weights"), weights);
    taut_assign(taut_get(state, "adam"), adam);
    taut_assign(taut_get(state, "started"), taut_ones(taut_graph_of(loss), TAUT_BOOL));
}

/* Its result is the loss when training, and otherwise the number of right answers. */
static taut_graph *trace(int64_t rows, bool training) {
    taut_graph *g = taut_graph_new();
    taut_val pixels = taut_input(g, "images", TAUT_U8, rows, PIXELS);
    taut_val labels = taut_cast(taut_input(g, "labels", TAUT_U8, rows), TAUT_I32);
    taut_val state = taut_state("", init_state(init_network(g), 1e-3)), adam;
    taut_val weights = current_weights(state, &adam);
    taut_val scores = network(weights, pixels);
    if (training) {
        taut_val loss = taut_cross_entropy(scores, labels);
        descend(state, weights, adam, loss, 1e-5);
        taut_output("result", loss);
    } else {
        taut_val right = taut_equal(taut_argmax_axes(scores, 1), labels);
        taut_output("result", taut_sum(taut_cast(right, TAUT_F32)));
    }
    return g;
}

/* The rest is the host. Shapes are static, so an epoch's short last batch has its own program. */

enum { TRAIN, TRAIN_LAST, EVALUATE, PROGRAMS };

struct trainer {
    int64_t rows[PROGRAMS];
    taut_program *programs[PROGRAMS];
    taut_store *store;
    taut_executor *executor;
};

static struct trainer choose_batches(int64_t training_images, int64_t test_images) {
    struct trainer trainer = {.rows = {BATCH, (training_images - 1) % BATCH + 1, BATCH}};
    while (test_images % trainer.rows[EVALUATE]) trainer.rows[EVALUATE]--;
    return trainer;
}

static void compile(struct trainer *trainer, const taut_options *options, uint64_t seed) {
    for (int i = 0; i < PROGRAMS; i++) {
        taut_graph *g = trace(trainer->rows[i], i != EVALUATE);
        trainer->programs[i] = taut_compile(g, options);
        if (!trainer->programs[i]) quit("%s", taut_graph_error(g));
        taut_graph_free(g);
    }
    trainer->store = taut_store_new(trainer->programs, PROGRAMS, seed);
    trainer->executor = taut_executor_new(trainer->store);
}

static float run(const struct trainer *trainer, int which, const struct images *set, int64_t row) {
    taut_executor *executor = trainer->executor;
    taut_program *program = trainer->programs[which];
    int64_t rows = trainer->rows[which];
    float result;
    taut_bind_input(executor, program, "images", set->pixels + row * PIXELS, rows * PIXELS);
    taut_bind_input(executor, program, "labels", set->labels + row, rows);
    taut_bind_output(executor, program, "result", &result, sizeof result);
    if (taut_run(executor, program) != TAUT_OK) quit("%s", taut_executor_error(executor));
    return result;
}

static double read_scalar(taut_store *store, const char *name) {
    float value;
    if (taut_store_read(store, name, &value, sizeof value)) quit("%s", taut_store_error(store));
    return value;
}

static void run_epoch(const struct trainer *trainer, int64_t epoch, const struct images *training,
                      const struct images *test) {
    double loss = 0, right = 0;
    for (int64_t row = 0; row < training->count;) {
        int which = row + BATCH < training->count ? TRAIN : TRAIN_LAST;
        loss += (double)run(trainer, which, training, row) * trainer->rows[which];
        row += trainer->rows[which];
        show_progress(row, training->count, loss / row);
    }
    for (int64_t row = 0; row < test->count; row += trainer->rows[EVALUATE])
        right += run(trainer, EVALUATE, test, row);
    printf("epoch %lld: loss %.4f, test accuracy %.2f%%, rate %.6f, betas %.6f and %.6f\n",
           (long long)epoch, loss / training->count, 100 * right / test->count,
           read_scalar(trainer->store, "hyper.rate"),
           (tanh(read_scalar(trainer->store, "hyper.r1")) + 1) / 2,
           (tanh(read_scalar(trainer->store, "hyper.r2")) + 1) / 2);
    fflush(stdout);
}

/* For the `taut` command, and for examples/aot. */
static int save_ir(const char *folder) {
    static const char *const names[PROGRAMS] = {"train", "train_last", "evaluate"};
    struct trainer trainer = choose_batches(60000, 10000);
    for (int i = 0; i < PROGRAMS; i++) {
        char path[FILENAME_MAX];
        snprintf(path, sizeof path, "%s/%s.taut", folder, names[i]);
        taut_graph *g = trace(trainer.rows[i], i != EVALUATE);
        if (taut_graph_save(g, path) != TAUT_OK) quit("%s", taut_graph_error(g));
        taut_graph_free(g);
    }
    return 0;
}

int main(int argc, char **argv) {
    const char *data = FASHION_MNIST, *device = "cpu", *checkpoint = NULL, *ir_folder = NULL;
    int64_t epochs = 5, seed = 0, threads = 0;
    const struct flag flags[] = {
        {"data", "a folder of IDX files", .text = &data},
        {"epochs", "passes over the training images", .number = &epochs},
        {"seed", "of the weights and the shuffles", .number = &seed},
        {"device", "cpu or cuda", .text = &device},
        {"threads", "0 for one on each core", .number = &threads},
        {"save", "a file for the final state", .text = &checkpoint},
        {"save-ir", "a folder for the programs as IR text; nothing is run", .text = &ir_folder},
        {0},
    };
    read_flags(argc, argv, flags);
    if (ir_folder) return save_ir(ir_folder);

    struct images training = read_images(data, "train"), test = read_images(data, "t10k");
    if (training.pixels_each != PIXELS || test.pixels_each != PIXELS)
        quit("the images in %s must have %d pixels each", data, PIXELS);
    taut_options *options = taut_options_new();
    taut_options_set(options, "device", device);
    taut_options_set_int(options, "threads", threads);
    struct trainer trainer = choose_batches(training.count, test.count);
    compile(&trainer, options, seed);
    fputs(taut_program_report(trainer.programs[TRAIN]), stdout);

    uint64_t order = seed;
    for (int64_t epoch = 1; epoch <= epochs; epoch++) {
        shuffle_images(&training, &order);
        run_epoch(&trainer, epoch, &training, &test);
    }
    if (checkpoint && taut_store_save(trainer.store, checkpoint, NULL) != TAUT_OK)
        quit("%s", taut_store_error(trainer.store));

    taut_executor_free(trainer.executor);
    taut_store_free(trainer.store);
    for (int i = 0; i < PROGRAMS; i++) taut_program_free(trainer.programs[i]);
    taut_options_free(options);
    free_images(&training);
    free_images(&test);
    return 0;
}
