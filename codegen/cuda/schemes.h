/* The code around a kernel's instructions, for each way of spreading it over a GPU. */
#ifndef TAUT_CODEGEN_CUDA_SCHEMES_H
#define TAUT_CODEGEN_CUDA_SCHEMES_H

#include "codegen/cuda/launches.h"
#include "codegen/cuda/writer.h"

/* The statements of a device function that does one block of a part. They may use `block`, the
 * part's buffers and `shared`. All of a block's threads call the function. */
void write_part(struct writer *writer, const struct part *part);

/* How much of `shared`, which is aligned to 16 bytes, those statements use. */
int part_shared_bytes(const struct part *part);

#endif
