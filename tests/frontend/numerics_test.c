/* Cases that other frameworks got wrong, through the public interface. docs/numerics.md gives the
 * conventions. */
#include "tests/support/traced.h"

#include <stdlib.h>

/* The derivative of each element of y by the same element of x, in the mode that bit 0 picks. */
static taut_val derive(taut_val y, taut_val x, int modes) {
    return modes & 1 ? taut_jvp_at(TAUT_HERE, y, x, taut_number(1), 1)
                     : taut_grad_or_zeros(taut_sum(y), x);
}

/* Orders 0 to `last`, stacked. Bit i of `modes` picks forward mode for order i + 1. */
static taut_val orders(taut_val y, taut_val x, int last, int modes) {
    taut_val all[9] = {y};
    for (int i = 0; i < last; i++) all[i + 1] = derive(all[i], x, modes >> i);
    return taut_concat_at(TAUT_HERE, 0, all, last + 1, 1);
}

static const int mixes[] = {0x00, 0xff, 0x55, 0xaa};
#define EXPECT_ORDERS(y, x, last, ...)                                                             \
    for (int mix = 0; mix < COUNT_OF(mixes); mix++)                                                \
    EXPECT(orders(y, x, last, mixes[mix]), __VA_ARGS__)

START_TEST(norm_at_the_origin) {
    taut_val origin = VECTOR(0, 0), point = VECTOR(3, 4);
    EXPECT(taut_grad(taut_norm(origin), origin), 0, 0);
    EXPECT(taut_hessian(taut_norm(origin), origin), 0, 0, 0, 0);
    EXPECT(taut_grad(taut_norm(point), point), 0.6, 0.8);
    EXPECT(taut_hessian(taut_norm(point), point), 0.128, -0.096, -0.096, 0.072);

    taut_val decay = taut_square(taut_norm(origin));
    EXPECT(taut_grad(decay, origin), 0, 0);
    EXPECT(taut_hessian(decay, origin), 2, 0, 0, 2);
    run_step();
}
END_TEST

static taut_val first_adam_step(taut_val gradient, double eps_root) {
    taut_val w = taut_zeros_like(gradient), state = taut_optimizer_init("adam", w, NULL);
    return taut_neg(taut_update("adam", w, gradient, &state,
                                taut_settings(graph, "lr", 1, "eps_root", eps_root)));
}

START_TEST(root_of_zero_in_adam) {
    taut_val g = SCALAR(0);
    EXPECT(first_adam_step(g, 0), 0);
    EXPECT_ORDERS(first_adam_step(g, 0), g, 1, 0, 1e8);
    EXPECT_ORDERS(first_adam_step(g, 1e-8), g, 1, 0, 1 / (1e-4 + 1e-8));
    run_step();
}
END_TEST

START_TEST(nan_in_the_branch_not_taken) {
    taut_val x = VECTOR(-1, 0, 4), zero = SCALAR(0);
    EXPECT_ORDERS(taut_where(taut_greater(x, 0), taut_sqrt(x), taut_mul(x, x)), x, 2, 1, 0, 2, -2,
                  0, 0.25, 2, 2, -1.0 / 32);
    EXPECT_ORDERS(taut_where(taut_greater(zero, 0), taut_mul(zero, taut_log(zero)), 0), zero, 2, 0,
                  0, 0);
    run_step();
}
END_TEST

START_TEST(smooth_at_zero) {
    taut_val x = SCALAR(0);
    EXPECT_ORDERS(taut_sum(taut_pow(x, VECTOR(0, 1, 2, 3))), x, 4, 1, 1, 2, 6, 0);
    EXPECT_ORDERS(taut_softplus(x), x, 4, M_LN2, 0.5, 0.25, 0, -0.125);
    EXPECT_ORDERS(taut_logaddexp(x, 0), x, 4, M_LN2, 0.5, 0.25, 0, -0.125);
    EXPECT_ORDERS(taut_bce_with_logits(x, 0), x, 4, M_LN2, 0.5, 0.25, 0, -0.125);
    run_step();
}
END_TEST

