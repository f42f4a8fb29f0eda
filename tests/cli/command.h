/* For tests that run the command as a user does: in a folder that holds tests/cli/files, with
 * `taut` on the path. */
#ifndef TAUT_TESTS_CLI_COMMAND_H
#define TAUT_TESTS_CLI_COMMAND_H

#include "tests/support/folder.h"

#include <stdlib.h>
#include <string.h>

static inline void enter_command_folder(const char *name) {
    enter_test_folder(name);
    shell("cp '%s'/tests/cli/files/* .", SOURCE_DIR);
    setenv("PATH", arena_format(test_arena, "%s:%s", BINARY_DIR, getenv("PATH")), 1);
}

/* Writes p.taut, adding its first and last lines. */
static inline void put_program(const char *text) {
    const char *whole = arena_format(test_arena, "taut 1\n%s\nend taut\n", text);
    put_file("p.taut", whole, strlen(whole));
}

/* Both streams of a command that must end with this status. */
static inline const char *expect_status(int expected, const char *command) {
    const char *output;
    int status = shell_status(command, &output);
    ck_assert_msg(status == expected, "%s\nended with %d:\n%.3000s", command, status, output);
    return output;
}

static inline void expect(int status, const char *command, const char *part) {
    const char *output = expect_status(status, command);
    ASSERT_CONTAINS(output, part);
}

#endif
