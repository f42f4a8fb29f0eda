/* Works backwards: to make a value of some type, it picks a recipe that can give that type, and the
 * recipe asks for its operands in turn. So most of a program is live, and all of it is well typed.
 * Each value is put in scope, and the leaves reuse what is there. */
#include "tests/support/random_program.h"

#include "tests/support/random_writer.h"
#include "tests/support/test.h"

#include <string.h>

enum {
    HIGHEST_RANK = 4,
    DEEPEST = 4,
    SIGNED = 1 << DTYPE_I32 | 1 << DTYPE_I64,
    BOOL = 1 << DTYPE_BOOL
};

static const char *value(struct writer *writer, const struct type *type);

/* Elementwise ops and markers. In a formula, $x is a new operand of the result's type, $b a bool,
 * $f a float, $n a number and $a anything, $1 and $2 are the first two again, and $T is the
 * result's element type. */
static const struct formula {
    unsigned dtypes;
    const char *texts[28];
} formulas[] = {
    {NUMBERS,
     {"add($x, $x)", "sub($x, $x)", "mul($x, $x)", "mul($x, $x)", "add($x, $x)", "mul($x, $1)",
      "mul($x, 2)", "neg($x)"}},
    {NUMBERS,
     {"abs($x)", "sign($x)", "maximum($x, $x)", "minimum($x, $x)", "maximum(0, $x)",
      "where($b, $x, $x)", "where($b, $x, 0)", "add($x, 0)", "mul($x, 1)", "add(mul($x, $x), $x)"}},
    {FLOATS,
     {"add($x, $x)", "mul($x, $x)", "tanh($x)", "sub($x, mul($x, 0.1))", "mul($x, -0.5)",
      "sin($x)"}},
    {FLOATS,
     {"floor(mul($x, 3.3))",
      "round(mul($x, 3.3))",
      "sqrt(add(mul($x, $1), 0.5))",
      "exp(neg(abs($x)))",
      "exp(sin($x))",
      "expm1(tanh($x))",
      "log(add(abs($x), 0.5))",
      "log1p(mul($x, $1))",
      "sigmoid($x)",
      "softplus($x)",
      "erf($x)",
      "cos($x)",
      "atan($x)",
      "chain($x, $x)",
      "div($x, add(mul($x, $2), 1))",
      "div($x, 3)",
      "pow($x, 2)",
      "pow(tanh($x), 3)",
      "pow(add(abs($x), 0.5), sin($x))",
      "pow(add(abs($x), 1), -0.5)",
      "where(less(0.25, $x), log($1), $x)",
      "cast($b, $T)",
      "cast($f, $T)",
      "var($x)",
      "custom(d for tanh($x), wrt=[$1]) { yield mul(d, sub(1, pow(tanh($1), 2))) }"}},
    {INTEGERS,
     {"div($x, $x)", "rem($x, $x)", "div($x, 3)", "rem($x, 5)", "shift_left($x, $x)",
      "shift_right($x, $x)", "cast(mul($f, 77.7), $T)", "cast($a, $T)"}},
    {BITS, {"not($x)", "and($x, $x)", "or($x, $x)", "xor($x, $x)"}},
    {KEYS, {"random($x, $x)"}},
    {BOOL,
     {"less($n, $n)", "less_equal($n, $n)", "less($f, 0.125)", "equal($a, $a)", "not_equal($a, $a)",
      "cast($a, bool)", "where($b, $x, $x)"}},
};

static const struct formula false_derivatives = {
    FLOATS,
    {"stop_gradient($x)", "mul($x, stop_gradient($1))", "surrogate($x, $x)",
     "custom(d for stop_gradient($x), wrt=[$x]) { yield mul(d, $x) }"}};

static const char *by_formula(struct writer *writer, const struct type *type,
                              const struct formula *formula) {
    int count = 0;
    while (formula->texts[count]) count++;
    const char *next = formula->texts[draw(writer, count)], *operands[3] = {0};
    enum dtype shared = draw_dtype(writer, strstr(next, "$a") ? ANY : NUMBERS);
    struct text text = {.arena = test_arena};
    for (count = 0; *next; next++) {
        if (*next != '$') {
            text_append(&text, next, 1);
        } else if (*++next == 'T') {
            text_put(&text, dtype_name(type->dtype));
        } else if (*next == '1' || *next == '2') {
            text_put(&text, operands[*next - '1']);
        } else {
            struct type operand = type_as(type, *next == 'x' ? type->dtype : shared);
            if (*next == 'b') operand.dtype = DTYPE_BOOL;
            if (*next == 'f') operand.dtype = draw_dtype(writer, FLOATS);
            text_put(&text, operands[count++] = value(writer, &operand));
        }
    }
    return define(writer, type, "%s", text_string(&text));
}

