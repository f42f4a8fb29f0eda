#include "base/arena.h"

#include "base/memory.h"

#include <limits.h>
#include <stdalign.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* A test makes this 1, so that every piece is an allocation of its own, which it can fail. */
#ifndef LARGEST_BLOCK
#define LARGEST_BLOCK (1 << 20)
#endif

enum { ALIGNMENT = 16, FIRST_BLOCK = LARGEST_BLOCK >> 8 };

struct arena_block {
    struct arena_block *next;
    size_t capacity;
    alignas(ALIGNMENT) unsigned char bytes[];
};

void arena_release(struct arena *arena) {
    while (arena->blocks) {
        struct arena_block *next = arena->blocks->next;
        memory_release(arena->blocks);
        arena->blocks = next;
    }
    arena->used = 0;
}

static void *take_from_new_block(struct arena *arena, size_t bytes) {
    struct arena_block *first = arena->blocks;
    size_t usual = first ? MIN(2 * first->capacity, LARGEST_BLOCK) : FIRST_BLOCK;
    size_t capacity = MAX(bytes, usual);
    struct arena_block *block = memory_allocate(sizeof *block + capacity, ALIGNMENT);
    if (!block) return NULL;
    block->capacity = capacity;
    if (first && bytes >= usual) { /* keep filling the current block */
        block->next = first->next;
        first->next = block;
    } else {
        block->next = first;
        arena->blocks = block;
        arena->used = bytes;
    }
    return block->bytes;
}

static void *take(struct arena *arena, size_t count, size_t size) {
    size_t bytes = 0;
    void *memory = NULL;
    if (!__builtin_mul_overflow(MAX(count, 1), MAX(size, 1), &bytes) && bytes < SIZE_MAX / 2) {
        bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
        if (arena->blocks && bytes <= arena->blocks->capacity - arena->used) {
            memory = arena->blocks->bytes + arena->used;
            arena->used += bytes;
        } else {
            memory = take_from_new_block(arena, bytes);
        }
    }
    if (!memory) fail_out_of_memory(arena->error);
    return memory;
}

void *arena_allocate(struct arena *arena, size_t count, size_t size) {
    void *memory = take(arena, count, size);
    return memory ? memset(memory, 0, MAX(count, 1) * size) : NULL;
}

void *arena_copy(struct arena *arena, const void *source, size_t bytes) {
    void *memory = take(arena, 1, bytes);
    if (memory && bytes) memcpy(memory, source, bytes);
    return memory;
}

char *arena_string(struct arena *arena, const char *string) {
    return arena_copy(arena, string, strlen(string) + 1);
}

char *arena_format(struct arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *string = take(arena, length < 0 ? SIZE_MAX : (size_t)length + 1, 1);
    if (!string) return NULL;
    va_start(arguments, format);
    vsnprintf(string, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return string;
}

bool list_make_room(struct arena *arena, void *items_address, int count, int *capacity,
                    size_t size) {
    if (count < *capacity) return true;
    if (count > INT_MAX / 2) return fail_out_of_memory(arena->error);
    int wanted = MAX(2 * count, 4);
    void *larger = take(arena, wanted, size);
    if (!larger) return false;
    void *items = NULL;
    memcpy((void *)&items, items_address, sizeof items);
    if (count) memcpy(larger, items, count * size);
    memcpy(items_address, (void *)&larger, sizeof larger);
    *capacity = wanted;
    return true;
}
