/* Mistakes in tracing. Each gives an error that names its cause and its line, and none crashes. */
#include "frontend/trace.h"
#include "ir/verify.h"
#include "tests/support/traced.h"

#define F32(...) taut_input(graph, fresh_name(), TAUT_F32, __VA_ARGS__)
#define I32(...) taut_input(graph, fresh_name(), TAUT_I32, __VA_ARGS__)
#define KEY taut_seed(graph)

static const char *fresh_name(void) {
    static int count;
    return arena_format(test_arena, "x%d", count++);
}

static void assert_refused(const char *site, const char *cause) {
    ck_assert_msg(!taut_compile(graph, options), "%s: the mistake is accepted", site);
    const char *error = taut_graph_error(graph);
    ck_assert_msg(strstr(error, site) == error && strstr(error, cause), "%s: the error is \"%s\"",
                  site, error);
    restart_trace();
}

/* Compilers disagree on the line of a macro that spans several, so the site is fixed first. */
static const char *site;
#undef TAUT_HERE
#define TAUT_HERE site
#define REFUSED(mistake, cause) (site = TAUT_THIS_LINE, (mistake), assert_refused(site, cause))

START_TEST(shapes_and_types) {
    REFUSED(taut_matmul(F32(10, 1), F32(40, 40)),
            ": taut_matmul: f32[10,1] and f32[40,40] disagree on the inner dimension");
    REFUSED(taut_add(F32(2), F32(3)), "taut_add: f32[2] and f32[3] do not broadcast");
    REFUSED(taut_mul(F32(2), I32(2)), "different element types: cast one");
    REFUSED(taut_mul(I32(2), 0.5), "the number 0.5 does not fit i32");
    REFUSED(taut_exp(I32(2)), "it does not take i32 elements");
    REFUSED(taut_where(F32(2), F32(2), 0), "not bool");
    REFUSED(taut_where(taut_less(F32(2), 0), 1, 0), "both choices are numbers");
    REFUSED(F32(-2), "negative size");
    REFUSED(F32(1 << 30, 1 << 30), "more than 2^44 elements");
    REFUSED(taut_zeros(graph, TAUT_BF16, 2), "not an element type that a program can use");
    REFUSED(taut_arange(graph, TAUT_U8, 300), "does not fit u8");
    REFUSED(taut_reshape(F32(2, 3), 4, -1), "f32[2,3] cannot take the shape of f32[4,-1]");
    REFUSED(taut_sum_axes(F32(2, 3), 2), "axis 2 is out of range for a tensor of rank 2");
    REFUSED(taut_sum_axes(F32(2, 3), 1, -1), "axis 1 is given twice");
    REFUSED(taut_permute(F32(2, 3), 0), "has 2 axes, and 1 are listed");
    REFUSED(taut_squeeze(F32(2), 0), "does not have length 1");
    REFUSED(taut_index(F32(2), 0, 2), "position 2 is outside axis 0");
    REFUSED(taut_slice_step(F32(2), 0, 0, 2, 0), "the step is 0");
    REFUSED(taut_pad(F32(2), 0, -3, 0), "it crops more");
    REFUSED(taut_concat(0, F32(2, 3), F32(2, 4)), "cannot be joined along axis 0");
    REFUSED(taut_einsum("ij,jk", F32(2, 3), F32(4, 5)), "f32[2,3] and f32[4,5] disagree on j");
    REFUSED(taut_einsum("i->k", F32(2)), "one that no operand has");
    REFUSED(taut_einsum("i,j", F32(2)), "has 2 operands, and 1 are given");
    REFUSED(taut_take(F32(2), F32(2), 0), "not integers");
    REFUSED(taut_normal(F32(1), 0, 1, TAUT_F32, 2), "a key is a u64 scalar");
    REFUSED(taut_uniform(KEY, 1, 0, TAUT_F32, 2), "is empty");
}
END_TEST

