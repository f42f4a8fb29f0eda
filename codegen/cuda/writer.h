/* Writes CUDA C a line at a time. The host's locale changes nothing in it, and the user's names
 * appear only in comments that they cannot end. */
#ifndef TAUT_CODEGEN_CUDA_WRITER_H
#define TAUT_CODEGEN_CUDA_WRITER_H

#include "base/text.h"
#include "base/type.h"

struct writer {
    struct text *text;
    int depth;
    bool origins; /* whether to name the user's lines */
};

void write_indent(struct writer *writer);
void write_line(struct writer *writer, const char *format, ...) PRINTF_LIKE(2, 3);
/* A line that ends with "{", and indents what follows until write_close. */
void write_open(struct writer *writer, const char *format, ...) PRINTF_LIKE(2, 3);
void write_close(struct writer *writer);
/* A comment line. `origin` may be NULL. */
void write_origin(struct writer *writer, const struct origin *origin);

/* A literal with exactly this value. Use it in place: `cuda_literal(dtype, value).text`. */
struct cuda_literal {
    char text[64];
};
struct cuda_literal cuda_literal(enum dtype dtype, union scalar value);

#endif
