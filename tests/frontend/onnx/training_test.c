/* An imported model in a training step. Each is held to the same model written with Taut's layers,
 * which other tests hold to PyTorch. */
#include "tests/support/folder.h"
#include "tests/support/host.h"
#include "tests/support/onnx_text.h"
#include "tests/support/traced.h"

#include <string.h>

static const char mlp[] =
    "input x f64[batch,3] ; output y f64[batch,2] ; tensor a.weight f64[4,3] ; "
    "tensor a.bias f64[4] ; tensor b.weight f64[2,4] ; h = Gemm x a.weight a.bias transB=1 ; "
    "t = Tanh h ; u = Transpose b.weight ; y = MatMul t u";

static taut_val own_mlp(taut_val net, taut_val x) {
    return taut_linear(taut_get(net, "b"), taut_tanh(taut_linear(taut_get(net, "a"), x)));
}

/* A residual block, and the shape arithmetic that an open batch size brings. */
static const char resnet[] =
    "input x f64[batch,2,4,4] ; output y f64[batch,8] ; tensor conv.weight f64[2,2,3,3] ; "
    "tensor norm.weight f64[2] ; tensor norm.bias f64[2] ; tensor norm.running_mean f64[2] 1 -1 ; "
    "tensor norm.running_var f64[2] 2 3 ; c = Conv x conv.weight pads=[1,1,1,1] ; "
    "n = BatchNormalization c norm.weight norm.bias norm.running_mean norm.running_var "
    "epsilon=0.25 momentum=0.75 ; s = Add n x ; r = Relu s ; "
    "p = MaxPool r kernel_shape=[3,3] strides=[2,2] pads=[1,1,1,1] ; rows = Shape p end=1 ; "
    "rest = Constant value=i64[1]:-1 ; flat = Concat rows rest axis=0 ; y = Reshape p flat";

static taut_val own_resnet_with(taut_val net, taut_val running, taut_val x) {
    taut_val y = taut_conv(taut_get(net, "conv"), x, 1, 1);
    y = running ? taut_batch_norm_eval_at(TAUT_HERE, taut_get(net, "norm"), running, y, 0.25)
                : taut_batch_norm_at(TAUT_HERE, taut_get(net, "norm"), y, 0.25);
    return taut_flatten(taut_pool_at(TAUT_HERE, "max", taut_relu(taut_add(y, x)), 3, 2, 1), 1);
}

static taut_val own_resnet(taut_val net, taut_val x) {
    taut_val running = taut_tree("running_mean", VECTOR(1, -1), "running_var", VECTOR(2, 3));
    return own_resnet_with(net, running, x);
}

/* As exporters do, these turn PyTorch's order of the gates into ONNX's. */
#define RECURRENT(rows, order)                                                                     \
    "input x f64[time,2,3] ; output y f64[time,2,2] ; tensor zero i64[1] 0 ; "                     \
    "tensor one i64[1] 1 ; tensor order i64[" rows "] " order " ; "                                \
    "tensor weight_ih_l0 f64[" rows ",3] ; tensor weight_hh_l0 f64[" rows ",2] ; "                 \
    "tensor bias_ih_l0 f64[" rows "] ; tensor bias_hh_l0 f64[" rows "] ; "                         \
    "w1 = Gather weight_ih_l0 order ; r1 = Gather weight_hh_l0 order ; "                           \
    "b1 = Gather bias_ih_l0 order ; b2 = Gather bias_hh_l0 order ; b3 = Concat b1 b2 axis=0 ; "    \
    "w = Unsqueeze w1 zero ; r = Unsqueeze r1 zero ; b = Unsqueeze b3 zero ; "
static const char lstm[] = RECURRENT("8", "0 1 6 7 2 3 4 5") "h = LSTM x w r b ; y = Squeeze h one";
static const char gru[] =
    RECURRENT("6", "2 3 0 1 4 5") "h = GRU x w r b linear_before_reset=1 ; y = Squeeze h one";

static taut_val own_lstm(taut_val net, taut_val x) {
    return taut_get(taut_recurrent_at(TAUT_HERE, "lstm", net, x, NULL), "output");
}

static taut_val own_gru(taut_val net, taut_val x) {
    return taut_get(taut_recurrent_at(TAUT_HERE, "gru", net, x, NULL), "output");
}

