/* The kernels that compute one node. */
#ifndef TAUT_PASSES_LOWER_NODE_H
#define TAUT_PASSES_LOWER_NODE_H

#include "passes/compilation.h"

/* A block that is being lowered. */
struct block {
    struct plan *plan;
    const struct target *target;
    step_list *steps;
    struct buffer **buffers; /* by node id */
    bool on_worker;          /* inside a loop that threads share */
};

/* Appends a step, or returns NULL. */
struct step *add_step(const struct block *block, enum step_kind kind, const struct origin *origin);

void lower_copy(const struct block *block, struct buffer *from, struct buffer *to,
                const struct origin *origin);

/* For any node with one result, but a parameter or OP_RESULT. NULL on failure. */
struct buffer *lower_node(const struct block *block, ir_value node);

#endif
