#include "tests/support/folder.h"
#include "tests/support/model.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

START_TEST(a_resumed_run_equals_an_unbroken_one) {
    enter_test_folder("checkpoint-resume");
    taut_store *unbroken = store_for(model_program(32, true, "threads=1"), 5);
    train_model(unbroken, 0, 10);
    ASSERT_STORE_OK(unbroken, taut_store_save(unbroken, "saved", NULL));
    float loss = train_model(unbroken, 10, 10);

    taut_store *resumed = store_for(model_program(32, true, "threads=2"), 6);
    ASSERT_STORE_OK(resumed, taut_store_load(resumed, "saved", NULL, 0));
    ck_assert(!same_state(resumed, unbroken));
    ck_assert_float_eq(train_model(resumed, 10, 10), loss);
    ck_assert(same_state(resumed, unbroken));
    taut_store_free(resumed);
    taut_store_free(unbroken);
}

static void die(int number) {
    (void)number;
    raise(SIGKILL);
}

/* The limit on a file's size picks the byte at which the saving process is killed. */
START_TEST(a_kill_during_a_save_leaves_the_old_checkpoint) {
    enter_test_folder("checkpoint-kill");
    taut_store *store = store_for(program_from_text("state w: f32[4096] = 1; output w", ""), 0);
    ASSERT_STORE_OK(store, taut_store_save(store, "saved", NULL));
    const char *before = shell("cksum saved");
    static const float zeros[4096];
    ASSERT_STORE_OK(store, taut_store_write(store, "w", zeros, sizeof zeros));
    for (rlim_t limit = 0; limit <= sizeof zeros; limit = 4 * limit + 4) {
        pid_t child = fork();
        if (child == 0) {
            signal(SIGXFSZ, die);
            setrlimit(RLIMIT_FSIZE, &(struct rlimit){limit, limit});
            _exit(taut_store_save(store, "saved", NULL));
        }
        int status;
        ck_assert_int_eq(waitpid(child, &status, 0), child);
        ck_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
        ck_assert_str_eq(shell("cksum saved"), before);
    }
    ASSERT_STORE_OK(store, taut_store_save(store, "saved", NULL));
    ck_assert_str_ne(shell("cksum saved"), before);
    taut_store_free(store);
}

static const char layer[] = "state net.a: f32[2] = 1; state net.b: f32[2] = 2; state t: i32 = 3\n"
                            "output sum = add(net.a, net.b)";

struct entry {
    const char *name;
    taut_dtype dtype;
    int64_t length;
    const void *data;
};

#define A {"a", TAUT_F32, 2, (const float[]){5, 5}}
#define HALVES(name, dtype, bits)                                                                  \
    {                                                                                              \
        name, dtype, 2, (const uint16_t[]) {                                                       \
            bits, bits                                                                             \
        }                                                                                          \
    }

START_TEST(a_load_checks_everything_before_it_changes_anything) {
    enum { CONVERT = TAUT_LOAD_CONVERT, MISSING = TAUT_LOAD_ALLOW_MISSING };
    const struct {
        struct entry entries[3];
        uint32_t flags;
        const char *cause;
        float a, b;
    } cases[] = {
        {{A}, 0, "lacks \"b\"", 1, 2},
        {{A}, MISSING, NULL, 5, 2},
        {{A, HALVES("c", TAUT_F16, 0)}, MISSING, "the store lacks \"c\"", 1, 2},
        {{A, HALVES("c", TAUT_F16, 0)}, MISSING | TAUT_LOAD_ALLOW_EXTRA, NULL, 5, 2},
        {{HALVES("c", TAUT_F16, 0)}, MISSING | TAUT_LOAD_ALLOW_EXTRA, "no name matches", 1, 2},
        {{A, {"b", TAUT_F32, 1, &(float){0}}}, CONVERT, "f32[1] in the file and f32[2]", 1, 2},
        {{A, HALVES("b", TAUT_F16, 0x4200)}, 0, "TAUT_LOAD_CONVERT", 1, 2},
        {{A, HALVES("b", TAUT_F16, 0x4200)}, CONVERT, NULL, 5, 3},
        {{A, HALVES("b", TAUT_BF16, 0x4080)}, CONVERT, NULL, 5, 4},
        {{A, {"b", TAUT_F64, 2, (double[]){6, 6}}}, CONVERT, NULL, 5, 6},
        {{A, {"b", TAUT_F64, 2, (double[]){6, 1e300}}}, CONVERT, "\"b\"", 1, 2},
        {{A}, 64, "flags", 1, 2},
    };
    enter_test_folder("checkpoint-load");
    taut_store *store = store_for(program_from_text(layer, ""), 0);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        taut_file *file = taut_file_new();
        for (const struct entry *entry = cases[i].entries; entry->name; entry++)
            taut_file_add(file, entry->name, entry->dtype, &entry->length, 1, entry->data);
        ck_assert_int_eq(taut_file_write(file, "weights"), TAUT_OK);
        taut_file_free(file);
        taut_store_reset(store, 0);
        taut_status status = taut_store_load(store, "weights", "net", cases[i].flags);
        if (cases[i].cause)
            ASSERT_REFUSED(status, taut_store_error(store), cases[i].cause);
        else
            ASSERT_STORE_OK(store, status);
        ck_assert_float_eq(*(const float *)taut_tensor_data(taut_store_tensor(store, 0)),
                           cases[i].a);
        ck_assert_float_eq(*(const float *)taut_tensor_data(taut_store_tensor(store, 1)),
                           cases[i].b);
    }
    ASSERT_REFUSED(taut_store_save(store, "never", "ne"), taut_store_error(store), "no state");
    ASSERT_REFUSED(taut_store_load(store, "none", NULL, 0), taut_store_error(store), "read none");
    taut_store_free(store);
}

START_TEST(version_1_stays_readable_and_a_later_one_is_refused) {
    enter_test_folder("checkpoint-versions");
    taut_store *store = store_for(program_from_text(layer, ""), 0);
    const char *committed = SOURCE_DIR "/tests/runtime/version1.safetensors";
    ASSERT_STORE_OK(store, taut_store_load(store, committed, NULL, 0));
    ck_assert_int_eq(*(const int32_t *)taut_tensor_data(taut_store_find(store, "t")), 42);
    ck_assert_float_eq(*(const float *)taut_tensor_data(taut_store_find(store, "net.b")), -0.5F);

    taut_file *file = taut_file_read(committed);
    ck_assert_str_eq(taut_file_metadata(file, "taut.checkpoint"), "1");
    taut_file_set_metadata(file, "taut.checkpoint", "2");
    ck_assert_int_eq(taut_file_write(file, "later"), TAUT_OK);
    ASSERT_REFUSED(taut_store_load(store, "later", NULL, 0), taut_store_error(store), "version 2");
    taut_file_free(file);
    taut_store_free(store);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_resumed_run_equals_an_unbroken_one);
    tcase_add_test(tests, a_kill_during_a_save_leaves_the_old_checkpoint);
    tcase_add_test(tests, a_load_checks_everything_before_it_changes_anything);
    tcase_add_test(tests, version_1_stays_readable_and_a_later_one_is_refused);
}
