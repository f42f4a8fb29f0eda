/* The table of passes, and the driver that runs it. Each function takes a compilation whose arena,
 * settings and module are filled in, and returns false once the arena's error is set. */
#ifndef TAUT_PASSES_PIPELINE_H
#define TAUT_PASSES_PIPELINE_H

#include "passes/compilation.h"

/* Runs the passes up to and including the one named `last`, or all of them if it is NULL. It
 * first chooses the strategy. `plan` stays NULL if it stops before lowering. An unknown
 * name is an error that lists the known ones. */
bool run_passes(struct compilation *compilation, const char *last);

/* Runs only the passes that expand derivatives, checks and vmaps, which is all that the interpreter
 * needs. Nothing is optimised, so the result can judge the other passes. */
bool expand_module(struct compilation *compilation);

/* The name of pass number `index`, or NULL past the end. */
const char *pass_name(int index);

#endif
