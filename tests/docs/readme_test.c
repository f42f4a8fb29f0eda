/* The README's program compiles, and learns. */
#include "tests/support/traced.h"

static taut_val misfit(taut_val net, taut_val data) {
    return taut_mse_loss(taut_linear(net, taut_get(data, "x")), taut_get(data, "y"));
}

#include "pages/README.inc"

static taut_val points(const char *name) {
    taut_val key = taut_key_named(taut_seed(graph), name);
    taut_val x = taut_state(name, taut_normal(key, 0, 1, TAUT_F32, 4, 16, 2));
    return taut_tree("x", x, "y", taut_mul(0.5, taut_sum_keep(x, -1)));
}

START_TEST(its_maml_learns) {
    taut_val net = taut_state("net", taut_linear_init(taut_seed(graph), TAUT_F32, 2, 1));
    taut_val tasks = taut_tree("support", points("support"), "query", points("query"));
    taut_output("loss", maml_step(net, tasks));
    run_step();
    double first = read_tensor("loss").items[0];
    for (int step = 0; step < 1000; step++) run_step();
    ck_assert_double_lt(read_tensor("loss").items[0], first / 4);
}
END_TEST

void add_tests(TCase *tests) {
    add_trace_fixture(tests);
    tcase_add_test(tests, its_maml_learns);
}