static const char *elementwise(struct writer *writer, const struct type *type) {
    for (;;) {
        const struct formula *formula = &formulas[draw(writer, COUNT_OF(formulas))];
        if (formula->dtypes >> type->dtype & 1) return by_formula(writer, type, formula);
    }
}

static const char *marker(struct writer *writer, const struct type *type) {
    return by_formula(writer, type, &false_derivatives);
}

static const char *source(struct writer *writer, const struct type *type) {
    struct type_name name = type_name(type);
    int64_t elements[16], count = type_elements(type);
    if (type->rank && chance(writer, 40)) {
        const char *iota =
            define(writer, type, "iota(%s, axis=%d)", name.text, draw(writer, type->rank));
        return dtype_is_float(type->dtype) ? define(writer, type, "cos(%s)", iota) : iota;
    }
    if (!type->rank || count > COUNT_OF(elements) || chance(writer, 50))
        return define(writer, type, "constant(%s, %d)", name.text, draw(writer, 3));
    for (int i = 0; i < count; i++) elements[i] = draw(writer, 3);
    return define(writer, type, "literal(%s, %s)", name.text, list_text(elements, count));
}

static const char *broadcast(struct writer *writer, const struct type *type) {
    axis_set added = 1 + draw(writer, all_axes(type->rank));
    struct type narrow = type_without_axes(type, added);
    return define(writer, type, "broadcast(%s, %s, axes=%s)", value(writer, &narrow),
                  shape_text(type), axes_text(added));
}

static const char *reshape(struct writer *writer, const struct type *type) {
    struct type other = *type;
    int axis = draw(writer, type->rank), factor = 1 + draw(writer, 4);
    if (axis && chance(writer, 60)) {
        other.dims[axis - 1] *= other.dims[axis];
        other = type_without_axes(&other, 1U << axis);
        axis--;
    }
    if (other.rank < HIGHEST_RANK && other.dims[axis] % factor == 0) {
        other.dims[axis] /= factor;
        other = type_with_axis(&other, draw(writer, other.rank + 1), factor);
    }
    return define(writer, type, "reshape(%s, %s)", value(writer, &other), shape_text(type));
}

