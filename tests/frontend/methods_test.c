/* Three published methods that no example covers, written as a user would: DP-SGD, implicit MAML,
 * and training on forces. Each makes its own data, and must learn. */
#include "tests/support/traced.h"

enum { HIDDEN = 16 };

static taut_val new_net(int64_t in, int64_t out) {
    taut_val key = taut_seed(graph);
    taut_val first = taut_linear_init(taut_key_named(key, "in"), TAUT_F64, in, HIDDEN);
    taut_val last = taut_linear_init(taut_key_named(key, "out"), TAUT_F64, HIDDEN, out);
    return taut_state("net", taut_tree("in", first, "out", last));
}

static taut_val predict(taut_val net, taut_val x) {
    return taut_linear(taut_get(net, "out"), taut_tanh(taut_linear(taut_get(net, "in"), x)));
}

static double mean_over(int steps, const char *output) {
    double sum = 0;
    for (int step = 0; step < steps; step++) {
        run_step();
        sum += read_tensor(output).items[0];
    }
    return sum / steps;
}

START_TEST(private_sgd_learns_from_clipped_samples) {
    enum { BATCH = 64 };
    const double limit = 0.5, noise = 1;
    taut_val net = new_net(4, 2), key = taut_step_key(graph, "key");
    taut_val x = taut_normal(taut_key_named(key, "x"), 0, 1, TAUT_F64, BATCH, 4);
    taut_val y = taut_cast(taut_greater(taut_index(x, 1, 0), taut_index(x, 1, 1)), TAUT_I32);

    taut_val sample = taut_vmap_begin(taut_tree("x", x, "y", y)), own = taut_var(net);
    taut_val loss = taut_cross_entropy(predict(own, taut_get(sample, "x")), taut_get(sample, "y"));
    taut_val clipped = taut_clip_by_norm(taut_grad(loss, own), limit);
    taut_watch("norms", taut_norm(clipped));
    taut_val sum = taut_sum_axes(taut_vmap_end(clipped), 0);

    sum = taut_add(sum, taut_normal_like(taut_key_named(key, "noise"), 0, noise * limit, sum));
    taut_apply_gradient("sgd", "sgd", net, taut_div(sum, BATCH),
                        taut_settings(graph, "lr", 0.2, "momentum", 0.5));
    taut_val is_right = taut_equal(taut_argmax_axes(predict(net, x), 1), y);
    taut_output("accuracy", taut_mean(taut_cast(is_right, TAUT_F64)));

    ck_assert_double_lt(mean_over(1, "accuracy"), 0.8);
    double largest = 0;
    struct numbers norms = read_tensor("norms");
    for (int i = 0; i < BATCH; i++) largest = fmax(largest, norms.items[i]);
    ck_assert_double_eq_tol(largest, limit, 1e-5);
    mean_over(80, "accuracy");
    ck_assert_double_gt(mean_over(20, "accuracy"), 0.95);
}
END_TEST

static taut_val misfit(taut_val net, taut_val points) {
    return taut_mse_loss(predict(net, taut_get(points, "x")), taut_get(points, "y"));
}

static taut_val dot(taut_val a, taut_val b) {
    return taut_sum(taut_mul(a, b));
}

/* Solves (I + H / pull) v = b by conjugate gradients, where H is the Hessian of the misfit. */
static taut_val solve(taut_val net, taut_val points, double pull, taut_val b) {
    taut_val carry = taut_scan_begin(taut_tree("v", taut_zeros_like(b), "r", b, "p", b), 4);
    taut_val r = taut_get(carry, "r"), p = taut_get(carry, "p"), at = taut_var(net);
    taut_val product = taut_add(p, taut_div(taut_hvp(misfit(at, points), at, p), pull));
    taut_val size = taut_div(dot(r, r), dot(p, product));
    taut_val v = taut_add(taut_get(carry, "v"), taut_mul(size, p));
    taut_val next_r = taut_sub(r, taut_mul(size, product));
    p = taut_add(next_r, taut_mul(taut_div(dot(next_r, next_r), dot(r, r)), p));
    return taut_get(taut_scan_end(taut_tree("v", v, "r", next_r, "p", p)), "v");
}

static taut_val adapt_implicitly(taut_val net, taut_val points, int steps) {
    const double pull = 4;
    taut_val fast = taut_scan_begin(net, steps);
    taut_val gap = taut_sub(fast, net);
    taut_val loss = taut_add(misfit(fast, points), taut_mul(pull / 2, dot(gap, gap)));
    fast = taut_scan_end(taut_update("sgd", fast, taut_grad(loss, fast), NULL, 0.03));
    taut_val cotangent = taut_custom_begin(fast, net);
    return taut_custom_end(solve(fast, points, pull, cotangent));
}

static taut_val sample_wave(taut_val key, taut_val phase) {
    taut_val x = taut_uniform(key, -2, 2, TAUT_F64, 8, 1);
    return taut_tree("x", x, "y", taut_sin(taut_add(taut_mul(2, x), phase)));
}

START_TEST(implicit_maml_learns) {
    taut_val net = new_net(1, 1);
    taut_val keys = taut_key_fold(taut_step_key(graph, "key"), taut_arange(graph, TAUT_I32, 4));
    taut_val key = taut_vmap_begin(keys);
    taut_val phase = taut_uniform(key, 0, 0.5, TAUT_F64);
    taut_val fast = adapt_implicitly(net, sample_wave(taut_key_named(key, "support"), phase), 20);
    taut_val query = sample_wave(taut_key_named(key, "query"), phase);
    taut_val loss = taut_mean(taut_vmap_end(misfit(fast, query)));
    taut_minimize("adam", "adam", loss, net, 0.02);
    taut_output("loss", loss);

    double first = mean_over(10, "loss");
    mean_over(280, "loss");
    ck_assert_double_lt(mean_over(10, "loss"), first / 4);
}
END_TEST

enum { MOLECULES = 8, ATOMS = 4 };

/* [MOLECULES, ATOMS, ATOMS, 1]. An atom's distance from itself is a norm at the origin. */
static taut_val distances(taut_val positions) {
    return taut_norm_keep(taut_sub(taut_unsqueeze(positions, 1), taut_unsqueeze(positions, 2)), -1);
}

START_TEST(a_potential_is_learned_from_forces) {
    taut_val net = new_net(1, 1), key = taut_step_key(graph, "key");
    taut_val positions = taut_var(taut_uniform(key, 0, 2, TAUT_F64, MOLECULES, ATOMS, 3));
    taut_val springs = taut_sum(taut_square(taut_sub(distances(positions), 1)));
    taut_val energy = taut_sum(predict(net, distances(positions)));
    taut_val loss = taut_mse_loss(taut_grad(energy, positions), taut_grad(springs, positions));
    taut_minimize("adam", "adam", loss, net, 0.05);
    taut_output("loss", loss);

    double first = mean_over(5, "loss");
    mean_over(300, "loss");
    ck_assert_double_lt(mean_over(5, "loss"), first / 50);
}
END_TEST

void add_tests(TCase *tests) {
    add_trace_fixture(tests);
    tcase_add_test(tests, private_sgd_learns_from_clipped_samples);
    tcase_add_test(tests, implicit_maml_learns);
    tcase_add_test(tests, a_potential_is_learned_from_forces);
}
