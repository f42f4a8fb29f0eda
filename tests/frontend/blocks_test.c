/* Derivatives and blocks through the public interface, alone and nested. */
#include "tests/support/traced.h"

START_TEST(a_derivative_never_looks_behind_its_variable) {
    taut_val x = SCALAR(3), v = taut_var(x), y = taut_mul(x, v);
    EXPECT(taut_grad(y, x), 6);
    EXPECT(taut_grad(y, v), 3);
    EXPECT(taut_grad(y, taut_tree("v", v, "x", x)), 3, 6);
    EXPECT(taut_jvp(y, taut_tree("v", v, "x", x), taut_settings(graph, "v", 1, "x", 10)), 63);
    EXPECT(taut_grad(taut_mul(x, taut_stop_gradient(x)), x), 3);
    EXPECT(taut_grad_or_zeros(y, SCALAR(1)), 0);
    run_step();
}
END_TEST

START_TEST(products_with_a_jacobian) {
    taut_val x = VECTOR(1, 2), y = taut_tree("cubes", taut_pow(x, 3), "product", taut_prod(x));
    EXPECT(taut_jvp(y, x, VECTOR(1, 10)), 3, 120, 12);
    EXPECT(taut_vjp(y, x, taut_tree("cubes", VECTOR(1, 10), "product", 100)), 203, 220);
    EXPECT(taut_jacobian(y, x), 3, 0, 0, 12, 2, 1);
    ck_assert_str_eq(taut_describe(taut_jacobian(y, taut_tree("x", x))),
                     "{cubes.x: f64[2,2], product.x: f64[2]}");
    run_step();
}
END_TEST

START_TEST(hessians) {
    taut_val a = SCALAR(2), b = VECTOR(3, 5), both = taut_tree("a", a, "b", b);
    taut_val y = taut_mul(taut_square(a), taut_prod(b));
    EXPECT(taut_hessian(y, both), 30, 20, 12, 20, 12, 0, 4, 4, 0);
    EXPECT(taut_hvp(y, both, taut_tree("a", 1, "b", VECTOR(1, 0))), 50, 20, 16);
    EXPECT(taut_grad(taut_sum(taut_hessian(y, b)), a), 8);
    EXPECT(taut_jacobian(taut_hessian(y, b), a), 0, 4, 4, 0);
    EXPECT(taut_hessian(taut_sum(b), b), 0, 0, 0, 0);
    run_step();
}
END_TEST

START_TEST(a_jacobian_through_and_inside_blocks) {
    taut_val x = VECTOR(1, 2), v = taut_var(x);
    EXPECT(taut_jacobian(taut_mul(x, v), x), 2, 0, 0, 4);
    EXPECT(taut_grad(taut_sum(taut_jacobian(taut_mul(x, taut_square(v)), v)), x), 4, 8);
    taut_val carry = taut_scan_begin(x, 2);
    EXPECT(taut_jacobian(taut_scan_end(taut_square(carry)), x), 4, 0, 0, 32);
    taut_val row = taut_vmap_begin(taut_reshape(VECTOR(1, 2, 3, 4), 2, 2));
    EXPECT(taut_vmap_end(taut_jacobian(taut_square(row), row)), 2, 0, 0, 4, 6, 0, 0, 8);
    run_step();
}
END_TEST

START_TEST(per_sample_gradients) {
    taut_val shared = taut_tree("w", VECTOR(1, -1)), ys = VECTOR(0, 1, 2);
    taut_val x = taut_vmap_begin(taut_reshape(VECTOR(1, 2, 3, 4, 5, 7), 3, 2));
    taut_val own = taut_var(shared);
    taut_val loss = taut_mse_loss(taut_matmul(x, taut_get(own, "w")), taut_each(ys));
    EXPECT(taut_vmap_end(taut_grad(loss, own)), -2, -4, -12, -16, -40, -56);
    run_step();
}
END_TEST

