/* A model as a whole program, for the command. */
#ifndef TAUT_FRONTEND_ONNX_PROGRAM_H
#define TAUT_FRONTEND_ONNX_PROGRAM_H

#include "runtime/tensor.h"

#include <taut/onnx.h>

/* Traces the forward pass, with weights and buffers as state, all under the model's own names.
 * Open dimensions come from `sizes`, as in taut_onnx_inputs, and from the `given` inputs. One of
 * those that must be known at import, such as a shape, becomes a constant. */
void trace_onnx_program(const taut_onnx *model, taut_graph *graph, taut_val sizes,
                        const struct tensor_set *given);

#endif
