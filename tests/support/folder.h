/* A folder for one test's files, and commands run in it. */
#ifndef TAUT_TESTS_SUPPORT_FOLDER_H
#define TAUT_TESTS_SUPPORT_FOLDER_H

#include "tests/support/test.h"

/* Empties a folder of this name under the build folder, and makes it the current one. It is kept
 * afterwards, to be looked at. */
void enter_test_folder(const char *name);

void put_file(const char *path, const void *bytes, size_t length);

/* Runs a shell command, and gives its exit status and all that it printed. */
int shell_status(const char *command, const char **output);
/* What the command printed. It must succeed. */
const char *shell(const char *format, ...) PRINTF_LIKE(1, 2);
/* If the command fails, says loudly that `what` is skipped for want of `need`. */
bool can_test(const char *what, const char *need, const char *command);

#endif
