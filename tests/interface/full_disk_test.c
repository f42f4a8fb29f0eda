/* Each call that writes files leaves the old ones whole when the disk fills. */
#include "tests/support/folder.h"
#include "tests/support/host.h"

#include <signal.h>
#include <sys/resource.h>

/* Each returns its error, or NULL. */

static const char *save_checkpoint(taut_graph *graph) {
    taut_program *program = taut_compile(graph, NULL);
    taut_store *store = taut_store_new(&program, 1, 0);
    bool failed = taut_store_save(store, "model", NULL) != TAUT_OK;
    const char *error = failed ? arena_string(test_arena, taut_store_error(store)) : NULL;
    taut_store_free(store);
    taut_program_free(program);
    return error;
}

static const char *save_text(taut_graph *graph) {
    return taut_graph_save(graph, "model") ? taut_graph_error(graph) : NULL;
}

static const char *save_object(taut_graph *graph) {
    bool failed = taut_compile_object(&graph, &(const char *){"step"}, 1, NULL, "model");
    return failed ? taut_graph_error(graph) : NULL;
}

static const char *(*const saves[])(taut_graph *) = {save_checkpoint, save_text, save_object};

static const char *folder_contents(void) {
    return shell("ls -A; find . -type f -exec cksum {} + | sort");
}

static const char old_program[] = "state w: f32[8] = 1; output w";
static const char new_program[] = "state w: f32[256] = 2; output w";

/* A limit on the size of files acts as a full disk does, once its signal is ignored. */
START_TEST(a_full_disk_leaves_the_old_files) {
    enter_test_folder("full-disk");
    signal(SIGXFSZ, SIG_IGN);
    taut_graph *old = graph_from_text(old_program), *new = graph_from_text(new_program);
    ck_assert_ptr_null(saves[_i](old));
    const char *before = folder_contents();
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    rlim_t room = 0;
    for (;; room = 4 * room + 16) {
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){room, usual.rlim_max});
        const char *error = saves[_i](new);
        setrlimit(RLIMIT_FSIZE, &usual);
        if (!error) break;
        ASSERT_CONTAINS(error, "cannot write model");
        ck_assert_str_eq(folder_contents(), before);
    }
    ck_assert_uint_gt(room, 16);
    ck_assert_str_ne(folder_contents(), before);
    taut_graph_free(old);
    taut_graph_free(new);
}
END_TEST

/* A new object beside an old header would overrun the state that the header sizes. */
START_TEST(an_object_stays_old_if_its_header_cannot_be_written) {
    enter_test_folder("full-disk");
    shell("echo old >model.o && ln -s /dev/full model.h");
    const char *before = folder_contents();
    taut_graph *graph = graph_from_text(new_program);
    const char *error = save_object(graph);
    ck_assert_pstr_eq(error, "cannot write model.h: No space left on device");
    ck_assert_str_eq(folder_contents(), before);
    taut_graph_free(graph);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_full_disk_leaves_the_old_files, 0, COUNT_OF(saves));
    tcase_add_test(tests, an_object_stays_old_if_its_header_cannot_be_written);
}