START_TEST(trees_and_ports) {
    REFUSED(taut_get(taut_tree("w", F32(2)), "b"), "there is no \"b\" in {w: f32[2]}");
    REFUSED(taut_add(taut_tree("a", F32(2)), taut_tree("b", F32(2))), "only one has \"a\"");
    REFUSED(taut_select(taut_tree("w", F32(2)), "w|bais"), "\"bais\" matches nothing");
    REFUSED(taut_tree("a", F32(2), "a.b", F32(2)), "both a leaf and a subtree");
    REFUSED(taut_tree("a..b", F32(2)), "has an empty part");
    REFUSED(taut_matmul(taut_tree("w", F32(2)), F32(2)), "it takes a tensor, not the tree");
    REFUSED(taut_assign(F32(2), 0), "the target is not state");
    REFUSED(taut_assign(taut_state("s", taut_zeros(graph, TAUT_F32, 2)), F32(3)),
            "the new value is f32[3], where f32[2] is needed");
    REFUSED(taut_state("s", taut_input(graph, "x", TAUT_F32)), "depends on the input \"x\"");
    REFUSED(taut_output("y", taut_normal(KEY, 0, 1, TAUT_F32)), "use taut_step_key");
    REFUSED(taut_input(graph, "", TAUT_F32), "the name is empty");
    REFUSED(taut_scope_end(graph), "no scope is open");
}
END_TEST

START_TEST(layers_losses_and_optimizers) {
    REFUSED(taut_linear(taut_linear_init(KEY, TAUT_F32, 3, 4), F32(2, 4)),
            "taut_linear: f32[2,4] does not fit the weight f32[4,3], which is [out, in]");
    REFUSED(taut_conv(taut_conv_init(KEY, TAUT_F32, 3, 4, 3, 3), F32(1, 2, 8, 8), 1, 0),
            "disagree on the input channels");
    REFUSED(taut_conv(taut_conv_init(KEY, TAUT_F32, 1, 1, 5), F32(1, 1, 4), 1, 0), "does not fit");
    REFUSED(taut_conv(taut_conv_init(KEY, TAUT_F32, 1, 1, 1), F32(1, 1, 4), 0, 0), "strides");
    REFUSED(taut_max_pool(F32(4, 4), 2), "is not [batch, channels]");
    REFUSED(taut_batch_norm(NULL, F32(1, 4)), "fewer than two values in each channel");
    REFUSED(taut_batch_norm(taut_norm_init(graph, TAUT_F32, 1), F32(2, 4)), "one entry for each");
    REFUSED(taut_layer_norm(taut_norm_init(graph, TAUT_F32, 3), F32(2, 4)), "does not match");
    REFUSED(taut_layer_norm(taut_tree("bias", F32(2, 1)), F32(2, 4)), "does not match");
    REFUSED(taut_group_norm(NULL, F32(2, 4), 3), "do not make 3 groups");
    REFUSED(taut_attention(F32(2, 4), F32(2, 3), F32(2, 4), NULL), "do not fit");
    REFUSED(taut_lstm(taut_gru_init(KEY, TAUT_F32, 2, 2, 1), F32(3, 1, 2), NULL), "4 gates");
    REFUSED(taut_dropout(F32(2), KEY, 1.5), "not from 0 to 1");
    REFUSED(taut_mse_loss(F32(4, 1), F32(4)), "f32[4,1] and f32[4] differ in shape");
    REFUSED(taut_cross_entropy(F32(4, 3), I32(3)), "the labels i32[3] do not fit f32[4,3]");
    REFUSED(taut_cross_entropy_at(site, F32(4, 3), I32(4), 1, F32(3), "mean"), "not a tree");
    REFUSED(taut_update("adma", F32(2), F32(2), NULL, NULL), "no optimizer called \"adma\"");
    REFUSED(taut_update("adam", F32(2), F32(2), NULL, NULL), "the state has no \"step\"");
    REFUSED(taut_update("sgd", F32(2), F32(2), NULL, taut_settings(graph, "rate", 1)),
            "sgd has no setting called \"rate\"");
    REFUSED(taut_update("sgd", F32(2), F32(2), NULL, taut_tree("lr", 1, "momentum", 0.9)),
            "a tree of numbers needs taut_settings");
    REFUSED(taut_update("sgd", F32(2), F32(2), NULL, -0.1), "\"lr\" is -0.1");
    REFUSED(taut_optimizer_init("adam", F32(2), taut_settings(graph, "beta2", 1)),
            "\"beta2\" is 1");
    REFUSED(taut_update("sgd", F32(2), F32(2), NULL, taut_settings(graph, "nesterov", 1)),
            "needs momentum");
    REFUSED(taut_update("sgd", F32(2, 1), F32(2), NULL, NULL), "f32[2,1] and f32[2] differ");
    REFUSED(taut_update("sgd", F32(2), F32(2), NULL, F32(2, 1)),
            "a setting broadcasts the parameter f32[2] to f32[2,2]");
    REFUSED(
        taut_optimizer_init("adam", taut_tree("a", F32(2), "b", taut_cast(F32(2), TAUT_F64)), NULL),
        "\"b\" is f64[2] among parameters of f32");
    REFUSED(taut_clip_by_norm(F32(2), -1), "the limit is -1");
    REFUSED(taut_linear(taut_linear_init(KEY, TAUT_F64, 3, 4), F32(3)), "different element types");
}
END_TEST

