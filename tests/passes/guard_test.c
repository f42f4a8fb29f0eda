/* Bad indices, wherever the lookup is. Each program has a table t of 4 rows, indices i, a flag c, a
 * float x of 0.5, and a state that counts its steps. */
#include "tests/support/compiled.h"

enum outcome { FINE, STOPPED, CLAMPED };

static const struct {
    const char *text; /* defines y */
    double index;     /* the middle one of three; the others are 0 */
    enum outcome outcome;
    const char *message;
} cases[] = {
    {"y = gather(t, i)", 3, FINE, NULL},
    {"y = gather(t, i)", 4, STOPPED,
     "test.taut:2: gather: index 4 is outside the valid range, 0 to 3"},
    {"y = gather(t, i)", -1, STOPPED, "index -1 is outside"},
    {"y = gather(t, add(cast(i, i64), 4000000000))", 0, STOPPED, "index 4000000000 is outside"},
    {"y = scatter(slice(t, [0:3]), i, [5,2])", 5, STOPPED,
     "scatter: index 5 is outside the valid range, 0 to 4"},
    {"y = gather(t, where(equal(i, -100), 0, i))", -100, FINE, NULL},
    {"v = var(t); y = grad(sum(gather(v, i)), wrt=v)", 7, STOPPED, "index 7"},
    {"y = vmap(k in i) { yield gather(t, k) }", 9, STOPPED, "index 9"},
    {"y = scan(s from x, k in i) { yield add(s, sum(gather(t, k))) }", 9, STOPPED, "index 9"},
    {"y = scan(s from x, length=0) { yield add(s, sum(gather(t, i))) }", 9, FINE, NULL},
    {"y = cond(c) { yield gather(t, i) } else { yield slice(t, [0:3]) }", 9, STOPPED, "index 9"},
    {"y = cond(not(c)) { yield gather(t, i) } else { yield slice(t, [0:3]) }", 9, FINE, NULL},
    {"y = vmap(k in i) { yield cond(less(k, 4)) { yield gather(t, k) } else { yield sum(t, "
     "axes=[0]) } }",
     9, FINE, NULL},
    {"y = gather(t, cast(mul(x, 7), i32))", 0, FINE, NULL},
    {"y = gather(t, cast(mul(x, 12), i32))", 0, CLAMPED, "test.taut:2: gather: index 6 is outside"},
    {"_, y = scan(k from constant(i32, 0), length=4) { yield add(k, 1), gather(t, k) }", 0, FINE,
     NULL},
    {"_, y = scan(k from constant(i32, 0), length=5) { yield add(k, 1), gather(t, k) }", 0, CLAMPED,
     "index 4"},
    {"y = cond(less(sin(x), 0)) { yield gather(t, i) } else { yield slice(t, [0:3]) }", 9, FINE,
     NULL},
    {"y = vmap(k in i) { yield cond(less(0, sin(x))) { yield gather(t, k) } else { yield sum(t, "
     "axes=[0]) } }",
     9, CLAMPED, "index 9"},
};

START_TEST(bad_indices_are_reported) {
    struct module module = module_from_text(arena_format(
        test_arena,
        "input t: f32[4,2]; input i: i32[3]; input c: bool; input x: f32; state steps: f32\n"
        "%s; output y; update steps = add(steps, 1)",
        cases[_i].text));
    void **tensors = port_tensors(&module, 0);
    port_fill(&module, tensors, "i", (double[]){0, cases[_i].index, 0});
    port_fill(&module, tensors, "c", (double[]){1});
    port_fill(&module, tensors, "x", (double[]){0.5});
    port_fill(&module, tensors, "steps", (double[]){0});
    if (cases[_i].outcome == FINE) {
        ck_assert_pstr_eq(compiled_difference(&module, tensors, 1e-6), NULL);
        return;
    }
    const char *error = run_compiled(&module, tensors, "");
    ck_assert_ptr_nonnull(error);
    ASSERT_CONTAINS(error, cases[_i].message);
    ck_assert_int_eq(last_run_status,
                     cases[_i].outcome == STOPPED ? TAUT_BAD_INDEX : TAUT_BAD_COMPUTED_INDEX);
    if (cases[_i].outcome == STOPPED)
        ck_assert_double_eq(port_element(&module, tensors, "steps", 0), 0);
}
END_TEST

static const char *const safe_indices[] = {"argmax(t, i32, axes=[0])", "iota(i32[4], axis=0)",
                                           "literal(i32[2], [3, 0])", "minimum(maximum(i, 0), 3)"};

START_TEST(indices_that_must_be_in_range_cost_nothing) {
    struct module module = module_from_text(
        arena_format(test_arena, "input t: f32[4,2]; input i: i32[3]; output y = gather(t, %s)",
                     safe_indices[_i]));
    ck_assert_int_eq(expanded(&module).ports.count, module.ports.count);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, bad_indices_are_reported, 0, COUNT_OF(cases));
    tcase_add_loop_test(tests, indices_that_must_be_in_range_cost_nothing, 0,
                        COUNT_OF(safe_indices));
}
