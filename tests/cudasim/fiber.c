#include "tests/cudasim/fiber.h"

#include <string.h>

#ifdef __x86_64__

/* swapcontext makes a system call at each switch, and is a hundred times slower than this. */
enum { SAVED_REGISTERS = 6 };
__asm__(".pushsection .text\n"
        ".globl switch_fiber\n"
        ".hidden switch_fiber\n"
        "switch_fiber:\n"
        "    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "    mov %rsp, (%rdi)\n"
        "    mov (%rsi), %rsp\n"
        "    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "    ret\n"
        ".popsection");

void start_fiber(struct fiber *fiber, char *stack, size_t bytes, void (*run)(void)) {
    /* Two words down, so that `run` finds the stack aligned as after a call. */
    void **resumption = (void **)(stack + bytes) - 2;
    memcpy((void *)resumption, (void *)&run, sizeof run);
    fiber->top = resumption - SAVED_REGISTERS;
}

#else

void start_fiber(struct fiber *fiber, char *stack, size_t bytes, void (*run)(void)) {
    getcontext(&fiber->context);
    fiber->context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
    makecontext(&fiber->context, run, 0);
}

void switch_fiber(struct fiber *from, const struct fiber *to) {
    swapcontext(&from->context, &to->context);
}

#endif
