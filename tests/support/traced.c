#include "tests/support/traced.h"

#include "base/type.h"

taut_graph *graph;
taut_options *options;
double tolerance;

struct buffer {
    const char *name;
    enum dtype dtype;
    void *data;
    size_t bytes;
};
typedef LIST(struct buffer) buffer_list;

/* The leaves of a value are the outputs "NAME.0", "NAME.1" and so on. */
struct expectation {
    const char *label, *name, *reference; /* the last is NULL if `numbers` are given */
    int leaves;
    struct numbers numbers;
    double tolerance;
};

static struct trial {
    taut_program *program;
    taut_store *store;
    taut_executor *executor;
    buffer_list inputs, outputs;
    LIST(struct expectation) expectations;
    int names;
} trial;

static void start_trace(void) {
    trial = (struct trial){0};
    tolerance = 1e-12;
    graph = taut_graph_new();
    options = taut_options_new();
    taut_options_set(options, "device", test_device());
    taut_options_set(options, "verify", "true");
}

static void end_trace(void) {
    ck_assert_msg(trial.expectations.count == 0, "what the test expects was never checked");
    taut_executor_free(trial.executor);
    taut_store_free(trial.store);
    taut_program_free(trial.program);
    taut_options_free(options);
    taut_graph_free(graph);
}

void add_trace_fixture(TCase *tests) {
    tcase_add_checked_fixture(tests, start_trace, end_trace);
}

void restart_trace(void) {
    end_trace();
    start_trace();
}

static const char *fresh_name(void) {
    return arena_format(test_arena, "value%d", trial.names++);
}

static void *add_buffer(buffer_list *list, const char *name, taut_dtype dtype, size_t bytes) {
    struct buffer buffer = {arena_string(test_arena, name), (enum dtype)dtype,
                            ARENA_ARRAY(test_arena, double, bytes / sizeof(double) + 1), bytes};
    ck_assert(buffer.data && LIST_PUSH(test_arena, list, buffer));
    return buffer.data;
}

static const struct buffer *find_buffer(const buffer_list *list, const char *name) {
    for (int i = 0; i < list->count; i++)
        if (strcmp(list->items[i].name, name) == 0) return &list->items[i];
    return NULL;
}

taut_val given(const char *name, taut_dtype dtype, const int64_t *dims, int32_t rank,
               const void *data) {
    taut_val input = taut_input_at(TAUT_HERE, graph, name, dtype, dims, rank);
    size_t bytes = taut_size(input) * dtype_size((enum dtype)dtype);
    void *copy = add_buffer(&trial.inputs, name, dtype, bytes);
    if (data) memcpy(copy, data, bytes);
    return input;
}

void give_again(const char *name, struct numbers numbers) {
    const struct buffer *input = find_buffer(&trial.inputs, name);
    ck_assert(input && input->bytes == (size_t)numbers.count * dtype_size(input->dtype));
    for (int64_t i = 0; i < numbers.count; i++)
        scalar_store(input->dtype, input->data, i,
                     scalar_from_double(input->dtype, numbers.items[i]));
}

taut_val given_numbers(const char *name, taut_dtype dtype, int32_t rank, struct numbers numbers) {
    if (!name) name = fresh_name();
    taut_val input = given(name, dtype, &numbers.count, rank, NULL);
    if (!taut_graph_error(graph)) give_again(name, numbers);
    return input;
}

static const char *output_leaves(taut_val value) {
    const char *name = fresh_name();
    for (int i = 0; i < taut_leaf_count(value); i++)
        taut_output(arena_format(test_arena, "%s.%d", name, i), taut_leaf(value, i));
    return name;
}

static void add_expectation(const char *label, taut_val value, struct expectation expectation) {
    expectation.label = arena_string(test_arena, label);
    expectation.name = output_leaves(value);
    expectation.leaves = taut_leaf_count(value);
    expectation.tolerance = tolerance;
    ck_assert_msg(value && !taut_graph_error(graph), "%s: %s", label, taut_graph_error(graph));
    ck_assert(LIST_PUSH(test_arena, &trial.expectations, expectation));
}

void expect(const char *label, taut_val value, struct numbers numbers) {
    numbers.items = arena_copy(test_arena, numbers.items, numbers.count * sizeof(double));
    add_expectation(label, value, (struct expectation){.numbers = numbers});
}

void expect_same(const char *label, taut_val value, taut_val reference) {
    add_expectation(label, value, (struct expectation){.reference = output_leaves(reference)});
    ck_assert_msg(strcmp(taut_describe(value), taut_describe(reference)) == 0, "%s: %s is not %s",
                  label, taut_describe(value), taut_describe(reference));
}