/* Causal self-attention, with a mask that is worked out from the input's shape. */
static const char transformer[] =
    "input x f64[2,time,4] ; output y f64[2,time,4] ; tensor query.weight f64[4,4] ; "
    "tensor norm.weight f64[4] ; tensor norm.bias f64[4] ; tensor val_1 f64[] 2 ; "
    "tensor zero i64[] 0 ; tensor one i64[] 1 ; tensor last i64[1] 1 ; "
    "n = LayerNormalization x norm.weight norm.bias epsilon=0.25 ; u = Transpose query.weight ; "
    "q = MatMul n u ; k = Transpose n perm=[0,2,1] ; p = MatMul q k ; s = Div p val_1 ; "
    "shape = Shape x ; length = Gather shape one ; keys = Range zero length one ; "
    "queries = Unsqueeze keys last ; later = Greater keys queries ; "
    "low = Constant value=f64[]:-inf ; masked = Where later low s ; a = Softmax masked ; "
    "mixed = MatMul a n ; y = Add x mixed";

static taut_val own_transformer(taut_val net, taut_val x) {
    taut_val n = taut_layer_norm_at(TAUT_HERE, taut_get(net, "norm"), x, 0, 0.25);
    taut_val mask = taut_causal_mask(graph, TAUT_F64, taut_dim(x, 1));
    return taut_add(x, taut_attention(taut_linear(taut_get(net, "query"), n), n, n, mask));
}

typedef taut_val network(taut_val net, taut_val x);

static const struct {
    const char *text;
    network *own;
    int64_t dims[4];
    int rank;
} models[] = {
    {mlp, own_mlp, {5, 3}, 2},
    {resnet, own_resnet, {2, 2, 4, 4}, 4},
    {lstm, own_lstm, {3, 2, 3}, 3},
    {gru, own_gru, {3, 2, 3}, 3},
    {transformer, own_transformer, {2, 3, 4}, 3},
};

static taut_onnx *model;

static taut_val imported(taut_val net, taut_val x) {
    return taut_onnx_apply(model, net, x);
}

static taut_val open_model(const char *text) {
    model = onnx_from_text(text);
    return taut_state("net", taut_onnx_weights(model, graph));
}

static void close_model(void) {
    taut_onnx_free(model);
}

static taut_val random_input(const char *name, const int64_t *dims, int rank) {
    return taut_state(name,
                      taut_random_at(TAUT_HERE, "normal", taut_key_named(taut_seed(graph), name), 0,
                                     1, TAUT_F64, dims, rank));
}

static taut_val loss_of(network *apply, taut_val net, taut_val x) {
    return taut_mean(taut_square(apply(net, x)));
}

static taut_val derivatives(network *apply, taut_val net, taut_val x) {
    taut_val loss = loss_of(apply, net, x);
    return taut_tree("y", apply(net, x), "gradient", taut_grad(loss, net), "hvp",
                     taut_hvp(loss, net, taut_cos(net)));
}

START_TEST(outputs_gradients_and_hessian_products_agree) {
    taut_val net = open_model(models[_i].text);
    taut_val x = random_input("x", models[_i].dims, models[_i].rank);
    EXPECT_SAME(derivatives(imported, net, x), derivatives(models[_i].own, net, x));
    run_step();
}
END_TEST

/* The support and query sets differ in size, so the open dimension has two sizes in one trace. */
static taut_val meta_gradient(network *apply, taut_val net, taut_val tasks) {
    taut_val task = taut_vmap_begin(tasks);
    taut_val fast = taut_scan_begin(net, 3);
    taut_val slope = taut_grad(loss_of(apply, fast, taut_get(task, "support")), fast);
    fast = taut_scan_end(taut_sub(fast, taut_mul(slope, 0.5)));
    return taut_grad(taut_mean(taut_vmap_end(loss_of(apply, fast, taut_get(task, "query")))), net);
}

START_TEST(maml_needs_nothing_special) {
    taut_val net = open_model(transformer);
    taut_val tasks = taut_tree("support", random_input("s", TAUT_INTS(2, 2, 3, 4)), "query",
                               random_input("q", TAUT_INTS(2, 2, 5, 4)));
    EXPECT_SAME(meta_gradient(imported, net, tasks), meta_gradient(own_transformer, net, tasks));
    run_step();
}
END_TEST

