#include "base/memory.h"

#include <stdlib.h>

void *memory_allocate(size_t bytes, size_t alignment) {
    void *memory = NULL;
    if (alignment < sizeof(void *)) alignment = sizeof(void *);
    return posix_memalign(&memory, alignment, bytes ? bytes : 1) == 0 ? memory : NULL;
}

void memory_release(void *memory) {
    free(memory);
}