START_TEST(far_tails) {
    taut_val far = GIVEN(TAUT_F32, -125), both = GIVEN(TAUT_F32, -100, 100), x = VECTOR(40, -40);
    EXPECT_ORDERS(taut_sigmoid(far), far, 2, 0, 0, 0);
    EXPECT_ORDERS(taut_logaddexp(both, 0), both, 2, 0, 100, 0, 1, 0, 0);
    tolerance = 1e-9;
    for (int modes = 0; modes < 4; modes++)
        EXPECT(taut_index(orders(taut_log_sigmoid(x), x, 2, modes), 0, 2), -4.248354255e-18,
               -4.248354255e-18);
    run_step();
}
END_TEST

START_TEST(masked_logits) {
    taut_val logits = VECTOR(0, 0, -INFINITY);
    taut_val labelled = taut_cross_entropy(logits, taut_index(GIVEN(TAUT_I32, 0), 0, 0));
    taut_val losses[] = {labelled, taut_cross_entropy(logits, VECTOR(1, 0, 0)),
                         taut_neg(taut_index(taut_log_softmax(logits, 0), 0, 0)),
                         taut_sub(taut_logsumexp(logits), taut_index(logits, 0, 0))};
    for (int i = 0; i < COUNT_OF(losses); i++) {
        EXPECT(losses[i], M_LN2);
        EXPECT(taut_grad(losses[i], logits), -0.5, 0.5, 0);
        EXPECT(taut_hessian(losses[i], logits), 0.25, -0.25, 0, -0.25, 0.25, 0, 0, 0, 0);
    }
    run_step();
}
END_TEST

START_TEST(ties) {
    taut_val x = SCALAR(3), zero = SCALAR(0), level = VECTOR(1, 2, 2, 2);
    EXPECT_ORDERS(taut_square(taut_maximum(x, x)), x, 2, 9, 6, 2);
    EXPECT_ORDERS(taut_relu(zero), zero, 1, 0, 0);
    EXPECT_ORDERS(taut_leaky_relu(zero, 0.2), zero, 1, 0, 0.2);
    EXPECT_ORDERS(taut_clamp(zero, 0, 1), zero, 1, 0, 1);
    taut_val image = taut_reshape(level, 1, 1, 2, 2), line = taut_reshape(level, 1, 1, 4);
    EXPECT(taut_grad(taut_sum(taut_max_pool(image, 2)), level), 0, 1, 0, 0);
    EXPECT(taut_grad(taut_sum(taut_pool_at(TAUT_HERE, "max", line, 2, 1, 0)), level), 0, 2, 1, 0);
    run_step();
}
END_TEST

static taut_val normalise(taut_val batch, double eps) {
    return taut_squeeze(taut_batch_norm_at(TAUT_HERE, NULL, taut_unsqueeze(batch, 1), eps), 1);
}

START_TEST(batch_statistics_are_differentiated) {
    taut_val t = SCALAR(1);
    taut_val y = taut_index(normalise(taut_stack(0, t, taut_zeros_like(t)), 0.25), 0, 0);
    for (int modes = 0; modes < 16; modes++)
        EXPECT(taut_mul(orders(y, t, 4, modes), M_SQRT2), 1, 0.5, -0.75, 9.0 / 8, -15.0 / 16);
    run_step();
}
END_TEST

/* The least scratch that the program can have, which makes it recompute whatever it can. */
static void ask_for_least_scratch(void) {
    taut_options_set(options, "budget", "1");
    ck_assert_ptr_null(taut_compile(graph, options));
    const char *least = strstr(taut_graph_error(graph), "smallest");
    ck_assert_msg(least, "%s", taut_graph_error(graph));
    taut_options_set_int(options, "budget", strtoll(strpbrk(least, "0123456789"), NULL, 10));
}

