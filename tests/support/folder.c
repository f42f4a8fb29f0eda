#include "tests/support/folder.h"

#include "base/text.h"

#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

void enter_test_folder(const char *name) {
    const char *path = arena_format(test_arena, BINARY_DIR "/tests/files/%s", name);
    shell("rm -rf '%s' && mkdir -p '%s'", path, path);
    ck_assert_int_eq(chdir(path), 0);
}

void put_file(const char *path, const void *bytes, size_t length) {
    FILE *file = fopen(path, "wb");
    ck_assert_ptr_nonnull(file);
    ck_assert_uint_eq(fwrite(bytes, 1, length, file), length);
    ck_assert_int_eq(fclose(file), 0);
}

int shell_status(const char *command, const char **output) {
    FILE *pipe = popen(arena_format(test_arena, "(%s) 2>&1", command), "r");
    ck_assert_ptr_nonnull(pipe);
    struct text text = {.arena = test_arena};
    for (char block[4096]; !feof(pipe) && !ferror(pipe);)
        text_append(&text, block, fread(block, 1, sizeof block, pipe));
    *output = text_string(&text);
    int status = pclose(pipe);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

const char *shell(const char *format, ...) {
    char command[4096];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    ck_assert_int_lt(length, (int)sizeof command);
    const char *output;
    int status = shell_status(command, &output);
    ck_assert_msg(status == 0, "%.500s\nended with %d:\n%.3000s", command, status, output);
    return output;
}

bool can_test(const char *what, const char *need, const char *command) {
    const char *output;
    if (shell_status(command, &output) == 0) return true;
    fprintf(stderr, "SKIPPED: %s, which needs %s\n", what, need);
    return false;
}
