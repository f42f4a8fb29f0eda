/* Reads what the command line calls a PROGRAM. */
#ifndef TAUT_CLI_LOAD_H
#define TAUT_CLI_LOAD_H

#include "ir/module.h"

/* The module lives in the arena. NULL on failure. The path "-" is standard input. */
const struct module *load_program(struct arena *arena, const char *path);

#endif
