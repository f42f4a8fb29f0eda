/* Tensors of more than 2^31 elements. The inputs are zeros but for a few marks, and so are mostly
 * pages that the kernel never has to supply. */
#include "tests/support/host.h"

#include <sys/mman.h>
#include <unistd.h>

#define ROWS INT64_C(32770)
#define COLUMNS INT64_C(65536)
#define COUNT (ROWS * COLUMNS)
#define EARLY INT64_C(5)
#define LATE ((INT64_C(1) << 31) + COLUMNS + 7) /* in the last row */

static void *zeros(size_t bytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    ck_assert_ptr_ne(memory, MAP_FAILED);
    madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

/* Runs a program from x, of ROWS by COLUMNS, and the i64 `late`, to y. */
static void run(const char *dtype, const char *text, const void *x, void *y) {
    const char *whole =
        arena_format(test_arena, "input x: %s[32770,65536]; input late: i64\n%s", dtype, text);
    taut_store *store = store_for(program_from_text(whole, "threads=2"), 0);
    const taut_program *program = taut_store_program(store, 0);
    ck_assert_int_lt(taut_program_figure(program, "scratch_bytes"), 16 << 20);
    taut_executor *executor = taut_executor_new(store);
    const int64_t late = LATE;
    taut_bind_input(executor, program, "x", x, taut_tensor_bytes(taut_program_input(program, 0)));
    taut_bind_input(executor, program, "late", &late, sizeof late);
    taut_bind_output(executor, program, "y", y, taut_tensor_bytes(taut_program_output(program, 0)));
    ASSERT_EXECUTOR_OK(executor, taut_run(executor, program));
    taut_executor_free(executor);
    taut_store_free(store);
}

static const uint8_t *marked_bytes(void) {
    uint8_t *x = zeros(COUNT);
    x[EARLY] = 3;
    x[LATE] = 40;
    return x;
}

static const struct {
    const char *value;
    int64_t wanted;
} readings[] = {
    {"sum(x)", 43},
    {"argmax(x, i64)", LATE},
    {"argmax(max(x, axes=[0]))", 7},
    {"gather(reshape(x, [2147614720]), late)", 40},
    {"sum(gather(x, cast(div(late, 65536), i32)))", 40},
    {"sum(slice(x, [32769:32770, :]))", 40},
    {"argmax(slice(transpose(x), [7:8, :]))", ROWS - 1},
    {"sum(slice(reverse(x), [0:1, :]))", 40},
};

START_TEST(reductions_and_views_reach_the_end) {
    int64_t y = -1;
    run("u8", arena_format(test_arena, "output y = cast(%s, i64)", readings[_i].value),
        marked_bytes(), &y);
    ck_assert_int_eq(y, readings[_i].wanted);
}
END_TEST

/* Fresh pages are slow to come by, so all but the two ends are one piece, mapped many times. */
static uint8_t *room_for_the_ends(void) {
    enum { PIECE = 4 << 20 };
    uint8_t *memory = zeros(COUNT);
    int piece = memfd_create("piece", 0), flags = MAP_SHARED | MAP_FIXED | MAP_POPULATE;
    ck_assert_int_eq(ftruncate(piece, PIECE), 0);
    for (int64_t at = PIECE; at + PIECE < COUNT - PIECE; at += PIECE)
        ck_assert(mmap(memory + at, PIECE, PROT_READ | PROT_WRITE, flags, piece, 0) != MAP_FAILED);
    close(piece);
    return memory;
}

START_TEST(an_elementwise_op_writes_to_the_end) {
    uint8_t *y = room_for_the_ends();
    run("u8", "output y = add(x, 1)", marked_bytes(), y);
    ck_assert(y[EARLY] == 4 && y[LATE] == 41 && y[COUNT - 1] == 1);
    int64_t missed = 0;
    for (int64_t i = COUNT - 4 * COLUMNS; i < COUNT; i++) missed += !y[i];
    ck_assert_int_eq(missed, 0);
}
END_TEST

START_TEST(a_product_reads_far_rows) {
    float *x = zeros(COUNT * sizeof(float)), y[2][2];
    x[EARLY] = 3;
    x[LATE] = 40;
    run("f32", "output y = contract(x[32769*i,k] * x[32769*j,k] -> [i,j], i<2, j<2)", x, y);
    ck_assert(y[0][0] == 9 && y[0][1] == 0 && y[1][0] == 0 && y[1][1] == 1600);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, reductions_and_views_reach_the_end, 0, COUNT_OF(readings));
    tcase_add_test(tests, an_elementwise_op_writes_to_the_end);
    tcase_add_test(tests, a_product_reads_far_rows);
}
