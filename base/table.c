/* Open addressing with linear probing, at most half full. */
#include "base/table.h"

#include <string.h>

struct table_slot {
    uint64_t hash;
    const void *item; /* NULL in a free slot */
};

struct named_item {
    const char *name;
    const void *item;
};

uint64_t hash_word(uint64_t hash, uint64_t word) {
    hash = (hash + word + 1) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 29;
}

uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t length) {
    for (size_t at = 0; at < length; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + at, MIN(sizeof word, length - at));
        hash = hash_word(hash, word);
    }
    return hash_word(hash, length);
}

void *table_find(const struct table *table, uint64_t hash, table_matcher *matches,
                 const void *key) {
    if (!table->count) return NULL;
    for (size_t at = hash;; at++) {
        const struct table_slot *slot = &table->slots[at & (table->capacity - 1)];
        if (!slot->item) return NULL;
        if (slot->hash == hash && matches(slot->item, key)) return (void *)slot->item;
    }
}

static void insert(struct table *table, struct table_slot slot) {
    size_t at = slot.hash;
    while (table->slots[at & (table->capacity - 1)].item) at++;
    table->slots[at & (table->capacity - 1)] = slot;
    table->count++;
}

bool table_add(struct arena *arena, struct table *table, uint64_t hash, const void *item) {
    if (2 * table->count >= table->capacity) {
        struct table larger = {.capacity = MAX(2 * table->capacity, 16)};
        larger.slots = ARENA_ARRAY(arena, struct table_slot, larger.capacity);
        if (!larger.slots) return false;
        for (size_t i = 0; i < table->capacity; i++)
            if (table->slots[i].item) insert(&larger, table->slots[i]);
        *table = larger;
    }
    insert(table, (struct table_slot){hash, item});
    return true;
}

static bool has_name(const void *entry, const void *name) {
    return strcmp(((const struct named_item *)entry)->name, name) == 0;
}

void *table_find_name(const struct table *table, const char *name) {
    const struct named_item *entry =
        table_find(table, hash_bytes(0, name, strlen(name)), has_name, name);
    return entry ? (void *)entry->item : NULL;
}

bool table_add_name(struct arena *arena, struct table *table, const char *name, const void *item) {
    const struct named_item *entry =
        arena_copy(arena, &(struct named_item){name, item}, sizeof *entry);
    return entry && table_add(arena, table, hash_bytes(0, name, strlen(name)), entry);
}
