/* The runner keeps to the contract that bench/peers/README.md gives. */
#include "tests/support/folder.h"

#include <taut/taut.h>

#define RUNNER "'" BINARY_DIR "/bench/runner' "
#define GOLDEN SOURCE_DIR "/tests/bench/golden/maml-sine"
#define CASE "'" GOLDEN ".case.safetensors' "

static double loss_in(const char *path) {
    taut_file *file = taut_file_read(path);
    double loss = 0;
    ck_assert_ptr_nonnull(taut_file_find(file, "state.w.fc0.w"));
    ck_assert_int_eq(taut_file_copy(file, "output.loss", TAUT_F64, &loss, sizeof loss), TAUT_OK);
    taut_file_free(file);
    return loss;
}

START_TEST(it_writes_its_result_and_reports) {
    static const char *const figures[] = {
        "{\"first_step_s\": ", "\"step_ms\": ", "\"scratch_bytes\": ", "\"peak_rss_bytes\": "};
    enter_test_folder("runner");
    const char *report =
        shell(RUNNER CASE "--steps 3 --threads 2 --out result --save-ir step.taut");
    for (int i = 0; i < COUNT_OF(figures); i++) ASSERT_CONTAINS(report, figures[i]);
    ck_assert_double_eq_tol(loss_in("result"), loss_in(GOLDEN ".want.safetensors"), 1e-12);
    ASSERT_CONTAINS(shell("cat step.taut"), "input.support.x");
    ASSERT_CONTAINS(shell(RUNNER CASE "--steps 0"), "scratch");
}
END_TEST

START_TEST(it_refuses_a_wrong_call) {
    static const struct {
        const char *arguments, *cause;
        int status;
    } calls[] = {{"", "usage: runner", 2},
                 {CASE "--steps -1", "--steps takes a count", 2},
                 {CASE "--device abacus", "abacus", 2},
                 {"no-such-case", "no-such-case", 1}};
    const char *output;
    int status = shell_status(arena_format(test_arena, RUNNER "%s", calls[_i].arguments), &output);
    ck_assert_int_eq(status, calls[_i].status);
    ASSERT_CONTAINS(output, calls[_i].cause);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, it_writes_its_result_and_reports);
    tcase_add_loop_test(tests, it_refuses_a_wrong_call, 0, 4);
}
