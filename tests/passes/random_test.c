/* Random programs on trial, and the programs that once failed theirs. TAUT_RANDOM_SEED and
 * TAUT_RANDOM_COUNT choose other seeds. Generating code takes most of the time, so it is done only
 * for the seeds that TAUT_RANDOM_CODE divides. A failure is shrunk, and written as a file to keep
 * in tests/passes/once_failed/. */
#include "ir/print.h"
#include "tests/support/compiled.h"
#include "tests/support/random_program.h"
#include "tests/support/shrink.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

enum { USUAL_COUNT = 132, USUAL_CODE_PERIOD = 5, SEEDS_FOR_EVERY_OP = 300, LARGEST_FILE = 1 << 16 };

static glob_t once_failed;
static int code_period;

START_TEST(the_generator_uses_every_op) {
    int uses[OP_COUNT] = {0};
    for (int seed = 0; seed < SEEDS_FOR_EVERY_OP; seed++) {
        struct module module = module_from_text(random_program(seed));
        for (int op = 0; op < OP_COUNT; op++) uses[op] += count_ops(module.step, op);
    }
    for (int op = 0; op < OP_COUNT; op++)
        ck_assert_msg(uses[op] > 0, "no program uses %s", op_table[op].name);
}
END_TEST

static const char *save(const struct module *module, const char *options, int seed) {
    const char *path = arena_format(test_arena, BINARY_DIR "/random-%d.taut", seed);
    struct text text = {.arena = test_arena};
    print_module(&text, module, PRINT_BARE);
    FILE *file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    fprintf(file, "# options: %s\n%s", options, text_string(&text));
    ck_assert_int_eq(fclose(file), 0);
    return path;
}

START_TEST(a_random_program_is_sound) {
    struct module module = module_from_text(random_program(_i));
    const char *options = trial_options(_i);
    struct finding finding =
        run_trial(&module, options, _i % code_period ? VERDICT_BAD_PLAN : VERDICT_CRASHED);
    if (finding.verdict == VERDICT_UNSTABLE)
        printf("seed %d is unstable: %s\n", _i, finding.detail);
    if (finding.verdict <= VERDICT_UNSTABLE) return;
    printf("seed %d has failed, and is being shrunk: %s\n", _i, finding.detail);
    fflush(stdout);
    shrink(&module, options, &finding);
    ck_abort_msg("%s: %s", save(&module, options, _i), finding.detail);
}
END_TEST

START_TEST(a_program_that_once_failed_is_sound) {
    const char *path = once_failed.gl_pathv[_i];
    char *text = arena_allocate(test_arena, LARGEST_FILE, 1), options[100] = "";
    FILE *file = fopen(path, "r");
    ck_assert(file && fread(text, 1, LARGEST_FILE - 1, file) > 0 && fclose(file) == 0);
    (void)sscanf(text, "# options:%99[^\n]", options);
    struct module module = module_from_text(text);
    struct finding finding = run_trial(&module, options, VERDICT_CRASHED);
    ck_assert_msg(finding.verdict == VERDICT_SOUND, "%s: %s", path, finding.detail);
}
END_TEST

static int setting(const char *name, int usual) {
    const char *value = getenv(name);
    return value ? (int)strtol(value, NULL, 10) : usual;
}

void add_tests(TCase *tests) {
    int seed = setting("TAUT_RANDOM_SEED", 0);
    code_period = MAX(setting("TAUT_RANDOM_CODE", USUAL_CODE_PERIOD), 1);
    tcase_add_loop_test(tests, a_random_program_is_sound, seed,
                        seed + setting("TAUT_RANDOM_COUNT", USUAL_COUNT));
    if (seed) return;
    tcase_add_test(tests, the_generator_uses_every_op);
    glob(SOURCE_DIR "/tests/passes/once_failed/*.taut", 0, NULL, &once_failed);
    tcase_add_loop_test(tests, a_program_that_once_failed_is_sound, 0, (int)once_failed.gl_pathc);
}
