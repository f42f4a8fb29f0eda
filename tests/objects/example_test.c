/* examples/hyperopt.c, and examples/aot against it. */
#include "tests/support/folder.h"

#include <stdlib.h>
#include <string.h>

#define JIT "'" BINARY_DIR "/examples/hyperopt'"
#define AOT "'" BINARY_DIR "/examples/aot/hyperopt_aot'"

static bool can_train(void) {
    return can_test("training on real data", "the examples and dataset-fashion-mnist",
                    "test -x " AOT " -a -d /usr/share/datasets/fashion-mnist");
}

START_TEST(five_epochs_reach_85_percent_with_the_same_bits_either_way) {
    if (!can_train()) return;
    enter_test_folder("examples-hyperopt");
    const char *printed = shell(JIT " --threads 2 --save jit");
    ck_assert_ptr_eq(strstr(printed, "plan: "), printed);
    ASSERT_CONTAINS(printed, "epoch 5: ");
    const char *accuracy = strstr(strstr(printed, "epoch 5: "), "accuracy ");
    ck_assert_double_ge(strtod(accuracy + strlen("accuracy "), NULL), 85);
    ASSERT_CONTAINS(shell(AOT " --save aot"), arena_format(test_arena, "%.15s", accuracy));
    shell("cmp jit aot");
}

START_TEST(the_ahead_of_time_host_is_small_and_has_no_compiler) {
    if (!can_train()) return;
    enter_test_folder("examples-aot");
    const char *libraries = shell("ldd " AOT);
    ck_assert_ptr_null(strstr(libraries, "LLVM"));
    if (strstr(C_FLAGS, "-fsanitize")) return; /* whose checks would be most of the size */
    ck_assert_int_lt(strtol(shell("strip -o host " AOT " && wc -c <host"), NULL, 10), 500000);
}

START_TEST(other_data_is_trained_on_or_refused_with_the_cause) {
    if (!can_train()) return;
    enter_test_folder("examples-data");
    static const char images[16 + 3 * 784] = "\0\0\10\3\0\0\0\3\0\0\0\34\0\0\0\34";
    put_file("train-images-idx3-ubyte", images, sizeof images);
    put_file("t10k-images-idx3-ubyte", images, sizeof images);
    put_file("t10k-labels-idx1-ubyte", "\0\0\10\1\0\0\0\3\7\7\7", 11);
    ASSERT_CONTAINS(shell("! " JIT " --data ."), "cannot read ./train-labels-idx1-ubyte");
    put_file("train-labels-idx1-ubyte", "\0\0\10\1\0\0\0\3\7\7", 10);
    ASSERT_CONTAINS(shell("! " JIT " --data ."), "is cut off");
    shell("cp t10k-labels-idx1-ubyte train-labels-idx1-ubyte");
    ASSERT_CONTAINS(shell("! " AOT " --data ."), "compiled for the sizes");
    const char *printed = shell(JIT " --data . --epochs 100 | tail -n 1");
    ASSERT_CONTAINS(printed, "test accuracy 100.00%");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, five_epochs_reach_85_percent_with_the_same_bits_either_way);
    tcase_add_test(tests, the_ahead_of_time_host_is_small_and_has_no_compiler);
    tcase_add_test(tests, other_data_is_trained_on_or_refused_with_the_cause);
}
