/* For tests that act as a host does. Any failure here fails the test. */
#ifndef TAUT_TESTS_SUPPORT_HOST_H
#define TAUT_TESTS_SUPPORT_HOST_H

#include "tests/support/test.h"

#include <taut/taut.h>

/* From a list such as "threads=2 check-nan=true". */
taut_options *options_from_words(const char *words);
/* From IR text without its first and last lines. */
taut_graph *graph_from_text(const char *text);
taut_program *program_from_text(const char *text, const char *option_words);
/* These two free their first argument. */
taut_program *program_from_graph(taut_graph *graph, const char *option_words);
taut_store *store_for(taut_program *program, uint64_t seed);

#define ASSERT_STORE_OK(store, call) ck_assert_msg((call) == TAUT_OK, "%s", taut_store_error(store))
#define ASSERT_EXECUTOR_OK(executor, call)                                                         \
    ck_assert_msg((call) == TAUT_OK, "%s", taut_executor_error(executor))
/* The call returns TAUT_FAILED, and `message`, read after it, has `part` in it. */
#define ASSERT_REFUSED(call, message, part)                                                        \
    do {                                                                                           \
        ck_assert_int_eq(call, TAUT_FAILED);                                                       \
        ASSERT_CONTAINS(message, part);                                                            \
    } while (0)

#endif
