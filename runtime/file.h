/* A tensor file in memory, and the formats that it comes from and goes to. Every tensor in it has a
 * valid type and shape, and data that is row-major, little-endian and aligned to its elements. */
#ifndef TAUT_RUNTIME_FILE_H
#define TAUT_RUNTIME_FILE_H

#include "runtime/handle.h"
#include "runtime/tensor.h"

#include <taut/file.h>

struct metadata {
    const char *key, *value;
};

struct taut_file {
    struct handle handle;
    struct tensor_set tensors;
    LIST(struct metadata *) metadata;
    struct table metadata_keys;
};

/* Each of these fails through the file's handle, with a message that lacks the path. */

bool set_metadata(taut_file *file, const char *key, const char *value);
/* The tensors may point into `bytes`, which must live in the file's arena. */
bool read_safetensors(taut_file *file, char *bytes, size_t length);
bool is_npy(const char *bytes, size_t length);
bool read_npy(taut_file *file, char *bytes, size_t length);

bool write_safetensors(taut_file *file, const char *path);

#endif
