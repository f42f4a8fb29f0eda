/* How a call such as taut_mul(x, 0.5) reaches an exported function. Each call is a macro for a
 * function whose name ends in _at, and whose first argument is the call's site. */
#ifndef TAUT_MACROS_H
#define TAUT_MACROS_H

#include "base.h"

/* A tensor, a tree of named values, or a plain number. Its graph owns it. */
typedef const struct taut_value *taut_val;

/* A number as a value. It belongs to no graph, and takes the type of the tensor that it meets. */
TAUT_API taut_val taut_number(double number);

/* The site, as "file:line". A library reports its caller's line by taking a `const char *site`,
 * and defining TAUT_HERE as `site` before it includes these headers. */
#ifndef TAUT_HERE
#define TAUT_HERE TAUT_THIS_LINE
#endif
#define TAUT_THIS_LINE __FILE__ ":" TAUT_TEXT_OF_(__LINE__)
#define TAUT_TEXT_OF_(macro) TAUT_TEXT_(macro)
#define TAUT_TEXT_(tokens) #tokens

/* TAUT_VAL(x) is x if it is a value, and otherwise taut_number(x).
 * TAUT_INTS(...) and TAUT_VALS(...) each stand for two arguments: an array and its count. */
#ifdef __cplusplus
extern "C++" {
inline taut_val taut_value_(taut_val value) {
    return value;
}
inline taut_val taut_value_(decltype(nullptr)) {
    return nullptr;
}
template <class Number> taut_val taut_value_(Number number) {
    return taut_number(static_cast<double>(number));
}
template <class Item, size_t count> struct taut_array_ {
    Item items[count];
};
template <class Item, class... Given>
taut_array_<Item, sizeof...(Given)> taut_list_(Given... given) {
    return {{static_cast<Item>(given)...}};
}
}
#define TAUT_VAL(x) taut_value_(x)
#define TAUT_ARRAY_(type, ...) static_cast<const type *>(taut_list_<type>(__VA_ARGS__).items)
#define TAUT_COUNT_(type, ...)                                                                     \
    static_cast<int32_t>(sizeof taut_list_<type>(__VA_ARGS__) / sizeof(type))
#else
static inline taut_val taut_value_(taut_val value) {
    return value;
}
#define TAUT_VAL(x)                                                                                \
    _Generic((x), taut_val: taut_value_, void *: taut_value_, default: taut_number)(x)
#define TAUT_ARRAY_(type, ...) ((const type[]){__VA_ARGS__})
#define TAUT_COUNT_(type, ...) ((int32_t)(sizeof TAUT_ARRAY_(type, __VA_ARGS__) / sizeof(type)))
#endif
#define TAUT_INTS(...) TAUT_ARRAY_(int64_t, __VA_ARGS__), TAUT_COUNT_(int64_t, __VA_ARGS__)
#define TAUT_VALS(...) TAUT_ARRAY_(taut_val, __VA_ARGS__), TAUT_COUNT_(taut_val, __VA_ARGS__)

/* (dtype, dims...) as three arguments: the dtype, the dims and the rank, which may be 0. */
#define TAUT_TYPE_(...) TAUT_ENDED_TYPE_(__VA_ARGS__, 0)
#define TAUT_ENDED_TYPE_(dtype, ...) dtype, TAUT_INTS(__VA_ARGS__) - 1

/* One taut_set_at for each of up to eight (path, value) pairs. */
#define TAUT_SET_(tree, ...)                                                                       \
    TAUT_SEVENTEENTH_(__VA_ARGS__, TAUT_SET8_, , TAUT_SET7_, , TAUT_SET6_, , TAUT_SET5_, ,         \
                      TAUT_SET4_, , TAUT_SET3_, , TAUT_SET2_, , TAUT_SET1_, , )                    \
    (tree, __VA_ARGS__)
#define TAUT_SEVENTEENTH_(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, chosen, ...) chosen
#define TAUT_SET1_(tree, path, x) taut_set_at(TAUT_HERE, tree, path, TAUT_VAL(x))
#define TAUT_SET2_(tree, path, x, ...) TAUT_SET1_(TAUT_SET1_(tree, path, x), __VA_ARGS__)
#define TAUT_SET3_(tree, path, x, ...) TAUT_SET2_(TAUT_SET1_(tree, path, x), __VA_ARGS__)
#define TAUT_SET4_(tree, path, x, ...) TAUT_SET3_(TAUT_SET1_(tree, path, x), __VA_ARGS__)
#define TAUT_SET5_(tree, path, x, ...) TAUT_SET4_(TAUT_SET1_(tree, path, x), __VA_ARGS__)
#define TAUT_SET6_(tree, path, x, ...) TAUT_SET5_(TAUT_SET1_(tree, path, x), __VA_ARGS__)
#define TAUT_SET7_(tree, path, x, ...) TAUT_SET6_(TAUT_SET1_(tree, path, x), __VA_ARGS__)
#define TAUT_SET8_(tree, path, x, ...) TAUT_SET7_(TAUT_SET1_(tree, path, x), __VA_ARGS__)

#endif