START_TEST(running_statistics_are_updated_once) {
    taut_val x = VECTOR(1, 3), running = taut_state("bn", taut_running_init(graph, TAUT_F64, 1));
    taut_assign(running, taut_running_update(running, taut_unsqueeze(x, 1)));
    taut_output("orders", orders(taut_exp(normalise(x, 1)), x, 3, 0));
    if (_i) ask_for_least_scratch();
    run_step();
    ASSERT_TENSOR("bn.running_mean", 0.2);
    ASSERT_TENSOR("bn.running_var", 1.1);
}
END_TEST

static taut_val task_orders(taut_val task, double eps) {
    task = taut_var(task);
    taut_val y = taut_index(normalise(task, eps), 0, 0), all[4] = {taut_zeros_like(task)};
    for (int i = 1; i < 4; i++) y = taut_index(all[i] = taut_grad(y, task), 0, 0);
    return taut_concat_at(TAUT_HERE, 0, all, 4, 1);
}

START_TEST(batch_norm_under_vmap) {
    taut_val tasks = taut_reshape(VECTOR(1, 3, 10, 30), 2, 2);
    EXPECT(taut_vmap_end(normalise(taut_vmap_begin(tasks), 0)), -1, 1, -1, 1);
    taut_val mapped = taut_vmap_end(task_orders(taut_vmap_begin(tasks), 0.5));
    EXPECT_SAME(mapped, taut_stack(0, task_orders(taut_index(tasks, 0, 0), 0.5),
                                   task_orders(taut_index(tasks, 0, 1), 0.5)));
    run_step();
}
END_TEST

START_TEST(dropout_under_vmap_and_recomputation) {
    taut_val x = taut_var(taut_broadcast_to(SCALAR(1), 2, 64));
    taut_val keys = taut_key_fold(taut_step_key(graph, "key"), taut_arange(graph, TAUT_I32, 2));
    taut_val lane = taut_vmap_begin(x);
    taut_val y = taut_vmap_end(taut_dropout(lane, taut_each(keys), 0.5));
    EXPECT_SAME(taut_grad(taut_div(taut_sum(taut_square(y)), 2), x), taut_mul(y, 2));
    EXPECT(taut_any(taut_not_equal(taut_index(y, 0, 0), taut_index(y, 0, 1))), true);
    EXPECT(taut_all(taut_or(taut_equal(y, 0), taut_equal(y, 2))), true);
    if (_i) ask_for_least_scratch();
    run_step();
}
END_TEST

static taut_val adapt(taut_val w, taut_val loss) {
    return taut_update("sgd", w, taut_grad(loss, w), NULL, 0.1);
}

static taut_val tied_loss(taut_val w) {
    return taut_div(taut_square(taut_mul(w, w)), 2);
}

START_TEST(tied_and_unused_weights) {
    taut_val w = SCALAR(1), adapted = adapt(w, tied_loss(w));
    EXPECT(adapted, 0.8);
    EXPECT(taut_grad(tied_loss(adapted), w), 0.4096);

    taut_val pair = taut_tree("a", SCALAR(1), "b", SCALAR(5));
    taut_val inner = taut_square(taut_get(pair, "a"));
    EXPECT(taut_grad(inner, pair), 2, 0);
    EXPECT(taut_grad(taut_sum(taut_square(adapt(pair, inner))), pair), 1.28, 10);
    run_step();
}
END_TEST

