#include "tests/support/lowered.h"

#include "passes/check_plan.h"
#include "passes/fuse.h"
#include "passes/lower.h"
#include "passes/place.h"
#include "passes/reuse.h"
#include "passes/schedule.h"
#include "passes/tile_cpu.h"
#include "tests/support/ir_text.h"

struct compilation *lowered(const char *text, const struct target *target) {
    static void (*const passes[])(struct compilation *) = {lower,    fuse,  tile_cpu, note_intent,
                                                           schedule, reuse, place,    check_plan};
    struct compilation *compilation = ARENA_NEW(test_arena, struct compilation);
    *compilation = compilation_from_text(text);
    if (target) compilation->settings.target = *target;
    for (int i = 0; i < COUNT_OF(passes); i++) {
        passes[i](compilation);
        ASSERT_NO_ERROR();
    }
    return compilation;
}
