/* How the test hosts exchange tensors with the tests: as raw bytes, one file each. */
#ifndef TAUT_TESTS_OBJECTS_HOSTS_WHOLE_FILE_H
#define TAUT_TESTS_OBJECTS_HOSTS_WHOLE_FILE_H

#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

static inline void *read_into(void *memory, size_t capacity, const char *path) {
    FILE *file = fopen(path, "rb");
    REQUIRE(file && fread(memory, 1, capacity, file) > 0 && fgetc(file) == EOF);
    fclose(file);
    return memory;
}

static inline void write_from(const void *memory, size_t bytes, const char *path) {
    FILE *file = fopen(path, "wb");
    REQUIRE(file && fwrite(memory, 1, bytes, file) == bytes && fclose(file) == 0);
}

#endif
