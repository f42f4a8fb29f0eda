/* Element types and static shapes, shared by the compiler and the runtime. */
#ifndef TAUT_BASE_TYPE_H
#define TAUT_BASE_TYPE_H

#include <stdbool.h>
#include <stdint.h>

/* Compiled objects store these numbers: add to the end only. A bool is one byte, 0 or 1. */
enum dtype { DTYPE_F32, DTYPE_F64, DTYPE_I32, DTYPE_I64, DTYPE_BOOL, DTYPE_U8, DTYPE_U64 };

enum { DTYPE_COUNT = DTYPE_U64 + 1, MAX_RANK = 10 };

/* Low enough that sums and small multiples of sizes cannot overflow. */
#define MAX_ELEMENTS (INT64_C(1) << 44)

/* Row-major. Dimensions past the rank mean nothing. */
struct type {
    enum dtype dtype;
    int rank;
    int64_t dims[MAX_RANK];
};

/* One element: `real` for floats (already rounded, for f32), `integer` for the rest. */
union scalar {
    double real;
    int64_t integer;
};

const char *dtype_name(enum dtype dtype);
int dtype_size(enum dtype dtype);
bool dtype_is_float(enum dtype dtype);
bool dtype_is_signed(enum dtype dtype);

/* Rounds to a float type; truncates and saturates to an integer type, with NaN as 0. */
union scalar scalar_from_double(enum dtype dtype, double value);
union scalar scalar_load(enum dtype dtype, const void *elements, int64_t index);
void scalar_store(enum dtype dtype, void *elements, int64_t index, union scalar value);

/* Within MAX_RANK and MAX_ELEMENTS, with no negative dimension. The rest assume it. */
bool type_is_valid(const struct type *type);
int64_t type_elements(const struct type *type);
int64_t type_bytes(const struct type *type);
bool type_equal(const struct type *a, const struct type *b);
bool shape_equal(const struct type *a, const struct type *b);
/* Fills in `type->rank` strides, in elements. */
void type_strides(const struct type *type, int64_t *strides);

/* "f32[3,4]". Use it in place: `type_name(type).text`. */
struct type_name {
    char text[16 + MAX_RANK * 21];
};
struct type_name type_name(const struct type *type);

static inline int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline int64_t round_up(int64_t a, int64_t multiple) {
    return divide_up(a, multiple) * multiple;
}

#endif
