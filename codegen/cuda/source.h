/* A plan as one CUDA translation unit: a device function for each distinct part, and a global
 * function for each distinct launch. */
#ifndef TAUT_CODEGEN_CUDA_SOURCE_H
#define TAUT_CODEGEN_CUDA_SOURCE_H

#include "codegen/cuda/launches.h"

struct cuda_unit {
    launch_list launches; /* named; a function takes its launch's `uses`, in order */
    const char *source;
    int function_count; /* of global functions */
};

bool write_cuda_unit(const struct plan *plan, struct cuda_unit *unit);

#endif
