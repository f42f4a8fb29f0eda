/* What a finished plan keeps in its arena, in the user's terms. For each buffer's span and the
 * live-bytes curve, see passes/memory/lifetime.h. */
#ifndef TAUT_PASSES_MEMORY_REPORT_H
#define TAUT_PASSES_MEMORY_REPORT_H

#include "passes/memory/lifetime.h"

/* The buffers live at the peak that one source line made, or that its derivative did. */
struct peak_line {
    const struct origin *origin; /* may be NULL */
    const struct buffer *largest;
    int buffers;
    int64_t bytes;
};

typedef LIST(struct peak_line) peak_line_list;

/* Largest first. The bytes add up to the peak. */
peak_line_list peak_by_line(const struct plan *plan, const struct lifetimes *lifetimes);

/* One indented row for each of the first `most` lines, and one for all the rest. */
void put_peak_lines(struct text *text, const peak_line_list *lines, int most);

#endif
