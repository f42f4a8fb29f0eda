/* A plan made straight from IR text, with none of the passes that rewrite the graph. */
#ifndef TAUT_TESTS_SUPPORT_LOWERED_H
#define TAUT_TESTS_SUPPORT_LOWERED_H

#include "passes/compilation.h"

/* Fused, placed and checked, for a CPU. A NULL target is compilation_from_text's. */
struct compilation *lowered(const char *text, const struct target *target);

#endif
