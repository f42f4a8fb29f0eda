/* For tests that are IR text in and IR text, or numbers, expected. Everything lives in test_arena,
 * and any failure fails the test. A text may leave out its "taut 1" and "end taut" lines. */
#ifndef TAUT_TESTS_SUPPORT_IR_TEXT_H
#define TAUT_TESTS_SUPPORT_IR_TEXT_H

#include "passes/compilation.h"
#include "tests/support/test.h"

/* Its origins are lines of "test.taut". */
struct module module_from_text(const char *text);
/* With a CPU target of 32-byte vectors, one thread and no budget, and the step renumbered. */
struct compilation compilation_from_text(const char *text);
/* Renumbered, without names or origins. */
const char *module_as_text(const struct module *module);

/* The module verifies and is the expected program, whatever its names, order and dead nodes. */
void assert_module_is(const struct module *module, const char *expected);
void assert_pass_gives(void (*pass)(struct compilation *), const char *text, const char *expected);

/* A tensor for each of the module's ports. Inputs and state are filled from the seed: floats in
 * (-1, 1), and 0 or 1 for the rest. */
void **port_tensors(const struct module *module, uint64_t seed);
/* One step in the interpreter: writes the outputs, and updates the state in place. */
void interpret_step(const struct module *module, void *const *tensors);
/* By the port's name; of a state and an output that share one, the first. */
void port_fill(const struct module *module, void *const *tensors, const char *name,
               const double *values);
double port_element(const struct module *module, void *const *tensors, const char *name,
                    int64_t index);

/* Interprets both on the same tensors. Each port of `a` must match the port of `b` in its position,
 * within tolerance * (1 + |a|), with NaN matching NaN. */
void assert_same_results(const struct module *a, const struct module *b, double tolerance);

#endif
