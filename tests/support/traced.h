/* For tests through the public interface: trace into `graph`, say what values are expected, and run
 * a step on the device that TAUT_TEST_DEVICE names. Any failure fails the test. */
#ifndef TAUT_TESTS_SUPPORT_TRACED_H
#define TAUT_TESTS_SUPPORT_TRACED_H

#include "tests/support/test.h"

#include <math.h>
#include <taut/taut.h>

/* Gives each test a new graph, and options that name the device and verify each pass. */
void add_trace_fixture(TCase *tests);
/* Frees everything and starts again, within one test. */
void restart_trace(void);

extern taut_graph *graph;
extern taut_options *options;
/* The error allowed, as a share of the largest expected element. It starts as 1e-12. */
extern double tolerance;

struct numbers {
    const double *items;
    int64_t count;
};
#define NUMBERS_OF(...)                                                                            \
    ((struct numbers){(const double[]){__VA_ARGS__},                                               \
                      sizeof(const double[]){__VA_ARGS__} / sizeof(double)})

/* An input, so that nothing is folded while compiling. Its bytes live in test_arena. */
taut_val given(const char *name, taut_dtype dtype, const int64_t *dims, int32_t rank,
               const void *data);
/* `name` may be NULL, for a fresh one. */
taut_val given_numbers(const char *name, taut_dtype dtype, int32_t rank, struct numbers numbers);
#define GIVEN(dtype, ...) given_numbers(NULL, dtype, 1, NUMBERS_OF(__VA_ARGS__))
#define VECTOR(...) GIVEN(TAUT_F64, __VA_ARGS__)
#define SCALAR(number) given_numbers(NULL, TAUT_F64, 0, NUMBERS_OF(number))
/* Changes an input between steps. */
void give_again(const char *name, struct numbers numbers);

/* What the first step must give for a value: its leaves in order, each row-major. */
void expect(const char *label, taut_val value, struct numbers numbers);
#define EXPECT(value, ...) expect(TAUT_THIS_LINE, value, NUMBERS_OF(__VA_ARGS__))
/* Two values, whatever they are, have the same form and the same elements. */
void expect_same(const char *label, taut_val value, taut_val reference);
#define EXPECT_SAME(value, reference) expect_same(TAUT_THIS_LINE, value, reference)

/* Each is made when it is first needed, after which the graph must not change. */
const taut_program *traced_program(void);
taut_store *traced_store(void);
taut_executor *traced_executor(void);

taut_status try_step(void);
/* The step succeeds and, if it is the first, gives what is expected. */
void run_step(void);

/* The output of this name in the latest step or, if there is none, the state. */
struct numbers read_tensor(const char *name);
void assert_numbers(const char *label, struct numbers got, struct numbers wanted);
#define ASSERT_TENSOR(name, ...)                                                                   \
    assert_numbers(TAUT_THIS_LINE, read_tensor(name), NUMBERS_OF(__VA_ARGS__))

/* The elements of a file's tensor. */
struct numbers numbers_in(const taut_tensor *tensor);

#endif