START_TEST(scans_carry_slice_and_stack) {
    taut_val xs = VECTOR(1, 2, 3), zero = SCALAR(0), seen;
    taut_val sum = taut_scan_begin(zero, 3);
    EXPECT(taut_scan_end_stack(taut_add(taut_mul(sum, 10), taut_each(xs)), sum, &seen), 123);
    EXPECT(seen, 0, 1, 12);
    sum = taut_scan_begin_reversed(zero, 3);
    EXPECT(taut_scan_end_stack(taut_add(taut_mul(sum, 10), taut_each(xs)), sum, &seen), 321);
    EXPECT(seen, 32, 3, 0);

    EXPECT(taut_scan_end(taut_add(taut_scan_begin(xs, 0), 1)), 1, 2, 3);
    taut_val nothing = taut_scan_begin(taut_empty(graph), 3);
    taut_scan_end_stack(nothing, taut_square(taut_each(xs)), &seen);
    EXPECT(seen, 1, 4, 9);
    run_step();
}
END_TEST

/* One step of an inner optimisation that has a branch in it. */
static taut_val inner_step(taut_val w, taut_val target, bool as_block) {
    taut_val slope = taut_grad(taut_sum(taut_cos(taut_mul(w, target))), w);
    taut_val is_positive = taut_greater(taut_sum(w), 0);
    if (!as_block) return taut_where(is_positive, taut_sub(w, slope), taut_mul(w, slope));
    taut_cond_begin(is_positive);
    taut_cond_else(taut_sub(w, slope));
    return taut_cond_end(taut_mul(w, slope));
}

static taut_val third_derivatives(taut_val y, taut_val x) {
    taut_val first = taut_grad(taut_sum(taut_sin(y)), x), second = taut_jvp(first, x, 1);
    return taut_tree("y", y, "first", first, "second", second, "third",
                     taut_grad(taut_sum(taut_square(second)), x));
}

START_TEST(nested_blocks_equal_their_unrolled_form) {
    taut_val x = VECTOR(0.3, 0.5, -0.7, 0.2), targets = VECTOR(0.9, -1.3);
    taut_val starts = taut_reshape(x, 2, 2), lanes[2];
    for (int lane = 0; lane < 2; lane++) {
        lanes[lane] = taut_index(starts, 0, lane);
        for (int step = 0; step < 2; step++)
            lanes[lane] = inner_step(taut_var(lanes[lane]), taut_index(targets, 0, step), false);
    }
    taut_val nested;
    if (_i == 0) {
        taut_val w = taut_scan_begin(taut_vmap_begin(starts), 2);
        nested = taut_vmap_end(taut_scan_end(inner_step(w, taut_each(targets), true)));
    } else {
        taut_val ws = taut_scan_begin(starts, 2), target = taut_each(targets);
        nested = taut_scan_end(taut_vmap_end(inner_step(taut_vmap_begin(ws), target, true)));
    }
    EXPECT_SAME(third_derivatives(nested, x),
                third_derivatives(taut_stack(0, lanes[0], lanes[1]), x));
    run_step();
}
END_TEST

START_TEST(watches_are_stacked_over_their_blocks) {
    taut_val start = taut_vmap_begin(VECTOR(1, 10)), x = taut_scan_begin(start, 3);
    taut_watch("inner", taut_tree("x", x, "slope", taut_grad(taut_square(x), x)));
    taut_cond_begin(taut_greater(x, 3));
    taut_watch("large", x);
    taut_cond_else(x);
    taut_watch("small", x);
    taut_vmap_end(taut_scan_end(taut_mul(taut_cond_end(x), 2)));
    run_step();
    ASSERT_TENSOR("inner.x", 1, 2, 4, 10, 20, 40);
    ASSERT_TENSOR("inner.slope", 2, 4, 8, 20, 40, 80);
    ASSERT_TENSOR("large", 0, 0, 4, 10, 20, 40);
    ASSERT_TENSOR("small", 1, 2, 0, 0, 0, 0);
    const taut_tensor *watched = taut_program_output(traced_program(), 0);
    ck_assert(taut_tensor_rank(watched) == 2 && taut_tensor_dims(watched)[0] == 2);
}
END_TEST

