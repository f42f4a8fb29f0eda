/* Runs the two hosts in docs/ahead-of-time.md. */
#include "whole_file.h"

#include <stdint.h>

static struct batch {
    float x[1 << 14], loss;
    int32_t y[1 << 14], count;
} data;

static int next_batch(struct batch *batch) {
    return ++batch->count % 30;
}

#include "pages/ahead-of-time.inc"

int main(void) {
    read_into(data.x, sizeof data.x, "x");
    read_into(data.y, sizeof data.y, "y");
    train(&data, 0);
    float loss = data.loss;
    data.loss = 0;
    train_wide(&data, 0);
    REQUIRE(loss > 0 && loss < 0.5F && data.loss == loss);
    return 0;
}
