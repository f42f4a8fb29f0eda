#include "cli/load.h"

#include "ir/parse.h"
#include "runtime/disk.h"

#include <string.h>

const struct module *load_program(struct arena *arena, const char *path) {
    bool piped = !strcmp(path, "-");
    struct module *module = ARENA_NEW(arena, struct module);
    size_t length;
    const char *bytes = read_whole_file(arena, piped ? "/dev/stdin" : path, &length);
    if (!module || !bytes) return NULL;
    return parse_module(arena, piped ? "stdin" : path, bytes, length, module) ? module : NULL;
}
