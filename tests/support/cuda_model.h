/* A small training step for CUDA with some of everything: an initialiser, a constant, checked
 * indices, generated kernels and, if it is wide, a product for cuBLAS. */
#ifndef TAUT_TESTS_SUPPORT_CUDA_MODEL_H
#define TAUT_TESTS_SUPPORT_CUDA_MODEL_H

#include "tests/support/host.h"

enum { MODEL_WIDE = 128, MODEL_NARROW = 4, MODEL_MOST_LAUNCHES = 16 };

/* Its input is "at", i32[2]; its output "loss", f32; its state "w", f32[side,side], and "steps". */
const char *cuda_model_text(int side);

/* An executor for a store's first program, bound to host memory. Failures stay in it. */
taut_executor *cuda_model_executor(taut_store *store, const int32_t at[2], float *loss);

#endif