START_TEST(straight_through_estimators) {
    taut_val x = VECTOR(0.4, 1.6), rounded = taut_surrogate(taut_round(x), x);
    EXPECT(rounded, 0, 2);
    EXPECT(taut_grad(taut_sum(taut_square(rounded)), x), 0, 4);
    EXPECT(taut_jvp(rounded, x, 3), 3, 3);

    taut_val cotangent = taut_custom_begin(taut_sign(x), x);
    taut_val sign = taut_custom_end(taut_where(taut_less(taut_abs(x), 1), cotangent, 0));
    EXPECT(sign, 1, 1);
    EXPECT(taut_grad(taut_sum(taut_mul(sign, 5)), x), 5, 0);
    run_step();
}
END_TEST

START_TEST(a_custom_rule_is_differentiated_in_turn) {
    taut_val x = VECTOR(1, 2), cotangent = taut_custom_begin(taut_square(x), x);
    taut_val y = taut_custom_end(taut_mul(cotangent, taut_pow(x, 3)));
    EXPECT(taut_hessian(taut_sum(y), x), 3, 0, 0, 12);
    EXPECT(taut_hvp(taut_sum(y), x, 1), 3, 12);
    EXPECT(taut_jvp(y, x, 1), 1, 8);
    run_step();
}
END_TEST

/* iMAML: the inner solution minimises a loss plus |w - start|^2 / 2, so its derivative by the start
 * is the inverse of that sum's Hessian, which a few Hessian-vector products apply. */
static taut_val proximal_loss(taut_val w, taut_val start, taut_val target) {
    return taut_add(taut_mul(taut_sum(taut_softplus(taut_matmul(target, w))), 0.5),
                    taut_div(taut_sum(taut_square(taut_sub(w, start))), 2));
}

static taut_val solve_inner(taut_val start, taut_val target) {
    taut_val w = taut_scan_begin(start, 60);
    return taut_scan_end(taut_sub(w, taut_grad(proximal_loss(w, start, target), w)));
}

static taut_val solve_implicitly(taut_val start, taut_val target) {
    taut_val solution = solve_inner(start, target);
    taut_val cotangent = taut_custom_begin(solution, start);
    taut_val guess = taut_scan_begin(cotangent, 60), w = taut_var(solution);
    taut_val residual = taut_sub(cotangent, taut_hvp(proximal_loss(w, start, target), w, guess));
    return taut_custom_end(taut_scan_end(taut_add(guess, residual)));
}

START_TEST(implicit_gradients_match_unrolled_ones) {
    taut_val start = VECTOR(0.5, -0.3), gradients[2];
    taut_val tasks = taut_reshape(VECTOR(1, 0.5, -0.4, 0.8, 0.2, -1, 0.7, 0.3), 2, 2, 2);
    for (int i = 0; i < 2; i++) {
        taut_val w = (i ? solve_implicitly : solve_inner)(start, taut_vmap_begin(tasks));
        gradients[i] = taut_grad(taut_sum(taut_sin(taut_vmap_end(w))), start);
    }
    EXPECT_SAME(gradients[1], gradients[0]);
    run_step();
}
END_TEST

void add_tests(TCase *tests) {
    add_trace_fixture(tests);
    tcase_add_test(tests, a_derivative_never_looks_behind_its_variable);
    tcase_add_test(tests, products_with_a_jacobian);
    tcase_add_test(tests, hessians);
    tcase_add_test(tests, a_jacobian_through_and_inside_blocks);
    tcase_add_test(tests, per_sample_gradients);
    tcase_add_test(tests, scans_carry_slice_and_stack);
    tcase_add_loop_test(tests, nested_blocks_equal_their_unrolled_form, 0, 2);
    tcase_add_test(tests, watches_are_stacked_over_their_blocks);
    tcase_add_test(tests, straight_through_estimators);
    tcase_add_test(tests, a_custom_rule_is_differentiated_in_turn);
    tcase_add_test(tests, implicit_gradients_match_unrolled_ones);
}
