/* Switching between stacks. */
#ifndef TAUT_TESTS_CUDASIM_FIBER_H
#define TAUT_TESTS_CUDASIM_FIBER_H

#include <stddef.h>
#include <ucontext.h>

struct fiber {
#ifdef __x86_64__
    void **top;
#else
    ucontext_t context;
#endif
};

/* `run` must never return. */
void start_fiber(struct fiber *fiber, char *stack, size_t bytes, void (*run)(void));
void switch_fiber(struct fiber *from, const struct fiber *to);

#endif
