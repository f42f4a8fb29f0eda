/* The declared types of a model's inputs and outputs, whose dimensions may be left open. */
#ifndef TAUT_FRONTEND_ONNX_PORTS_H
#define TAUT_FRONTEND_ONNX_PORTS_H

#include "frontend/onnx/call.h"

/* The sizes of open dimensions, by name. Starts zeroed. */
struct sizes {
    struct table named;
};

/* Takes in a user's tree of numbers, which may be NULL. */
void read_sizes(struct call *call, struct sizes *sizes, taut_val given);

/* Refuses a type that the declaration and the sizes so far do not allow, and adds to the sizes.
 * `role` names the port in errors. With `sizes` NULL, an open dimension may be anything. */
void fit_port(struct call *call, struct sizes *sizes, const char *role, const struct member *port,
              const struct type *type);

/* The type of an input, all of whose open dimensions must have sizes. */
struct type closed_type(struct call *call, const struct sizes *sizes, const struct member *input);

#endif