START_TEST(derivatives) {
    taut_val x;
    REFUSED((x = F32(2), taut_grad(x, x)), "y is f32[2], not a scalar");
    REFUSED((x = taut_exp(F32(2)), taut_grad(taut_sum(x), x)), "`wrt` is not a variable");
    REFUSED((x = F32(2), taut_grad(taut_sum(x), taut_var(x))), "y does not depend on `wrt`");
    REFUSED((x = I32(2), taut_grad(taut_sum(taut_cast(x, TAUT_F32)), x)), "only floats");
    REFUSED((x = F32(2), taut_jvp(x, x, F32(3))), "the tangent is f32[3], where f32[2] is needed");
    REFUSED((x = F32(2), taut_grad(taut_mul(taut_vmap_begin(F32(3)), taut_sum(x)), x)),
            "call taut_var on it inside");
}
END_TEST

START_TEST(mistakes_with_two_places_name_both) {
    taut_val x;
    site = "first.c:1";
    taut_vmap_begin(F32(2));
    x = taut_scan_begin_at("second.c:2", F32(2), 3, 0);
    REFUSED(taut_vmap_end(x), "the block begun at second.c:2 is waiting for taut_scan_end");

    site = "first.c:1";
    x = taut_vmap_begin(F32(2));
    taut_vmap_end_at("second.c:2", x);
    REFUSED(taut_exp(x), "escaped from the block begun at first.c:1 and ended at second.c:2");

    site = "first.c:1";
    taut_cond_begin(taut_any(taut_less(F32(2), 0)));
    x = taut_exp(F32(2));
    taut_cond_else(x);
    REFUSED(taut_cond_end(x), "escaped from the block begun at first.c:1");

    site = "first.c:1";
    x = taut_state("w", taut_zeros(graph, TAUT_F32));
    taut_assign(x, 1);
    REFUSED(taut_assign(x, 2), "\"w\" was already assigned at first.c:1");

    site = "first.c:1";
    x = taut_state("w", taut_zeros(graph, TAUT_F32));
    taut_scan_begin(x, 2);
    REFUSED(taut_assign(x, 2), "it cannot be called inside the block begun at first.c:1");

    site = "first.c:1";
    taut_output("y", F32(2));
    REFUSED(taut_watch("y", F32(2)), "the name \"y\" was taken at first.c:1");
}
END_TEST

START_TEST(blocks) {
    REFUSED(taut_vmap_begin(F32(2)), "this block is never ended");
    REFUSED((taut_vmap_begin(F32(2)), taut_vmap_end(taut_number(1))), "given only a number");
    REFUSED(taut_scan_end(F32(2)), "no block is open");
    REFUSED(taut_each(F32(2)), "directly inside a scan or a vmap");
    REFUSED(taut_vmap_begin(taut_tree("a", F32(2), "b", F32(3))), "at b does not have 2 slices");
    REFUSED(taut_scan_end(taut_sum(taut_scan_begin(F32(2), 3))), "the next carry is f32");
    REFUSED(taut_scan_begin(F32(2), -1), "a loop cannot run -1 times");
    REFUSED(taut_cond_begin(taut_less(F32(2), 0)), "not a bool scalar");
}
END_TEST

