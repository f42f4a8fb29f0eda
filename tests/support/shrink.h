/* Makes a program that fails its trial as small as it can, while it fails in the same way. */
#ifndef TAUT_TESTS_SUPPORT_SHRINK_H
#define TAUT_TESTS_SUPPORT_SHRINK_H

#include "tests/support/trial.h"

/* Updates the module, and the finding's detail to match. */
void shrink(struct module *module, const char *options, struct finding *finding);

#endif
