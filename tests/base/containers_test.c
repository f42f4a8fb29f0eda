/* Arenas, lists, tables, text, errors and types, at their edges. */
#include "base/name_list.h"
#include "base/table.h"
#include "base/text.h"
#include "base/type.h"
#include "tests/support/test.h"

#include <math.h>

START_TEST(an_arena_gives_aligned_zeros_that_do_not_overlap) {
    unsigned char *pieces[200];
    for (int i = 0; i < COUNT_OF(pieces); i++) {
        size_t bytes = (size_t)i * i * 7;
        pieces[i] = arena_allocate(test_arena, bytes, 1);
        ck_assert(pieces[i] && (uintptr_t)pieces[i] % 16 == 0);
        ck_assert(pieces[i][0] == 0 && pieces[i][bytes ? bytes - 1 : 0] == 0);
        memset(pieces[i], i, bytes);
    }
    for (int i = 1; i < COUNT_OF(pieces); i++)
        ck_assert(pieces[i][0] == i && pieces[i][i * i * 7 - 1] == i);
}
END_TEST

START_TEST(a_size_that_overflows_is_out_of_memory) {
    ck_assert_ptr_null(arena_allocate(test_arena, SIZE_MAX / 2, 4));
    ck_assert(test_arena->error->out_of_memory);
}
END_TEST

START_TEST(lists_tables_and_texts_grow) {
    enum { COUNT = 5000 };
    LIST(const char *) names = {0};
    struct table table = {0};
    struct text text = {.arena = test_arena};
    ck_assert_str_eq(text_string(&text), "");
    for (int i = 0; i < COUNT; i++) {
        ck_assert(LIST_PUSH(test_arena, &names, arena_format(test_arena, "n%04d", i)));
        ck_assert(table_add_name(test_arena, &table, names.items[i], names.items[i]));
        text_format(&text, "%s,", names.items[i]);
    }
    ck_assert_ptr_eq(table_find_name(&table, "n0000"), names.items[0]);
    ck_assert_ptr_eq(table_find_name(&table, "n4321"), names.items[4321]);
    ck_assert_ptr_null(table_find_name(&table, "n5000"));
    ck_assert_str_eq(text_string(&text) + (size_t)6 * (COUNT - 2), "n4998,n4999,");
}
END_TEST

START_TEST(the_first_error_is_kept) {
    struct error error = {0};
    fail_at(&error, &(struct origin){.file = "a.c", .line = 3}, "%d is wrong", 7);
    fail_out_of_memory(&error);
    ck_assert_str_eq(error.message, "a.c:3: 7 is wrong");
    ck_assert(!error.out_of_memory);
}
END_TEST

START_TEST(scalars_saturate_and_sizes_are_bounded) {
    ck_assert_int_eq(scalar_from_double(DTYPE_I32, 1e20).integer, INT32_MAX);
    ck_assert_int_eq(scalar_from_double(DTYPE_I64, -1e20).integer, INT64_MIN);
    ck_assert_int_eq(scalar_from_double(DTYPE_U8, -3).integer, 0);
    ck_assert_int_eq(scalar_from_double(DTYPE_I32, NAN).integer, 0);
    ck_assert(scalar_from_double(DTYPE_F32, 0.1).real == (double)0.1F);
    ck_assert(type_is_valid(&(struct type){DTYPE_F32, 2, {1 << 22, 1 << 22}}));
    ck_assert(!type_is_valid(&(struct type){DTYPE_F32, 2, {INT64_MAX, 2}}));
    ck_assert(!type_is_valid(&(struct type){DTYPE_F32, 2, {-1, 0}}));
}
END_TEST

START_TEST(a_list_of_names_is_cut_short) {
    struct name_list names = {0}, long_names = {0};
    ck_assert_str_eq(listed_names(&names), "none");
    list_name(&names, "a");
    list_name(&names, "b");
    ck_assert_str_eq(listed_names(&names), "\"a\", \"b\"");
    for (int i = 0; i < 20; i++) {
        list_name(&names, "c");
        list_name(&long_names, arena_format(test_arena, "%500d", i));
    }
    ck_assert_int_eq(names.count, 22);
    ck_assert_str_eq(strrchr(listed_names(&names), '"'), "\" and more");
    ck_assert_uint_eq(strlen(listed_names(&long_names)), sizeof long_names.text - 1);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_list_of_names_is_cut_short);
    tcase_add_test(tests, an_arena_gives_aligned_zeros_that_do_not_overlap);
    tcase_add_test(tests, a_size_that_overflows_is_out_of_memory);
    tcase_add_test(tests, lists_tables_and_texts_grow);
    tcase_add_test(tests, the_first_error_is_kept);
    tcase_add_test(tests, scalars_saturate_and_sizes_are_bounded);
}