START_TEST(the_first_error_is_kept_with_its_scopes) {
    site = "model.c:12";
    taut_scope_begin(graph, "encoder");
    taut_scope_begin(graph, "done");
    taut_scope_end(graph);
    taut_scope_begin(graph, "block0");
    taut_val bad = taut_linear(taut_linear_init(KEY, TAUT_F32, 3, 4), F32(2));
    site = "model.c:13";
    taut_output("y", taut_grad(taut_matmul(taut_get(bad, "w"), bad), bad));
    ck_assert_int_eq(taut_dim(bad, 5), 1);
    ck_assert_int_eq(taut_graph_save(graph, BINARY_DIR "/tests/never.taut"), TAUT_FAILED);
    ASSERT_CONTAINS(taut_graph_error(graph), "encoder/block0");
    assert_refused("model.c:12", "taut_linear");

    REFUSED(taut_fail(graph, "my own layer objects"), "my own layer objects");
    taut_output("y", taut_exp(taut_input(NULL, "x", TAUT_F32, 2)));
    ck_assert_ptr_null(taut_compile(NULL, NULL));
    ASSERT_CONTAINS(taut_graph_error(NULL), "there is no graph");
}
END_TEST

/* Makes call number `which`, with x as one argument and sound values as the others. */
static bool call_with(int which, taut_val x) {
    taut_val m = F32(2, 2), cube = F32(2, 2, 2), ids = I32(2), y = taut_sum(m), stacked;
    taut_val dense = taut_tree("weight", m), conv = taut_tree("weight", cube), state = x;
    taut_val heads = taut_multihead_init(KEY, TAUT_F32, 2);
    taut_val lstm = taut_lstm_init(KEY, TAUT_F32, 2, 2, 1);
    taut_val result = y;
#define CALL(expression)                                                                           \
    if (which-- == 0) result = (expression)
#define IN_BLOCK(begin, end) CALL(((begin), (end)))
    CALL(taut_add(m, x));
    CALL(taut_square(x));
    CALL(taut_where(x, m, m));
    CALL(taut_cast(x, TAUT_F64));
    CALL(taut_reshape(x, -1));
    CALL(taut_pad(x, 0, 1, 1));
    CALL(taut_concat(0, x, m));
    CALL(taut_stack(0, m, x));
    CALL(taut_norm(x));
    CALL(taut_logsumexp_axes(x, 0));
    CALL(taut_prod(x));
    CALL(taut_argmin(x));
    CALL(taut_cumsum(x, 0));
    CALL(taut_matmul(m, x));
    CALL(taut_einsum("...,...", x, m));
    CALL(taut_take(x, ids, 0));
    CALL(taut_take_along(m, x, 0));
    CALL(taut_scatter_add(m, ids, x, 0));
    CALL(taut_one_hot(x, 3, TAUT_F32));
    CALL(taut_key_fold(KEY, x));
    CALL(taut_key_named(x, "name"));
    CALL(taut_state("s", x));
    CALL(taut_set(dense, "bias", x));
    CALL(taut_merge(dense, x));
    CALL(taut_select(x, "*"));
    CALL(taut_grad(x, m));
    CALL(taut_grad(y, x));
    CALL(taut_vjp(y, m, x));
    CALL(taut_jvp(y, m, x));
    CALL(taut_jacobian(x, m));
    CALL(taut_hessian(y, x));
    CALL(taut_vmap_end(taut_vmap_begin(x)));
    CALL(taut_scan_end(taut_scan_begin(x, 2)));
    CALL(taut_custom_end(taut_custom_begin(x, m)));
    IN_BLOCK(taut_vmap_begin(m), taut_vmap_end(x));
    IN_BLOCK(taut_vmap_begin(m), taut_vmap_end(taut_each(x)));
    IN_BLOCK(taut_scan_begin(m, 2), taut_scan_end(x));
    IN_BLOCK(taut_scan_begin(m, 2), taut_scan_end_stack(m, x, &stacked));
    IN_BLOCK(taut_custom_begin(y, m), taut_custom_end(x));
    IN_BLOCK(taut_cond_begin(x), (taut_cond_else(m), taut_cond_end(m)));
    IN_BLOCK(taut_cond_begin(taut_less(y, 0)), (taut_cond_else(x), taut_cond_end(m)));
    CALL(taut_linear_init(x, TAUT_F32, 2, 2));
    CALL(taut_multihead_init(x, TAUT_F32, 2));
    CALL(taut_gru_init(x, TAUT_F32, 2, 2, 1));
    CALL(taut_linear(x, m));
    CALL(taut_linear(dense, x));
    CALL(taut_conv(x, cube, 1, 0));
    CALL(taut_conv_transpose(conv, x, 1, 0));
    CALL(taut_max_pool(x, 2));
    CALL(taut_batch_norm(NULL, x));
    CALL(taut_running_update(x, m));
    CALL(taut_layer_norm(dense, x));
    CALL(taut_group_norm(NULL, x, 1));
    CALL(taut_attention(m, m, x, NULL));
    CALL(taut_multihead(x, cube, cube, cube, 1, NULL));
    CALL(taut_multihead(heads, cube, x, cube, 1, NULL));
    CALL(taut_lstm(x, cube, NULL));
    CALL(taut_lstm(lstm, x, NULL));
    CALL(taut_dropout(x, taut_step_key(graph, "key"), 0.5));
    CALL(taut_dropout(m, x, 0.5));
    CALL(taut_gelu(x));
    CALL(taut_elu(m, x));
    CALL(taut_softmax(x, 0));
    CALL(taut_mse_loss(x, m));
    CALL(taut_huber_loss(m, x, 1));
    CALL(taut_cross_entropy(x, ids));
    CALL(taut_cross_entropy(m, x));
    CALL(taut_update("sgd", x, m, NULL, 0.1));
    CALL(taut_update("sgd", m, x, NULL, 0.1));
    CALL(taut_update("adam", m, m, &state, NULL));
    CALL(taut_clip_by_norm(m, x));
    if (which >= 0) return false;
    taut_output("result", taut_tree("sound", y, "made", result));
    return true;
}

