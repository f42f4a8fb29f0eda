/* Compiling, running and saving leave the host's signals and locale as they were. */
#include "tests/support/folder.h"
#include "tests/support/host.h"
#include "tests/support/model.h"

#include "base/text.h"

#include <locale.h>
#include <signal.h>

static const char *describe_process(void) {
    struct text text = {.arena = test_arena};
    sigset_t blocked;
    stack_t stack;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    sigaltstack(NULL, &stack);
    text_format(&text, "%s %p %p", setlocale(LC_ALL, NULL), (void *)uselocale(NULL), stack.ss_sp);
    for (int number = 1; number <= SIGSYS; number++) {
        struct sigaction action;
        sigaction(number, NULL, &action);
        text_format(&text, " %d:%zx,%x,%d", number, (size_t)action.sa_handler,
                    (unsigned)action.sa_flags, sigismember(&blocked, number));
    }
    return text_string(&text);
}

START_TEST(signals_and_locale_stay_the_hosts) {
    enter_test_folder("process");
    ck_assert_ptr_nonnull(setlocale(LC_ALL, "C.UTF-8"));
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, SIGUSR2);
    pthread_sigmask(SIG_BLOCK, &one, NULL);
    signal(SIGPIPE, SIG_IGN);
    const char *before = describe_process();

    taut_graph *graph = model_graph(256, true);
    ck_assert_int_eq(taut_graph_save(graph, "step.taut"), TAUT_OK);
    taut_graph_free(graph);
    taut_store *store = store_for(program_from_graph(taut_graph_load("step.taut"), "threads=3"), 0);
    ck_assert_str_eq(describe_process(), before);
    train_model(store, 0, 3);
    ck_assert_str_eq(describe_process(), before);
    ASSERT_STORE_OK(store, taut_store_save(store, "state.safetensors", NULL));
    taut_store_free(store);
    ck_assert_str_eq(describe_process(), before);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, signals_and_locale_stay_the_hosts);
}