START_TEST(per_sample_gradients_are_those_of_each_sample) {
    taut_val net = open_model(mlp), x = random_input("x", TAUT_INTS(2, 1, 3));
    taut_val sample = taut_vmap_begin(x), own = taut_var(net);
    taut_val each = taut_vmap_end(taut_grad(loss_of(imported, own, sample), own));
    EXPECT_SAME(each, taut_stack(0, taut_grad(loss_of(own_mlp, net, taut_index(x, 0, 0)), net),
                                 taut_grad(loss_of(own_mlp, net, taut_index(x, 0, 1)), net)));
    run_step();
}
END_TEST

START_TEST(batch_norm_can_use_and_keep_the_statistics_of_the_batch) {
    taut_val net = open_model(resnet), x = random_input("x", TAUT_INTS(3, 2, 4, 4)), updated = NULL;
    taut_val buffers = taut_state("buffers", taut_onnx_buffers(model, graph));
    ck_assert_str_eq(taut_describe(buffers),
                     "{norm.running_mean: f64[2], norm.running_var: f64[2]}");
    taut_val y = taut_onnx_apply_with(model, taut_merge(net, buffers), x,
                                      taut_settings(graph, "batch_statistics", 1), &updated);
    taut_assign(buffers, updated);
    EXPECT_SAME(y, own_resnet_with(net, NULL, x));
    taut_val convolved = taut_conv(taut_get(net, "conv"), x, 1, 1);
    EXPECT_SAME(taut_get(updated, "norm"),
                taut_running_update_at(TAUT_HERE, taut_get(buffers, "norm"), convolved, 0.25));
    EXPECT_SAME(imported(taut_merge(net, updated), x),
                own_resnet_with(net, taut_get(updated, "norm"), x));
    run_step();
}
END_TEST

START_TEST(a_model_exported_for_training_can_use_its_stored_statistics) {
    taut_val net = open_model("input x f64[2,1] ; output y f64[2,1] ; tensor s f64[1] 1 ; "
                              "tensor b f64[1] 0 ; tensor m f64[1] 1 ; tensor v f64[1] 4 ; "
                              "y,p,q = BatchNormalization x s b m v training_mode=1 epsilon=0.0");
    taut_val x = taut_reshape(VECTOR(3, 9), 2, 1),
             stored = taut_settings(graph, "batch_statistics", 0);
    EXPECT(imported(net, x), -1, 1);
    EXPECT(taut_onnx_apply_with(model, net, x, stored, NULL), 1, 4);
    run_step();
}
END_TEST

START_TEST(each_dropout_draws_its_own_mask_from_the_key) {
    taut_val net = open_model("input x f64[1000] ; output a f64 ; output b f64 ; "
                              "tensor rate f32[] 0.75 ; tensor on bool[] 1 ; "
                              "a = Dropout x rate on ; b = Dropout x rate on");
    ck_assert_int_eq(taut_leaf_count(net), 0);
    taut_val y = taut_onnx_apply_with(model, net, taut_ones(graph, TAUT_F64, 1000),
                                      taut_tree("key", taut_step_key(graph, "key")), NULL);
    EXPECT(taut_max(y), 4);
    EXPECT(taut_min(taut_onnx_apply_with(model, net, taut_ones(graph, TAUT_F64, 1000),
                                         taut_settings(graph, "dropout", 0), NULL)),
           1);
    tolerance = 0.25;
    EXPECT(taut_mean(y), 1);
    EXPECT(taut_mean(taut_cast(taut_equal(taut_get(y, "a"), taut_get(y, "b")), TAUT_F64)), 0.625);
    run_step();
}
END_TEST

START_TEST(a_branch_can_depend_on_data_and_be_differentiated) {
    taut_val net = open_model("input x f64[2] ; output y f64[1,2] ; tensor w f64[2] 3 4 ; "
                              "one = Constant value=i64[1]:1 ; n = Shape x ; s = ReduceSum x ; "
                              "zero = Constant value=f64[]:0 ; c = Greater s zero ; y = If c "
                              "then_branch={ d = Concat one n axis=0 ; m = Mul x w ; "
                              "t = Reshape m d ; output t f64 ; } "
                              "else_branch={ e = Constant value=f64[1,2]:7,8 ; output e f64 ; }");
    taut_val taken = imported(net, VECTOR(1, 2)), other = imported(net, VECTOR(-1, -2));
    EXPECT(taken, 3, 8);
    EXPECT(other, 7, 8);
    EXPECT(taut_grad(taut_sum(taut_add(taken, other)), net), 1, 2);
    run_step();
}
END_TEST