const taut_program *traced_program(void) {
    if (!trial.program) trial.program = taut_compile(graph, options);
    ck_assert_msg(trial.program, "%s", taut_graph_error(graph));
    return trial.program;
}

taut_store *traced_store(void) {
    traced_program();
    if (!trial.store) trial.store = taut_store_new(&trial.program, 1, 1);
    ck_assert_msg(!taut_store_error(trial.store), "%s", taut_store_error(trial.store));
    return trial.store;
}

taut_executor *traced_executor(void) {
    if (trial.executor) return trial.executor;
    trial.executor = taut_executor_new(traced_store());
    for (int i = 0; i < trial.inputs.count; i++) {
        struct buffer input = trial.inputs.items[i];
        taut_bind_input(trial.executor, trial.program, input.name, input.data, input.bytes);
    }
    const taut_tensor *output;
    for (int i = 0; (output = taut_program_output(trial.program, i)); i++) {
        const char *name = taut_tensor_name(output);
        size_t bytes = taut_tensor_bytes(output);
        taut_bind_output(trial.executor, trial.program, name,
                         add_buffer(&trial.outputs, name, taut_tensor_dtype(output), bytes), bytes);
    }
    return trial.executor;
}

taut_status try_step(void) {
    taut_executor *executor = traced_executor();
    return taut_run(executor, trial.program);
}

static struct numbers as_numbers(enum dtype dtype, const void *data, size_t bytes) {
    int64_t count = (int64_t)bytes / dtype_size(dtype);
    double *items = ARENA_ARRAY(test_arena, double, count);
    for (int64_t i = 0; i < count; i++) {
        union scalar scalar = scalar_load(dtype, data, i);
        items[i] = dtype_is_float(dtype) ? scalar.real : (double)scalar.integer;
    }
    return (struct numbers){items, count};
}

struct numbers numbers_in(const taut_tensor *tensor) {
    return as_numbers((enum dtype)taut_tensor_dtype(tensor), taut_tensor_data(tensor),
                      taut_tensor_bytes(tensor));
}

struct numbers read_tensor(const char *name) {
    const struct buffer *output = find_buffer(&trial.outputs, name);
    if (output) return as_numbers(output->dtype, output->data, output->bytes);
    const taut_tensor *state = taut_store_find(traced_store(), name);
    ck_assert_msg(state, "there is no output or state called \"%s\"", name);
    size_t bytes = taut_tensor_bytes(state);
    double *data = ARENA_ARRAY(test_arena, double, bytes / sizeof(double) + 1);
    ck_assert_int_eq(taut_store_read(trial.store, name, data, bytes), TAUT_OK);
    return as_numbers((enum dtype)taut_tensor_dtype(state), data, bytes);
}

static struct numbers read_leaves(const char *name, int leaves) {
    LIST(double) all = {0};
    for (int i = 0; i < leaves; i++) {
        struct numbers leaf = read_tensor(arena_format(test_arena, "%s.%d", name, i));
        for (int64_t j = 0; j < leaf.count; j++)
            if (!LIST_PUSH(test_arena, &all, leaf.items[j])) break;
    }
    return (struct numbers){all.items, all.count};
}

void assert_numbers(const char *label, struct numbers got, struct numbers wanted) {
    ck_assert_msg(got.count == wanted.count, "%s: there are %d elements, not %d", label,
                  (int)got.count, (int)wanted.count);
    double largest = 0;
    for (int64_t i = 0; i < wanted.count; i++)
        if (isfinite(wanted.items[i])) largest = fmax(largest, fabs(wanted.items[i]));
    for (int64_t i = 0; i < wanted.count; i++) {
        double a = got.items[i], b = wanted.items[i];
        if (a == b || (isnan(a) && isnan(b))) continue;
        if (!(fabs(a - b) <= tolerance * (largest ? largest : 1)))
            ck_abort_msg("%s: element %d is %.17g, not %.17g", label, (int)i, a, b);
    }
}

void run_step(void) {
    ck_assert_msg(try_step() == TAUT_OK, "%s", taut_executor_error(trial.executor));
    double usual = tolerance;
    for (int i = 0; i < trial.expectations.count; i++) {
        struct expectation each = trial.expectations.items[i];
        tolerance = each.tolerance;
        assert_numbers(each.label, read_leaves(each.name, each.leaves),
                       each.reference ? read_leaves(each.reference, each.leaves) : each.numbers);
    }
    trial.expectations.count = 0;
    tolerance = usual;
}
