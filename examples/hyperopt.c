/* A network learns Fashion-MNIST by Adam, while Adam's rate and betas learn by SGD, whose own rate
 * may learn too, and so on up. common/tower.c has the optimizers. */
#include "common/images.h"
#include "common/models.h"
#include "common/tower.h"

#include <stdio.h>

enum { BATCH = 256, HIDDEN = 128 };

/* Shapes are static, so an epoch's short last batch has its own program. */
enum { TRAIN, TRAIN_LAST, EVALUATE, PROGRAMS };

static struct tower_settings settings = {
    .height = 1, .rate = 1e-3, .hyper_rate = 1e-5, .upper_rate = 1};

static taut_val network(taut_val weights, taut_val pixels) {
    taut_val x = taut_tanh(taut_linear(taut_get(weights, "layer0"), brightness(pixels)));
    return taut_tanh(taut_linear(taut_get(weights, "head"), x));
}

/* Its result is the loss when training, and otherwise the number of right answers. */
static taut_graph *trace(int program, int64_t rows) {
    taut_graph *g = taut_graph_new();
    taut_val pixels = taut_input(g, "images", TAUT_U8, rows, PIXELS);
    taut_val labels = taut_cast(taut_input(g, "labels", TAUT_U8, rows), TAUT_I32);
    struct tower tower = update_tower(init_mlp(taut_seed(g), PIXELS, HIDDEN, CLASSES), &settings);
    taut_val scores = network(tower.weights, pixels);
    if (program == EVALUATE) {
        taut_val right = taut_equal(taut_argmax_axes(scores, 1), labels);
        taut_output("result", taut_sum(taut_cast(right, TAUT_F32)));
    } else {
        taut_val loss = taut_cross_entropy(scores, labels);
        descend_tower(&tower, loss);
        taut_output("result", loss);
    }
    return g;
}

static int64_t batch_rows(int program, int64_t training_images, int64_t test_images) {
    int64_t rows = program == TRAIN_LAST ? (training_images - 1) % BATCH + 1 : BATCH;
    while (program == EVALUATE && test_images % rows) rows--;
    return rows;
}

static double run_batch(struct host *host, int program, const struct images *set, int64_t row) {
    float result;
    run(host, host->programs[program], {"images", set->pixels + row * PIXELS},
        {"labels", set->labels + row}, {"result", &result});
    return result;
}

static void run_epoch(struct host *host, int64_t epoch, const struct images *training,
                      const struct images *test) {
    double loss = 0, right = 0;
    for (int64_t row = 0; row < training->count;) {
        int program = row + BATCH < training->count ? TRAIN : TRAIN_LAST;
        int64_t rows = batch_rows(program, training->count, test->count);
        loss += run_batch(host, program, training, row) * rows;
        row += rows;
        show_progress(row, training->count, loss / row);
    }
    int64_t test_rows = batch_rows(EVALUATE, training->count, test->count);
    for (int64_t row = 0; row < test->count; row += test_rows)
        right += run_batch(host, EVALUATE, test, row);
    printf("epoch %lld: loss %.4f, test accuracy %.2f%%", (long long)epoch, loss / training->count,
           100 * right / test->count);
    print_tower(host, &settings);
}

/* For the `taut` command, and for examples/aot. */
static int save_ir(const char *folder) {
    static const char *const names[PROGRAMS] = {"train", "train_last", "evaluate"};
    for (int i = 0; i < PROGRAMS; i++) {
        char path[FILENAME_MAX];
        snprintf(path, sizeof path, "%s/%s.taut", folder, names[i]);
        taut_graph *g = trace(i, batch_rows(i, 60000, 10000));
        if (taut_graph_save(g, path) != TAUT_OK) quit("%s", taut_graph_error(g));
        taut_graph_free(g);
    }
    return 0;
}

int main(int argc, char **argv) {
    const char *data = FASHION_MNIST, *checkpoint = NULL, *ir_folder = NULL;
    int64_t epochs = 5;
    struct host host = {0};
    const struct flag flags[] = {
        {"data", "a folder of IDX files", .text = &data},
        {"epochs", "passes over the training images", .number = &epochs},
        TOWER_FLAGS(settings),
        {"save", "a file for the final state", .text = &checkpoint},
        {"save-ir", "a folder for the programs as IR text; nothing is run", .text = &ir_folder},
        HOST_FLAGS(host),
    };
    read_flags(argc, argv, flags);
    if (ir_folder) return save_ir(ir_folder);

    struct images training = read_images(data, "train"), test = read_images(data, "t10k");
    for (int i = 0; i < PROGRAMS; i++)
        compile(&host, trace(i, batch_rows(i, training.count, test.count)));

    uint64_t order = host.seed;
    for (int64_t epoch = 1; epoch <= epochs; epoch++) {
        shuffle_images(&training, &order);
        run_epoch(&host, epoch, &training, &test);
    }
    if (checkpoint && taut_store_save(store_of(&host), checkpoint, NULL) != TAUT_OK)
        quit("%s", taut_store_error(host.store));

    free_host(&host);
    free_images(&training);
    free_images(&test);
    return 0;
}
