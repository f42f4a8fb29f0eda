/* Checks the indices of each gather and scatter, with ordinary IR. Those that come straight from
 * inputs or state are checked whole, into a ROLE_GUARD port that depends on no other work. The rest
 * are reported through a ROLE_FAULT port. Each port is i64[2]: the message, and the bad index. A
 * port that would have nothing to report is not added. */
#ifndef TAUT_PASSES_GUARD_H
#define TAUT_PASSES_GUARD_H

#include "passes/compilation.h"

void guard(struct compilation *compilation);

#endif
