/* A small classifier for tests of hosts. It has each kind of state: weights, Adam's moments and its
 * count, a rate that is itself trained, and a random key. */
#ifndef TAUT_TESTS_SUPPORT_MODEL_H
#define TAUT_TESTS_SUPPORT_MODEL_H

#include "tests/support/host.h"

enum { MODEL_ROWS = 64, MODEL_FEATURES = 24, MODEL_CLASSES = 5 };

/* From the inputs "x" and "y" to the output "loss". It makes no assertion. */
taut_graph *model_graph(int64_t hidden, bool training);
taut_program *model_program(int64_t hidden, bool training, const char *option_words);

struct model_batch {
    float x[MODEL_ROWS][MODEL_FEATURES];
    int32_t y[MODEL_ROWS];
    float loss;
};

/* The same number always gives the same batch. */
void fill_batch(struct model_batch *batch, int number);
/* Binds the batch, and runs one step. */
taut_status run_batch(taut_executor *executor, const taut_program *program,
                      struct model_batch *batch);
/* Runs the store's first program on `count` batches from number `first`. Returns the last loss. */
float train_model(taut_store *store, int first, int count);

/* The two have the same tensors, with the same bits. */
bool same_state(taut_store *a, taut_store *b);

#endif
