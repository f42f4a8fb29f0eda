#include "codegen/cuda/elementwise.h"

#include "codegen/cuda/writer.h"

/* "$n" stands for operand n. The second form, if there is one, is for integers, where C's own
 * operator would overflow or trap. The functions are CUDA's, or those of prelude.cuh. */
static const char *const forms[OP_COUNT][2] = {
    [OP_NEG] = {"-$0", "0 - u64($0)"},
    [OP_ABS] = {"fabs($0)", "u64(sign($0)) * u64($0)"},
    [OP_SIGN] = {"sign($0)"},
    [OP_FLOOR] = {"floor($0)"},
    [OP_ROUND] = {"rint($0)"},
    [OP_SQRT] = {"sqrt($0)"},
    [OP_EXP] = {"exp($0)"},
    [OP_EXPM1] = {"expm1($0)"},
    [OP_LOG] = {"log($0)"},
    [OP_LOG1P] = {"log1p($0)"},
    [OP_TANH] = {"tanh($0)"},
    [OP_SIGMOID] = {"sigmoid($0)"},
    [OP_SOFTPLUS] = {"softplus($0)"},
    [OP_ERF] = {"erf($0)"},
    [OP_SIN] = {"sin($0)"},
    [OP_COS] = {"cos($0)"},
    [OP_ATAN] = {"atan($0)"},
    [OP_NOT] = {"complement($0)"},
    [OP_CAST] = {"$0"},
    [OP_ADD] = {"$0 + $1", "u64($0) + u64($1)"},
    [OP_SUB] = {"$0 - $1", "u64($0) - u64($1)"},
    [OP_MUL] = {"$0 * $1", "u64($0) * u64($1)"},
    [OP_CHAIN] = {"$0 == 0 || $1 == 0 ? 0 : $0 * $1"},
    [OP_DIV] = {"$0 / $1", "divide($0, $1)"},
    [OP_REM] = {"modulo($0, $1)"},
    [OP_POW] = {"pow($0, $1)"},
    [OP_MAXIMUM] = {"maximum($0, $1)"},
    [OP_MINIMUM] = {"minimum($0, $1)"},
    [OP_AND] = {"$0 & $1"},
    [OP_OR] = {"$0 | $1"},
    [OP_XOR] = {"$0 ^ $1"},
    [OP_SHIFT_LEFT] = {"shift_left($0, $1)"},
    [OP_SHIFT_RIGHT] = {"shift_right($0, $1)"},
    [OP_RANDOM] = {"threefry($0, $1)"},
    [OP_EQUAL] = {"$0 == $1"},
    [OP_NOT_EQUAL] = {"$0 != $1"},
    [OP_LESS] = {"$0 < $1"},
    [OP_LESS_EQUAL] = {"$0 <= $1"},
    [OP_WHERE] = {"$0 ? $1 : $2"},
};

static void put_saturation(struct text *text, const struct instruction *cast) {
    enum dtype to = cast->dtype;
    text_format(text, "saturate_to<%s>(v%d, %s, %s)", dtype_name(to), cast->operands[0],
                cuda_literal(to, reduction_identity(OP_MAX, to)).text,
                cuda_literal(to, reduction_identity(OP_MIN, to)).text);
}

void put_elementwise(struct text *text, const struct kernel *kernel,
                     const struct instruction *instruction) {
    enum op op = instruction->op;
    bool from_float = dtype_is_float(kernel->body.items[instruction->operands[0]].dtype);
    if (op == OP_CAST && from_float && INTEGERS >> instruction->dtype & 1) {
        put_saturation(text, instruction);
        return;
    }
    const char *form = forms[op][!from_float && forms[op][1]];
    if (!form) {
        fail_at(text->arena->error, instruction->origin, "%s has no form in CUDA",
                op_table[op].name);
        return;
    }
    for (; *form; form++) {
        if (*form == '$')
            text_format(text, "v%d", instruction->operands[*++form - '0']);
        else
            text_append(text, form, 1);
    }
}
