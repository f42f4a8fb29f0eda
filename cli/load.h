/* Reads what the command line calls a PROGRAM. */
#ifndef TAUT_CLI_LOAD_H
#define TAUT_CLI_LOAD_H

#include "cli/command.h"

/* The module lasts as long as the call. NULL on failure. The path "-" is standard input. */
const struct module *load_program(const struct call *call, const char *path);

#endif
