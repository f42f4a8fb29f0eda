/* Loads into this process the same object that would be written to a file. */
#ifndef TAUT_CODEGEN_LLVM_JIT_H
#define TAUT_CODEGEN_LLVM_JIT_H

#include "base/error.h"

#include <stddef.h>

struct loaded_object;

/* Copies the bytes, which must be for a target that host_can_run. NULL on failure. */
struct loaded_object *load_object(struct error *error, const void *bytes, size_t length);
/* The address of an exported symbol, good until the object is unloaded. NULL on failure. */
void *find_symbol(struct error *error, struct loaded_object *object, const char *name);
/* Takes NULL. */
void unload_object(struct loaded_object *object);

#endif