START_TEST(strides_and_repeated_indices) {
    taut_val x = VECTOR(1, 2, 3, 4, 5), w = VECTOR(1, 2);
    taut_val y =
        taut_conv(taut_tree("weight", taut_unsqueeze(w, 0, 1)), taut_unsqueeze(x, 0, 1), 2, 0);
    taut_val loss = taut_div(taut_sum(taut_square(y)), 2);
    EXPECT(taut_grad(loss, x), 5, 10, 11, 22, 0);
    EXPECT(taut_grad(loss, w), 38, 54);
    EXPECT(taut_grad(taut_sum(taut_grad(loss, x)), w), 28, 34);

    taut_val table = VECTOR(2, 3);
    taut_val cubes = taut_sum(taut_pow(taut_take(table, GIVEN(TAUT_I32, 0, 0, 1), 0), 3));
    EXPECT(taut_grad(cubes, table), 24, 27);
    EXPECT(taut_hessian(cubes, table), 24, 0, 0, 18);
    run_step();
}
END_TEST

START_TEST(perturbations_are_not_confused) {
    taut_val x = SCALAR(2), others[] = {SCALAR(3), taut_var(x)};
    for (int i = 0; i < COUNT_OF(others); i++)
        for (int modes = 0; modes < 4; modes++)
            EXPECT(derive(taut_mul(x, derive(taut_add(x, others[i]), others[i], modes)), x,
                          modes >> 1),
                   1);
    run_step();
}
END_TEST

/* The derivatives of exp(x) sin(x) are 2^(n/2) exp(x) sin(x + n pi/4). */
START_TEST(eighth_order) {
    taut_val x = SCALAR(0.3);
    double exact[9];
    for (int n = 0; n <= 8; n++) exact[n] = pow(M_SQRT2, n) * exp(0.3) * sin(0.3 + n * M_PI_4);
    for (int mix = 0; mix < COUNT_OF(mixes); mix++)
        expect(TAUT_THIS_LINE, orders(taut_mul(taut_exp(x), taut_sin(x)), x, 8, mixes[mix]),
               (struct numbers){exact, 9});
    run_step();
}
END_TEST

START_TEST(single_precision_keeps_its_digits) {
    taut_val ones = taut_broadcast_to(GIVEN(TAUT_F32, 1, 1), 1 << 25, 2);
    EXPECT(taut_sum_axes(ones, 0), 33554432, 33554432);
    tolerance = 2e-7;
    EXPECT(taut_layer_norm(NULL, GIVEN(TAUT_F32, 10000, 10001, 10002)), -1.2247357, 0, 1.2247357);
    run_step();
}
END_TEST

static taut_val counting_state(const char *name, int64_t length) {
    return taut_state(name, taut_add(taut_arange(graph, TAUT_F32, length), 1));
}

START_TEST(state_is_updated_in_place) {
    enum { LONG = 1 << 20 };
    taut_val a = taut_state("a", taut_full(graph, 1, TAUT_F64));
    taut_val b = taut_state("b", taut_full(graph, 2, TAUT_F64));
    taut_assign(a, b);
    taut_assign(b, a);
    taut_val queue = counting_state("queue", 4), wide = counting_state("wide", LONG);
    taut_assign(queue, taut_concat(0, taut_slice(queue, 0, 2, 4), GIVEN(TAUT_F32, 5, 6)));
    taut_assign(wide,
                taut_concat(0, taut_slice(wide, 0, 2, LONG), GIVEN(TAUT_F32, LONG + 1, LONG + 2)));
    taut_options_set(options, "threads", "3");
    run_step();
    ASSERT_TENSOR("a", 2);
    ASSERT_TENSOR("b", 1);
    ASSERT_TENSOR("queue", 3, 4, 5, 6);
    struct numbers shifted = read_tensor("wide");
    int64_t right = 0;
    while (right < LONG && shifted.items[right] == (double)right + 3) right++;
    ck_assert_int_eq(right, LONG);
}
END_TEST

static taut_val half_square(taut_val w) {
    return taut_div(taut_square(w), 2);
}