START_TEST(only_what_is_trained_is_a_weight) {
    model = onnx_from_text(
        "input input f32[1,2] ; input input.1 f32[?,n] ; input w f32[2] ; output y f32 ; "
        "tensor w f32[2] ; tensor w.0 f32[] ; tensor table f32[2] ; kind table BUFFER ; "
        "tensor val_3 f32[] ; tensor val_4 f32[] ; kind val_4 PARAMETER ; tensor ids i64[1] 0 ; "
        "tensor half f32[2] 1 2 ; scales = Mul half half ; y = Resize input _ scales");
    ck_assert_str_eq(taut_describe(taut_onnx_weights(model, graph)),
                     "{val_4: f32[], w: f32[2], w_0: f32[]}");
    ck_assert_str_eq(taut_describe(taut_onnx_buffers(model, graph)),
                     "{table: f32[2], val_3: f32[]}");
    taut_val inputs = taut_onnx_inputs(model, graph, taut_settings(graph, "n", 3, "input_1.0", 5));
    ck_assert_str_eq(taut_describe(inputs), "{input: f32[1,2], input_1: f32[5,3]}");
    ck_assert_str_eq(taut_describe(imported(taut_onnx_weights(model, graph), inputs)), "f32[1,8]");
}
END_TEST

START_TEST(weights_come_from_another_file_straight_into_a_store) {
    enter_test_folder("onnx_training");
    shell("mkdir -p models/data");
    put_file("models/data/weights", (const double[]){1, 2, 3, 4}, 4 * sizeof(double));
    put_onnx("models/m.onnx",
             "input x f64[2] ; output y f64[2] ; external a f64[2] data/weights 16 ; "
             "external b f64[2] data/../data/weights 0 ; tensor c f64[] 1 ; "
             "kind c BUFFER ; p = Mul x a ; y = Sum p b c");
    model = taut_onnx_read("models/m.onnx");
    taut_val net = taut_state("net", taut_onnx_blank_weights(model, graph));
    EXPECT(imported(net, VECTOR(10, 100)), 32, 403);
    taut_store *store = traced_store();
    ASSERT_TENSOR("net.a", 0, 0);
    ASSERT_REFUSED(taut_onnx_load(model, store, NULL, 0), taut_store_error(store),
                   "models/m.onnx: no name matches");
    ASSERT_STORE_OK(store, taut_onnx_load(model, store, "net", 0));
    run_step();
}
END_TEST

START_TEST(an_index_may_be_negative_but_not_out_of_range) {
    taut_val net = open_model("input ids i64[2] ; output y f64[2] ; tensor table f64[3] 5 6 7 ; "
                              "y = Gather table ids");
    EXPECT(imported(net, given_numbers("ids", TAUT_I64, 1, NUMBERS_OF(-3, 2))), 5, 7);
    run_step();
    give_again("ids", NUMBERS_OF(0, 3));
    ck_assert_int_eq(try_step(), TAUT_BAD_INDEX);
    ASSERT_CONTAINS(taut_executor_error(traced_executor()), "(Gather)");
}
END_TEST

void add_tests(TCase *tests) {
    add_trace_fixture(tests);
    tcase_add_checked_fixture(tests, NULL, close_model);
    tcase_add_loop_test(tests, outputs_gradients_and_hessian_products_agree, 0, COUNT_OF(models));
    tcase_add_test(tests, maml_needs_nothing_special);
    tcase_add_test(tests, per_sample_gradients_are_those_of_each_sample);
    tcase_add_test(tests, batch_norm_can_use_and_keep_the_statistics_of_the_batch);
    tcase_add_test(tests, a_model_exported_for_training_can_use_its_stored_statistics);
    tcase_add_test(tests, each_dropout_draws_its_own_mask_from_the_key);
    tcase_add_test(tests, a_branch_can_depend_on_data_and_be_differentiated);
    tcase_add_test(tests, only_what_is_trained_is_a_weight);
    tcase_add_test(tests, weights_come_from_another_file_straight_into_a_store);
    tcase_add_test(tests, an_index_may_be_negative_but_not_out_of_range);
}
