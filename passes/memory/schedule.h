/* Orders the steps of a plan so that few bytes are live at once. */
#ifndef TAUT_PASSES_MEMORY_SCHEDULE_H
#define TAUT_PASSES_MEMORY_SCHEDULE_H

#include "passes/compilation.h"

void schedule(struct compilation *compilation);

#endif
