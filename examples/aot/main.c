/* The model of examples/hyperopt.c, trained from an ahead-of-time object, with its state and its
 * arena in static arrays. The steps call no library; libtaut_rt only writes the checkpoint. */
#include "common/console.h"
#include "common/images.h"
#include "fashion.h"

#include <stdio.h>
#include <taut/object.h>

/* The shapes that `hyperopt --save-ir` traces. */
enum { BATCH = 256, LAST_BATCH = 96, TEST_BATCH = 250 };

static _Alignas(FASHION_ALIGNMENT) char state[FASHION_STATE_BYTES], arena[FASHION_ARENA_BYTES];

static void check(int32_t status) {
    if (status != FASHION_OK) quit("%s", fashion_error(status, arena));
}

static double train(const struct images *set) {
    double sum = 0;
    for (int64_t row = 0; row < set->count; row += BATCH) {
        int last = row + BATCH > set->count;
        float loss;
        check((last ? fashion_train_last : fashion_train)(state, arena, set->pixels + row * PIXELS,
                                                          set->labels + row, &loss));
        sum += (double)loss * (last ? LAST_BATCH : BATCH);
    }
    return sum / set->count;
}

static double accuracy(const struct images *set) {
    double sum = 0;
    for (int64_t row = 0; row < set->count; row += TEST_BATCH) {
        float right;
        check(
            fashion_evaluate(state, arena, set->pixels + row * PIXELS, set->labels + row, &right));
        sum += right;
    }
    return 100 * sum / set->count;
}

static void save(const char *path) {
    taut_store *store = taut_store_open(&fashion_object, state, sizeof state);
    if (taut_store_save(store, path, NULL) != TAUT_OK) quit("%s", taut_store_error(store));
    taut_store_free(store);
}

int main(int argc, char **argv) {
    const char *data = FASHION_MNIST, *checkpoint = NULL;
    int64_t epochs = 5, seed = 0;
    const struct flag flags[] = {
        {"data", "a folder of IDX files", .text = &data},
        {"epochs", "passes over the training images", .number = &epochs},
        {"seed", "of the weights and the shuffles", .number = &seed},
        {"save", "a file for the final state", .text = &checkpoint},
        {0},
    };
    read_flags(argc, argv, flags);
    struct images training = read_images(data, "train"), test = read_images(data, "t10k");
    if (training.count % BATCH != LAST_BATCH || test.count % TEST_BATCH != 0)
        quit("the object was compiled for the sizes of Fashion-MNIST, which %s lacks", data);

    printf("state %zu bytes, arena %zu bytes\n", sizeof state, sizeof arena);
    check(fashion_init(state, arena, seed));
    uint64_t order = seed;
    for (int64_t epoch = 1; epoch <= epochs; epoch++) {
        shuffle_images(&training, &order);
        double loss = train(&training);
        printf("epoch %lld: loss %.4f, test accuracy %.2f%%\n", (long long)epoch, loss,
               accuracy(&test));
        fflush(stdout);
    }
    if (checkpoint) save(checkpoint);
    free_images(&training);
    free_images(&test);
    return 0;
}
