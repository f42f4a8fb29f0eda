/* A hash table in an arena. It holds pointers; the caller supplies hashes and equality. */
#ifndef TAUT_BASE_TABLE_H
#define TAUT_BASE_TABLE_H

#include "base/arena.h"

#include <stdint.h>

/* Starts zeroed. */
struct table {
    struct table_slot *slots;
    size_t count, capacity;
};

typedef bool table_matcher(const void *item, const void *key);

uint64_t hash_word(uint64_t hash, uint64_t word);
uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t length);

/* The item that matches `key`, or NULL. */
void *table_find(const struct table *table, uint64_t hash, table_matcher *matches, const void *key);
bool table_add(struct arena *arena, struct table *table, uint64_t hash, const void *item);

/* The same, for a table keyed by strings. The name must outlive the table. */
void *table_find_name(const struct table *table, const char *name);
bool table_add_name(struct arena *arena, struct table *table, const char *name, const void *item);

#endif