START_TEST(an_update_that_feeds_no_output) {
    taut_val w = taut_state("w", taut_ones(graph, TAUT_F64));
    taut_output("loss", half_square(w));
    taut_minimize("sgd", "sgd", half_square(w), w, 0.1);
    for (int step = 1; step <= 3; step++) {
        run_step();
        ASSERT_TENSOR("w", pow(0.9, step));
    }
}
END_TEST

static taut_val scalar_state(const char *name, double number) {
    return taut_state(name, taut_full(graph, number, TAUT_F64));
}

/* SGD(0.01) trains an optimizer's settings `h`, through its latest update alone. That update is
 * made again from its operands, which are the state; the first, with a gradient of 0, is idle. */
static taut_val hyperoptimize(const char *method, taut_val h, taut_val (*settings)(taut_val h),
                              taut_val first_moments) {
    taut_val before = scalar_state("before", 1), gradient = scalar_state("gradient", 0);
    taut_val moments = taut_state("moments", first_moments), next = moments;
    taut_val started = taut_state("started", taut_zeros(graph, TAUT_BOOL));
    taut_val updated = taut_update(method, before, gradient, &next, settings(h));
    updated = taut_where(started, updated, before);
    next = taut_where(started, next, moments);

    taut_val w = taut_var(updated), slope = taut_grad(half_square(w), w);
    taut_val trained = taut_update("sgd", h, taut_vjp(updated, h, slope), NULL, 0.01);
    taut_assign(taut_tree("w", before, "g", gradient, "m", moments, "h", h, "s", started),
                taut_tree("w", w, "g", slope, "m", next, "h", trained, "s", 1));
    return taut_update(method, w, slope, &next, settings(trained));
}

static taut_val rate_alone(taut_val rate) {
    return rate;
}

START_TEST(hyperoptimized_sgd) {
    static const double rows[][2] = {{0.9, 0.1}, {0.8019, 0.109}, {0.70870550751, 0.1162171}};
    taut_output("w",
                hyperoptimize("sgd", scalar_state("rate", 0.1), rate_alone, taut_empty(graph)));
    for (int step = 0; step < COUNT_OF(rows); step++) {
        run_step();
        ASSERT_TENSOR("w", rows[step][0]);
        ASSERT_TENSOR("rate", rows[step][1]);
    }
}
END_TEST

static taut_val adam_settings(taut_val h) {
    taut_val betas = taut_div(taut_add(taut_tanh(taut_select(h, "beta*")), 1), 2);
    return taut_merge(h, betas);
}

START_TEST(hyperoptimized_adam) {
    static const double rows[][4] = {{0.900000500496, 0.1, 1.09861228867, 3.45337738932},
                                     {0.79145016541, 0.10899995996, 1.09861228867, 3.45337738033},
                                     {0.675887087848, 0.116881814292, 1.09939001975, 3.4529033674}};
    taut_val h = taut_tree("lr", scalar_state("rate", 0.1), "beta1", scalar_state("r1", atanh(0.8)),
                           "beta2", scalar_state("r2", atanh(0.998)));
    taut_val moments = taut_set(taut_optimizer_init("adam", taut_zeros(graph, TAUT_F64), NULL),
                                "exp_avg_sq", taut_full(graph, 1e-8, TAUT_F64));
    taut_output("w", hyperoptimize("adam", h, adam_settings, moments));
    tolerance = 2e-11;
    for (int step = 0; step < COUNT_OF(rows); step++) {
        run_step();
        ASSERT_TENSOR("w", rows[step][0]);
        ASSERT_TENSOR("rate", rows[step][1]);
        ASSERT_TENSOR("r1", rows[step][2]);
        ASSERT_TENSOR("r2", rows[step][3]);
    }
}
END_TEST