START_TEST(no_call_takes_a_value_that_is_not_its_own) {
    site = "user.c:1";
    for (int which = 0;; which++) {
        taut_graph *other = taut_graph_new();
        taut_val escaped = taut_vmap_begin(F32(3, 2, 2));
        taut_vmap_end(escaped);
        taut_val strangers[] = {NULL, taut_input(other, "x", TAUT_F32, 2, 2), escaped,
                                taut_tree("lr", 1)};
        bool called = call_with(which, strangers[_i]);
        taut_graph_free(other);
        if (!called) break;
        ck_assert_msg(taut_graph_error(graph), "call %d took it", which);
        assert_refused(site, "");
    }
}
END_TEST

static void assert_sound_or_refused(int which) {
    const struct module *module = traced_module(graph);
    const char *error = taut_graph_error(graph);
    ck_assert_msg(module || strstr(error, site) == error, "call %d: %s", which, error);
    ck_assert_msg(!module || verify_module(module, test_arena->error), "call %d: %s", which,
                  test_arena->error->message);
    restart_trace();
}

/* Some calls can make sense of these. The others must say why not, in the user's own terms. */
START_TEST(odd_values_give_a_sound_program_or_an_error) {
    site = "user.c:1";
    for (int which = 0;; which++) {
        taut_val odd[] = {taut_number(2),
                          taut_empty(graph),
                          taut_settings(graph, "weight", 2),
                          taut_tree("weight", I32(2), "bias", F32(3)),
                          taut_input(graph, "flag", TAUT_BOOL),
                          taut_input(graph, "key_like", TAUT_U64, 2),
                          F32(0, 2),
                          F32(2, 0, 0),
                          F32(1, 1, 1, 1, 1, 1, 1, 1, 2, 2)};
        if (!call_with(which, odd[_i])) break;
        assert_sound_or_refused(which);
    }
}
END_TEST

