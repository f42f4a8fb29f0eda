/* Loading state from tensors that are already in memory. */
#ifndef TAUT_RUNTIME_CHECKPOINT_H
#define TAUT_RUNTIME_CHECKPOINT_H

#include <taut/file.h>

/* As taut_store_load, from a file that came from `path`. It may be NULL or broken, and is freed. */
taut_status load_and_free(taut_store *store, taut_file *file, const char *path, const char *prefix,
                          uint32_t flags);

#endif