START_TEST(a_bad_label_leaves_the_state_untouched) {
    taut_val w = taut_state("w", taut_zeros(graph, TAUT_F64, 2, 3));
    taut_val labels = given_numbers("labels", _i ? TAUT_I64 : TAUT_I32, 1, NUMBERS_OF(0, 3));
    const char *site = TAUT_THIS_LINE;
    taut_minimize("sgd", "sgd", taut_cross_entropy_at(site, w, labels, 1, NULL, "sum"), w, 3);
    ck_assert_int_eq(try_step(), TAUT_BAD_INDEX);
    ASSERT_CONTAINS(taut_executor_error(traced_executor()), site);
    give_again("labels", NUMBERS_OF(-1, 0));
    ck_assert_int_eq(try_step(), TAUT_BAD_INDEX);
    ASSERT_TENSOR("w", 0, 0, 0, 0, 0, 0);

    give_again("labels", NUMBERS_OF(-100, 2));
    run_step();
    ASSERT_TENSOR("w", 0, 0, 0, -1, -1, 2);
}
END_TEST

START_TEST(a_bad_computed_index_is_reported) {
    taut_val index = taut_cast(taut_exp(VECTOR(0, 5)), TAUT_I32);
    taut_output("taken", taut_take(VECTOR(1, 2, 3), index, 0));
    ck_assert_int_eq(try_step(), TAUT_BAD_COMPUTED_INDEX);
}
END_TEST

START_TEST(the_rarer_macros_mean_what_they_say) {
    taut_val x = VECTOR(0.5, -2), row = taut_unsqueeze(x, 0);
    EXPECT(taut_expm1(x), expm1(0.5), expm1(-2));
    EXPECT(taut_erf(x), erf(0.5), erf(-2));
    EXPECT(taut_atan(x), atan(0.5), atan(-2));
    EXPECT(taut_not(taut_is_nan(taut_sqrt(x))), 1, 0);
    EXPECT(taut_less_equal(x, -2), 0, 1);
    EXPECT(taut_min_axes(row, 1), -2);
    EXPECT(taut_squeeze(taut_max_keep(row, 1), 0, 1), 0.5);
    EXPECT(taut_squeeze(taut_variance_keep(row, 1), 0, 1), 1.5625);
    EXPECT(taut_squeeze(taut_logsumexp_keep(row, 1), 0, 1), log(exp(0.5) + exp(-2)));
    EXPECT(taut_l1_loss(x, 0), 1.25);
    EXPECT(taut_smooth_l1_loss(x, 0, 1), (0.125 + 1.5) / 2);
    run_step();
}
END_TEST

void add_tests(TCase *tests) {
    add_trace_fixture(tests);
    tcase_add_test(tests, the_rarer_macros_mean_what_they_say);
    tcase_add_test(tests, norm_at_the_origin);
    tcase_add_test(tests, root_of_zero_in_adam);
    tcase_add_test(tests, nan_in_the_branch_not_taken);
    tcase_add_test(tests, smooth_at_zero);
    tcase_add_test(tests, far_tails);
    tcase_add_test(tests, masked_logits);
    tcase_add_test(tests, ties);
    tcase_add_test(tests, batch_statistics_are_differentiated);
    tcase_add_loop_test(tests, running_statistics_are_updated_once, 0, 2);
    tcase_add_test(tests, batch_norm_under_vmap);
    tcase_add_loop_test(tests, dropout_under_vmap_and_recomputation, 0, 2);
    tcase_add_test(tests, tied_and_unused_weights);
    tcase_add_test(tests, strides_and_repeated_indices);
    tcase_add_test(tests, perturbations_are_not_confused);
    tcase_add_test(tests, eighth_order);
    tcase_add_test(tests, single_precision_keeps_its_digits);
    tcase_add_test(tests, state_is_updated_in_place);
    tcase_add_test(tests, an_update_that_feeds_no_output);
    tcase_add_test(tests, hyperoptimized_sgd);
    tcase_add_test(tests, hyperoptimized_adam);
    tcase_add_loop_test(tests, a_bad_label_leaves_the_state_untouched, 0, 2);
    tcase_add_test(tests, a_bad_computed_index_is_reported);
}
