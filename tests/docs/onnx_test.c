/* The code in docs/onnx.md. */
#include "tests/support/folder.h"
#include "tests/support/onnx_text.h"
#include "tests/support/test.h"

enum { STEPS = 5 };

/* Blank and bright images in turn, so that the mean pixel is a half. */
static bool next_batch(float x[32][28 * 28], int32_t labels[32]) {
    static int count;
    for (int row = 0; row < 32; row++) {
        labels[row] = row % 2;
        for (int i = 0; i < 28 * 28; i++) x[row][i] = (float)labels[row];
    }
    return count++ < STEPS;
}

#include "pages/onnx.inc"

/* After the page, which has graphs of its own. */
#include "tests/support/traced.h"

static const char network[] =
    "input x f32[batch,1,28,28] ; output y f32[batch,2] ; tensor weight f32[1] 1 ; "
    "tensor bias f32[1] 0 ; tensor running_mean f32[1] 0 ; tensor running_var f32[1] 1 ; "
    "tensor head f32[1,2] 0 0 ; n = BatchNormalization x weight bias running_mean running_var ; "
    "p = GlobalAveragePool n ; f = Flatten p ; y = MatMul f head";

START_TEST(a_model_is_trained_and_saved) {
    enter_test_folder("docs-onnx");
    put_onnx("net.onnx", network);
    train();
    taut_file *file = taut_file_read("trained.safetensors");
    ck_assert_msg(!taut_file_error(file), "%s", taut_file_error(file));
    tolerance = 1e-5;
    assert_numbers("the running mean", numbers_in(taut_file_find(file, "running_mean")),
                   NUMBERS_OF(0.5 * (1 - pow(0.9, STEPS))));
    tolerance = 0.01; /* under a steady gradient, Adam moves by its rate */
    assert_numbers("the head", numbers_in(taut_file_find(file, "head")),
                   NUMBERS_OF(-1e-3 * STEPS, 1e-3 * STEPS));
    taut_file_free(file);
}
END_TEST

START_TEST(its_maml_learns) {
    taut_onnx *model = onnx_from_text(network);
    taut_val y = taut_broadcast_to(taut_arange(graph, TAUT_I32, 2), 3, 2);
    taut_val x = taut_reshape(taut_cast(y, TAUT_F32), 3, 2, 1, 1, 1);
    taut_val set = taut_tree("x", taut_broadcast_to(x, 3, 2, 1, 28, 28), "y", y);
    taut_val weights = taut_state("net", taut_onnx_weights(model, graph));
    taut_output("loss", maml_step(model, weights, taut_tree("support", set, "query", set)));
    taut_onnx_free(model);
    run_step();
    double first = read_tensor("loss").items[0];
    run_step();
    ck_assert_double_lt(read_tensor("loss").items[0], first);
}
END_TEST

void add_tests(TCase *tests) {
    add_trace_fixture(tests);
    tcase_add_test(tests, a_model_is_trained_and_saved);
    tcase_add_test(tests, its_maml_learns);
}