static void shuffle(struct writer *writer, int64_t *order, int count) {
    for (int i = 0; i < count; i++) {
        int other = draw(writer, i + 1);
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
}

static const char *transpose(struct writer *writer, const struct type *type) {
    int64_t order[MAX_RANK];
    struct type other = *type;
    shuffle(writer, order, type->rank);
    for (int axis = 0; axis < type->rank; axis++) other.dims[order[axis]] = type->dims[axis];
    return define(writer, type, "transpose(%s, order=%s)", value(writer, &other),
                  list_text(order, type->rank));
}

static const char *reverse(struct writer *writer, const struct type *type) {
    axis_set axes = 1 + draw(writer, all_axes(type->rank));
    return define(writer, type, "reverse(%s, axes=%s)", value(writer, type), axes_text(axes));
}

static const char *slice(struct writer *writer, const struct type *type) {
    struct type whole = *type;
    struct text ranges = {.arena = test_arena};
    for (int axis = 0; axis < type->rank; axis++) {
        bool cut = type_elements(&whole) <= writer->room && chance(writer, 60);
        int start = cut ? draw(writer, 3) : 0, step = cut && chance(writer, 30) ? 2 : 1;
        int64_t stop = start + type->dims[axis] * step;
        whole.dims[axis] = stop + (cut ? draw(writer, 3) : 0);
        text_format(&ranges, "%s%d:%lld:%d", axis ? ", " : "", start, (long long)stop, step);
    }
    return define(writer, type, "slice(%s, [%s])", value(writer, &whole), text_string(&ranges));
}

static const char *pad(struct writer *writer, const struct type *type) {
    struct type part = *type;
    int64_t starts[MAX_RANK], steps[MAX_RANK];
    for (int axis = 0; axis < type->rank; axis++) {
        bool padded = chance(writer, 60);
        starts[axis] = padded ? draw(writer, MIN(type->dims[axis], 3)) : 0;
        steps[axis] = padded && chance(writer, 30) ? 2 + draw(writer, 2) : 1;
        part.dims[axis] = divide_up(type->dims[axis] - starts[axis], steps[axis]);
        if (padded && part.dims[axis] && chance(writer, 30)) part.dims[axis]--;
    }
    bool filled = type->dtype != DTYPE_BOOL && chance(writer, 40);
    return define(writer, type, "pad(%s, %s, start=%s, step=%s%s)", value(writer, &part),
                  shape_text(type), list_text(starts, type->rank), list_text(steps, type->rank),
                  filled ? ", fill=1" : "");
}

static const char *concat(struct writer *writer, const struct type *type) {
    int axis = draw(writer, type->rank);
    struct type part = *type;
    struct text parts = {.arena = test_arena};
    int64_t left = type->dims[axis];
    for (int more = 1 + draw(writer, 2); more >= 0; more--, left -= part.dims[axis]) {
        part.dims[axis] = more ? draw(writer, left + 1) : left;
        text_format(&parts, "%s, ", value(writer, &part));
    }
    return define(writer, type, "concat(%saxis=%d)", text_string(&parts), axis);
}

static const char *cumsum(struct writer *writer, const struct type *type) {
    int axis = draw(writer, type->rank);
    const char *reversed = chance(writer, 50) ? "true" : "false";
    return define(writer, type, "cumsum(%s, axis=%d, reverse=%s)", value(writer, type), axis,
                  reversed);
}

static const char *reduce(struct writer *writer, const struct type *type) {
    static const char *const ops[] = {"sum", "sum", "sum", "max", "min"};
    axis_set axes = 0;
    struct type whole = draw_axis(writer, type, &axes);
    while (whole.rank < HIGHEST_RANK && chance(writer, 35))
        whole = draw_axis(writer, &whole, &axes);
    if (type_elements(&whole) && (SIGNED >> type->dtype & 1) && chance(writer, 60)) {
        whole.dtype = draw_dtype(writer, NUMBERS);
        return define(writer, type, "argmax(%s, %s, axes=%s)", value(writer, &whole),
                      dtype_name(type->dtype), axes_text(axes));
    }
    const char *op = ops[draw(writer, COUNT_OF(ops))];
    /* The maximum of no floats is infinite. */
    bool bounded = dtype_is_float(type->dtype) && !type_elements(&whole);
    return define(writer, type, "%s%s(%s, axes=%s)%s", bounded ? "tanh(" : "", op,
                  value(writer, &whole), axes_text(axes), bounded ? ")" : "");
}

/* One tensor of a contraction. */
struct factor {
    struct type type;
    const char *coordinates[MAX_RANK];
};

static void add_coordinate(struct writer *writer, struct factor *factor, const char *coordinate,
                           int64_t extent) {
    int rank = factor->type.rank, axis = chance(writer, 60) ? rank : draw(writer, rank + 1);
    memmove((void *)&factor->coordinates[axis + 1], (void *)&factor->coordinates[axis],
            (rank - axis) * sizeof(char *));
    factor->coordinates[axis] = coordinate;
    factor->type = type_with_axis(&factor->type, axis, extent);
}

static const char *coordinates_text(const struct factor *factor) {
    struct text text = {.arena = test_arena};
    for (int axis = 0; axis < factor->type.rank; axis++)
        text_format(&text, "%s%s", axis ? "," : "", factor->coordinates[axis]);
    return text_string(&text);
}

/* Makes one axis of the result that of a convolution, or of its transpose. */
static void slide_window(struct writer *writer, struct factor *sides, int axis,
                         struct text *bounds) {
    const char *place = sides[SIDE_RESULT].coordinates[axis];
    const char *tap = arena_format(test_arena, "%s%s", place, place);
    int stride = 1 + draw(writer, 3), dilation = 1 + chance(writer, 25);
    int padding = draw(writer, 3), taps = 1 + draw(writer, 3);
    const char *sliding =
        arena_format(test_arena, "%d*%s+%d*%s-%d", stride, place, dilation, tap, padding);
    int64_t places = sides[SIDE_RESULT].type.dims[axis];
    if (chance(writer, 30)) {
        places = divide_up(places, stride);
        sides[SIDE_RESULT].coordinates[axis] = sliding;
        add_coordinate(writer, &sides[SIDE_LEFT], place, places);
    } else {
        add_coordinate(writer, &sides[SIDE_LEFT], sliding, places * stride + draw(writer, 3));
    }
    add_coordinate(writer, &sides[SIDE_RIGHT], tap, taps);
    text_format(bounds, ", %s<%lld", place, (long long)places);
}

static const char *contract(struct writer *writer, const struct type *type) {
    static const char *const indices[] = {"a", "b", "c", "d", "e", "f", "g", "h", "i", "j"};
    static const int owners[] = {1, 1, 1, 2, 2, 2, 3, 3}; /* left, right or both */
    struct factor sides[SIDE_COUNT] = {
        {.type = {type->dtype}}, {.type = {type->dtype}}, {.type = *type}};
    struct text bounds = {.arena = test_arena};
    bool convolves = chance(writer, 30);
    for (int axis = 0; axis < type->rank; axis++) {
        sides[SIDE_RESULT].coordinates[axis] = indices[axis];
        int owner = convolves && chance(writer, 50) ? 0 : owners[draw(writer, COUNT_OF(owners))];
        if (!owner) slide_window(writer, sides, axis, &bounds);
        for (int side = 0; side < SIDE_RESULT; side++)
            if (owner >> side & 1)
                add_coordinate(writer, &sides[side], indices[axis], type->dims[axis]);
    }
    for (int summed = 0; summed < 2 && chance(writer, summed ? 25 : 90); summed++) {
        if (MAX(sides[0].type.rank, sides[1].type.rank) >= HIGHEST_RANK) break;
        bool larger = type_elements(&sides[1].type) > type_elements(&sides[0].type);
        int64_t extent = draw_extent(writer, &sides[larger].type);
        /* Now and then one side takes the index twice, which is its diagonal. */
        bool diagonal = extent < 6 && sides[0].type.rank < 2 && chance(writer, 10);
        for (int side = 0; side < SIDE_RESULT; side++)
            add_coordinate(writer, &sides[diagonal ? 0 : side], indices[type->rank + summed],
                           extent);
    }
    const char *left = value(writer, &sides[SIDE_LEFT].type);
    return define(writer, type, "contract(%s[%s] * %s[%s] -> [%s]%s, shape=%s)", left,
                  coordinates_text(&sides[SIDE_LEFT]), value(writer, &sides[SIDE_RIGHT].type),
                  coordinates_text(&sides[SIDE_RIGHT]), coordinates_text(&sides[SIDE_RESULT]),
                  text_string(&bounds), shape_text(type));
}

static const char *indices_below(struct writer *writer, struct type shape, int64_t rows) {
    shape.dtype = draw_dtype(writer, SIGNED);
    return define(writer, &shape, "abs(rem(%s, %lld))", value(writer, &shape), (long long)rows);
}

static const char *gather(struct writer *writer, const struct type *type) {
    int end = draw(writer, type->rank + 1), axis = draw(writer, end + 1);
    struct type table = type_without_axes(type, all_axes(end) & ~all_axes(axis));
    int64_t rows = draw_extent(writer, &table);
    rows += !rows;
    table = type_with_axis(&table, axis, rows);
    const char *indices = indices_below(writer, type_without_axes(type, ~all_axes(end)), rows);
    return define(writer, type, "gather(%s, %s, axis=%d)", value(writer, &table), indices, axis);
}

static const char *scatter(struct writer *writer, const struct type *type) {
    int axis = draw(writer, type->rank), end = axis;
    if (!type->dims[axis]) return reverse(writer, type);
    struct type rows = type_without_axes(type, 1U << axis);
    for (; rows.rank < HIGHEST_RANK && chance(writer, end == axis ? 85 : 30); end++)
        rows = type_with_axis(&rows, axis, draw_extent(writer, &rows));
    const char *indices =
        indices_below(writer, type_without_axes(&rows, ~all_axes(end)), type->dims[axis]);
    return define(writer, type, "scatter(%s, %s, %s, axis=%d)", value(writer, &rows), indices,
                  shape_text(type), axis);
}

/* Begins a block or a derivative. Returns what `leave` restores. */
static struct writer enter(struct writer *writer) {
    struct writer outside = *writer;
    writer->focus = writer->scope.count;
    writer->depth++;
    writer->fuel += 2;
    return outside;
}

static void leave(struct writer *writer, const struct writer *outside, bool forget) {
    writer->focus = outside->focus;
    writer->depth = outside->depth;
    writer->room = outside->room;
    if (forget) writer->scope.count = outside->scope.count;
}

static const char *cond(struct writer *writer, const struct type *type) {
    const char *condition = value(writer, &(struct type){.dtype = DTYPE_BOOL});
    const char *first = new_name(writer), *second = new_name(writer);
    struct type other = draw_type(writer, draw_dtype(writer, ANY));
    text_format(&writer->statements, "%s, %s = cond(%s)", first, second, condition);
    for (int side = 0; side < 2; side++) {
        text_put(&writer->statements, side ? " else {\n" : " {\n");
        struct writer outside = enter(writer);
        writer->focus = outside.focus;
        const char *result = value(writer, type);
        text_format(&writer->statements, "yield %s, %s\n}", result, old_value(writer, &other));
        leave(writer, &outside, true);
    }
    text_put(&writer->statements, "\n");
    declare(writer, second, &other);
    return declare(writer, first, type);
}

/* A float that went round a long loop unbounded would overflow. */
static const char *next_carry(struct writer *writer, struct named carry, int64_t length) {
    const char *next = value(writer, &carry.type);
    if (!dtype_is_float(carry.type.dtype) || (length <= 3 && chance(writer, 60))) return next;
    if (chance(writer, 50)) return define(writer, &carry.type, "tanh(%s)", next);
    return define(writer, &carry.type, "add(%s, mul(sin(%s), 0.25))", carry.name, next);
}

/* A loop with those carries, some slices, and one stack. Returns its first result. */
static const char *loop(struct writer *writer, int64_t length, struct named *carries, int count,
                        const struct type *stacked) {
    struct text header = {.arena = test_arena}, results = header, yields = header;
    struct named slices[2];
    int sliced = chance(writer, 85) ? 1 + draw(writer, 2) : 0;
    for (int i = 0; i < count; i++) {
        carries[i].name = new_name(writer);
        const char *first =
            i ? old_value(writer, &carries[i].type) : value(writer, &carries[i].type);
        text_format(&header, "%s from %s, ", carries[i].name, first);
    }
    int64_t room = writer->room, inner_room = MAX(room / MAX(length, 1), 2);
    for (int i = 0; i < sliced; i++) {
        writer->room = inner_room;
        slices[i] = (struct named){new_name(writer), *stacked};
        if (chance(writer, 50)) slices[i].type = draw_type(writer, draw_dtype(writer, ANY));
        writer->room = room;
        struct type rows = type_with_axis(&slices[i].type, 0, length);
        text_format(&header, "%s in %s, ", slices[i].name,
                    (chance(writer, 40) ? value : old_value)(writer, &rows));
    }
    int first_result = writer->names;
    for (int i = 0; i <= count; i++) text_format(&results, "%s%s", i ? ", " : "", new_name(writer));
    bool is_scan = count || chance(writer, 20);
    text_format(&writer->statements, "%s = %s(%slength=%lld%s) {\n", text_string(&results),
                is_scan ? "scan" : "vmap", text_string(&header), (long long)length,
                is_scan && chance(writer, 30) ? ", reverse=true" : "");

    struct writer outside = enter(writer);
    writer->room = inner_room;
    for (int i = 0; i < count; i++) declare(writer, carries[i].name, &carries[i].type);
    for (int i = 0; i < sliced; i++) declare(writer, slices[i].name, &slices[i].type);
    for (int i = 0; i < count; i++)
        text_format(&yields, "%s, ", next_carry(writer, carries[i], length));
    text_put(&yields, value(writer, stacked));
    text_format(&writer->statements, "yield %s\n}\n", text_string(&yields));
    leave(writer, &outside, true);

    struct type stack = type_with_axis(stacked, 0, length);
    const char *name = NULL;
    for (int i = count; i >= 0; i--)
        name = declare(writer, arena_format(test_arena, "v%d", first_result + i),
                       i < count ? &carries[i].type : &stack);
    return name;
}

static const char *scan(struct writer *writer, const struct type *type) {
    struct named carries[3] = {{.type = *type}, {.type = *type}, {.type = {DTYPE_I32}}};
    if (chance(writer, 50)) carries[1].type.rank = draw(writer, type->rank + 1);
    int count = 1 + draw(writer, COUNT_OF(carries));
    if (!type->rank || chance(writer, 65)) {
        int64_t length = draw_extent(writer, type);
        return loop(writer, length, carries, count, &carries[1].type);
    }
    struct type row = type_without_axes(type, 1);
    carries[0].type = carries[1].type = row;
    loop(writer, type->dims[0], carries, count, &row);
    return writer->scope.items[writer->scope.count - 1 - count].name;
}

static const char *vmap(struct writer *writer, const struct type *type) {
    struct type row = type_without_axes(type, 1);
    if (type->rank && (type->dtype == DTYPE_BOOL || chance(writer, 50)))
        return loop(writer, type->dims[0], NULL, 0, &row);
    if (type->dtype == DTYPE_BOOL) return elementwise(writer, type);
    return define(writer, type, "sum(%s, axes=[0])",
                  loop(writer, draw_extent(writer, type), NULL, 0, type));
}

/* A value that is likely to depend on the variable, and not just linearly. */
static const char *function_of(struct writer *writer, const struct type *type,
                               struct named variable) {
    const char *x = value(writer, type);
    if (chance(writer, 40)) return x;
    return define(writer, type, "mul(%s, sin(%s))", x, fitted(writer, variable, type));
}

static const char *derivative(struct writer *writer, const struct type *type) {
    enum { GRAD, VJP, JVP } mode = chance(writer, 55) ? GRAD : chance(writer, 30) ? VJP : JVP;
    struct type other = chance(writer, 40) ? *type : draw_type(writer, type->dtype);
    const struct type *from = mode == JVP ? &other : type, *to = mode == JVP ? type : &other;
    const char *point = (chance(writer, 40) ? value : old_value)(writer, from);
    const char *second = old_value(writer, to), *name = new_name(writer);

    struct writer outside = enter(writer);
    struct named variable = {define(writer, from, "var(%s)", point), *from};
    second = define(writer, to, "var(%s)", second);
    const char *y = function_of(writer, to, variable);
    leave(writer, &outside, false);
    for (int order = 0; order < 2 && writer->depth < 2 && chance(writer, 20); order++) {
        struct named by = chance(writer, 60) ? variable : (struct named){second, *to};
        y = define(writer, to, "jvp(%s, wrt=[%s], tangents=[%s])", y, by.name,
                   source(writer, &by.type));
    }
    if (mode == JVP) {
        const char *tangent = chance(writer, 30) ? source(writer, from) : old_value(writer, from);
        return define(writer, type, "jvp(%s, wrt=[%s], tangents=[%s])", y, variable.name, tangent);
    }
    const char *unwanted = new_name(writer);
    if (mode == GRAD)
        text_format(&writer->statements, "%s, %s = grad(sum(mul(%s, %s)), wrt=[%s, %s])\n", name,
                    unwanted, y, y, variable.name, second);
    else
        text_format(&writer->statements, "%s, %s = vjp(%s, wrt=[%s, %s], cotangents=[%s])\n", name,
                    unwanted, y, variable.name, second, old_value(writer, to));
    declare(writer, unwanted, to);
    return declare(writer, name, type);
}

enum need { NEEDS_NOTHING, NEEDS_AXIS, NEEDS_SPARE_AXIS, NEEDS_DEPTH };

static const struct recipe {
    const char *(*write)(struct writer *, const struct type *);
    int weight;
    unsigned dtypes;
    enum need need;
} recipes[] = {
    {elementwise, 70, ANY, NEEDS_NOTHING},
    {marker, 2, FLOATS, NEEDS_NOTHING},
    {source, 3, NUMBERS, NEEDS_NOTHING},
    {broadcast, 5, ANY, NEEDS_AXIS},
    {reshape, 6, ANY, NEEDS_AXIS},
    {transpose, 6, ANY, NEEDS_AXIS},
    {reverse, 3, ANY, NEEDS_AXIS},
    {slice, 5, ANY, NEEDS_AXIS},
    {pad, 4, ANY, NEEDS_AXIS},
    {concat, 4, ANY, NEEDS_AXIS},
    {cumsum, 3, NUMBERS, NEEDS_AXIS},
    {scatter, 3, NUMBERS, NEEDS_AXIS},
    {gather, 4, ANY, NEEDS_SPARE_AXIS},
    {reduce, 14, NUMBERS, NEEDS_SPARE_AXIS},
    {contract, 18, NUMBERS, NEEDS_NOTHING},
    {cond, 4, ANY, NEEDS_DEPTH},
    {scan, 7, ANY, NEEDS_DEPTH},
    {vmap, 7, ANY, NEEDS_DEPTH},
    {derivative, 16, FLOATS, NEEDS_DEPTH},
};

static int weight_of(const struct writer *writer, const struct recipe *recipe,
                     const struct type *type) {
    bool met[] = {
        [NEEDS_NOTHING] = true,
        [NEEDS_AXIS] = type->rank > 0,
        [NEEDS_SPARE_AXIS] = type->rank < HIGHEST_RANK,
        [NEEDS_DEPTH] = writer->depth < DEEPEST && writer->fuel > 1 && type->rank <= HIGHEST_RANK,
    };
    return met[recipe->need] && (recipe->dtypes >> type->dtype & 1) ? recipe->weight : 0;
}

static const char *value(struct writer *writer, const struct type *type) {
    if (writer->fuel <= 0 || chance(writer, 8)) return old_value(writer, type);
    /* Some fuel is held back for the operands that come after this one. */
    int held = draw(writer, writer->fuel / 2 + 1), total = 0;
    writer->fuel -= held + 1;
    for (int i = 0; i < COUNT_OF(recipes); i++) total += weight_of(writer, &recipes[i], type);
    const struct recipe *recipe = recipes;
    for (int ticket = draw(writer, total); (ticket -= weight_of(writer, recipe, type)) >= 0;)
        recipe++;
    const char *name = recipe->write(writer, type);
    writer->fuel += held;
    return name;
}

/* Most programs are small, for the logic of the passes. Some have tensors large enough for tiles,
 * chunks and threads. */
static void choose_sizes(struct writer *writer) {
    static const int64_t small[] = {1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17};
    static const int64_t large[] = {1, 3, 6, 13, 16, 31, 32, 33, 48, 64, 67, 100, 130, 257, 1031};
    bool is_large = chance(writer, 25);
    for (int i = 0; i < PALETTE_SIZE; i++)
        writer->palette[i] =
            is_large ? large[draw(writer, COUNT_OF(large))] : small[draw(writer, COUNT_OF(small))];
    if (chance(writer, 10)) writer->palette[0] = 0;
    writer->room = is_large ? 2500 << draw(writer, 5) : 400;
    writer->fuel = 4 + draw(writer, is_large ? 12 : 28);
}

const char *random_program(uint64_t seed) {
    struct writer writer = {
        .seed = seed, .ports.arena = test_arena, .statements.arena = test_arena};
    writer.real = chance(&writer, 55) ? DTYPE_F64 : DTYPE_F32;
    choose_sizes(&writer);
    struct named states[3];
    int count = draw(&writer, COUNT_OF(states) + 1);
    for (int i = 0; i < count; i++) {
        states[i].type = i && chance(&writer, 50) ? states[0].type
                                                  : draw_type(&writer, draw_dtype(&writer, ANY));
        states[i].name = new_port(&writer, "state", &states[i].type);
    }
    for (int i = 0; i == 0 || writer.fuel > 2 * count + 3; i++) {
        struct type type = draw_type(&writer, draw_dtype(&writer, ANY));
        bool derived = dtype_is_float(type.dtype) && chance(&writer, 40);
        text_format(&writer.statements, "output out%d = %s\n", i,
                    (derived ? derivative : value)(&writer, &type));
    }
    for (int i = 0; i < count; i++)
        text_format(&writer.statements, "update %s = %s\n", states[i].name,
                    value(&writer, &states[i].type));
    return arena_format(test_arena, "taut 1\n%s%send taut\n", text_string(&writer.ports),
                        text_string(&writer.statements));
}
