/* An object as version 1 lays it out, spelled in plain words and not in the runtime's own structs.
 * Every later library must run it unchanged. */
#include "tests/support/host.h"

#include <taut/object.h>

union word {
    int64_t number;
    const void *data;
    void (*entry)(void *const *, void *,
                  void (*)(void *, void (*)(void *, int32_t), void *, int32_t), void *);
    int32_t (*probe)(void);
};

static void add_share(void *ports, int32_t share) {
    float *x = ((float **)ports)[0], *total = ((float **)ports)[2], *y = ((float **)ports)[3];
    y[share] = total[share] += x[share];
}

static void step(void *const *ports, void *arena,
                 void (*fork)(void *, void (*)(void *, int32_t), void *, int32_t), void *pool) {
    (void)arena;
    int64_t *guard = ports[4];
    guard[1] = (int64_t)((float *)ports[0])[0];
    guard[0] = guard[1] < 0;
    if (!guard[0]) fork(pool, add_share, (void *)ports, 2);
}

static void start(void *const *ports, void *arena,
                  void (*fork)(void *, void (*)(void *, int32_t), void *, int32_t), void *pool) {
    (void)arena, (void)fork, (void)pool;
    for (int i = 0; i < 2; i++) ((float *)ports[1])[i] = (float)*(uint64_t *)ports[0];
}

static int32_t cpu_will_do = 1;

static int32_t probe(void) {
    return cpu_will_do;
}

static const int64_t two = 2, many = 128;
#define PORT(name, role, dtype, rank, dims, bytes, written)                                        \
    {.data = name}, {role}, {dtype}, {rank}, {.data = dims}, {bytes}, {                            \
        written                                                                                    \
    }
static const union word step_ports[] = {
    PORT("x", 0, 0, 1, &two, 8, 0), PORT("unused", 1, 0, 1, &many, 512, 0),
    PORT("total", 1, 0, 1, &two, 8, 1), PORT("y", 2, 0, 1, &two, 8, 1),
    PORT("guard", 3, 3, 1, &two, 16, 1)};
static const union word start_ports[] = {PORT("seed", 0, 6, 0, NULL, 8, 0),
                                         PORT("total", 1, 0, 1, &two, 8, 1)};
static const char *const messages[] = {"{} is negative"};
static const union word step_entry[9] = {{5}, {.data = step_ports}, {1}, {.data = messages}, {64},
                                         {2}, {.entry = step}};
static const union word start_entry[9] = {{2}, {.data = start_ports}, {0}, {0}, {0},
                                          {1}, {.entry = start}};
static const union word program[] = {{1},
                                     {.data = "cpu"},
                                     {.data = step_entry},
                                     {.data = start_entry},
                                     {.probe = probe},
                                     {.data = "a later CPU"},
                                     {64},
                                     {1},
                                     {.data = "a report"}};
static const void *const programs[] = {program};
static union word words[] = {{1}, {1}, {.data = (const void *)programs}};
static const taut_object *const object = (const taut_object *)words;

START_TEST(it_runs) {
    taut_store *store = taut_store_open(object, NULL, 0);
    ASSERT_STORE_OK(store, taut_store_reset(store, 10));
    ck_assert_int_eq((const char *)taut_tensor_data(taut_store_find(store, "total")) -
                         (const char *)taut_tensor_data(taut_store_find(store, "unused")),
                     768);
    ck_assert_str_eq(taut_program_report(taut_store_program(store, 0)), "a report");
    taut_executor *executor = taut_executor_new(store);
    float x[] = {1, 2}, y[2];
    for (int i = 0; i < 2; i++)
        ASSERT_EXECUTOR_OK(executor, taut_object_run(executor, object, 0, (void *[]){x, y}));
    ck_assert(y[0] == 12 && y[1] == 14);
    x[0] = -3;
    ck_assert_int_eq(taut_object_run(executor, object, 0, (void *[]){x, y}), TAUT_BAD_INDEX);
    ck_assert_str_eq(taut_executor_error(executor), "-3 is negative");
    taut_executor_free(executor);
    taut_store_free(store);
}

START_TEST(a_missing_instruction_and_a_later_version_are_errors) {
    cpu_will_do = 0;
    taut_store *store = taut_store_open(object, NULL, 0);
    taut_executor *executor = taut_executor_new(store);
    ck_assert_int_eq(taut_store_reset(store, 0), TAUT_UNSUPPORTED_CPU);
    ck_assert_int_eq(taut_object_run(executor, object, 0, NULL), TAUT_UNSUPPORTED_CPU);
    ASSERT_CONTAINS(taut_executor_error(executor), "lacks instructions of a later CPU");
    taut_executor_free(executor);
    taut_store_free(store);

    words[0].number = 1000;
    store = taut_store_open(object, NULL, 0);
    ASSERT_CONTAINS(taut_store_error(store), "needs a later library");
    taut_store_free(store);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, it_runs);
    tcase_add_test(tests, a_missing_instruction_and_a_later_version_are_errors);
}
