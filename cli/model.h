/* An ONNX model as a PROGRAM: its forward pass, with its weights as state. */
#ifndef TAUT_CLI_MODEL_H
#define TAUT_CLI_MODEL_H

#include "cli/command.h"

bool is_model_path(const char *path);

/* Open dimensions come from --dim and from the tensors of --in. NULL on failure. */
const struct module *import_model(const struct call *call, const char *path);

#endif