/* Makes call number `which`, with n as one of its sizes, axes or counts. */
static bool call_with_size(int which, int64_t n) {
    taut_val x = F32(2, 2, 4), conv = taut_tree("weight", F32(2, 2, 1)), result = x;
    taut_val heads = taut_multihead_init(KEY, TAUT_F32, 4);
    CALL(F32(n, n));
    CALL(taut_arange(graph, TAUT_I64, n));
    CALL(taut_reshape(x, n, -1));
    CALL(taut_broadcast_to(x, n, 2, 2, 4));
    CALL(taut_flatten(x, n));
    CALL(taut_unsqueeze(x, n));
    CALL(taut_move_axis(x, n, 0));
    CALL(taut_slice_step(x, 2, n, n, n));
    CALL(taut_index(x, 2, n));
    CALL(taut_pad(x, 0, n, n));
    CALL(taut_stack(n, x, x));
    CALL(taut_softmax(x, n));
    CALL(taut_cumsum(x, n));
    CALL(taut_take(x, I32(2), n));
    CALL(taut_one_hot(I32(2), n, TAUT_F32));
    CALL(taut_windows_at(site, x, TAUT_INTS(n), &n, &n));
    CALL(taut_scan_end(taut_scan_begin(x, n)));
    CALL(taut_conv(conv, x, n, 0));
    CALL(taut_conv(conv, x, 1, n));
    CALL(taut_conv_at(site, conv, x, 1, 0, 1, n));
    CALL(taut_conv_transpose_at(site, conv, x, n, n, 0, n, 1));
    CALL(taut_conv_transpose_at(site, conv, x, 2, 0, n, 1, 1));
    CALL(taut_pool_at(site, "max", x, n, 1, n / 2));
    CALL(taut_group_norm(NULL, x, n));
    CALL(taut_layer_norm_at(site, NULL, x, (int32_t)n, 0));
    CALL(taut_multihead(heads, x, x, x, n, NULL));
    CALL(taut_cross_entropy_axis(x, I32(2, 2), n));
    CALL(taut_causal_mask(graph, TAUT_F32, n));
    CALL(taut_state("s", taut_conv_init(KEY, TAUT_F32, n, n, n)));
    CALL(taut_state("s", taut_conv_init_at(site, KEY, TAUT_F32, n, 2, TAUT_INTS(1), n, 0)));
    CALL(taut_state("s", taut_xavier_normal(KEY, 1, TAUT_F32, n, n)));
    CALL(taut_state("s", taut_multihead_init(KEY, TAUT_F32, n)));
    CALL(taut_state("s", taut_lstm_init(KEY, TAUT_F32, n, n, 2)));
    CALL(taut_state("s", taut_randint(KEY, 0, (double)n, TAUT_I32, 2)));
    taut_output("result", result);
    return which < 0;
}

START_TEST(odd_sizes_give_a_sound_program_or_an_error) {
    static const int64_t sizes[] = {0, -1, 3, INT32_MAX, INT64_C(1) << 44, INT64_MAX, INT64_MIN};
    site = "user.c:1";
    for (int which = 0; call_with_size(which, sizes[_i]); which++) assert_sound_or_refused(which);
}
END_TEST

void add_tests(TCase *tests) {
    add_trace_fixture(tests);
    tcase_add_test(tests, shapes_and_types);
    tcase_add_test(tests, trees_and_ports);
    tcase_add_test(tests, layers_losses_and_optimizers);
    tcase_add_test(tests, derivatives);
    tcase_add_test(tests, mistakes_with_two_places_name_both);
    tcase_add_test(tests, blocks);
    tcase_add_test(tests, the_first_error_is_kept_with_its_scopes);
    tcase_add_loop_test(tests, no_call_takes_a_value_that_is_not_its_own, 0, 4);
    tcase_add_loop_test(tests, odd_values_give_a_sound_program_or_an_error, 0, 9);
    tcase_add_loop_test(tests, odd_sizes_give_a_sound_program_or_an_error, 0, 7);
}
