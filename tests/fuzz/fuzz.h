/* What the libFuzzer targets share. */
#ifndef TAUT_TESTS_FUZZ_FUZZ_H
#define TAUT_TESTS_FUZZ_FUZZ_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Aborting is how a target tells libFuzzer to keep the input. */
static inline void require(bool holds, const char *promise, const char *evidence) {
    if (holds) return;
    fprintf(stderr, "This does not hold: %s\n%s\n", promise, evidence);
    abort();
}

#endif
