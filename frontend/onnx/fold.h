/* Shape arithmetic is traced like any other, and evaluated only when an operator asks for it. */
#ifndef TAUT_FRONTEND_ONNX_FOLD_H
#define TAUT_FRONTEND_ONNX_FOLD_H

#include "base/table.h"

struct taut_value;

enum { MOST_FOLDED = 1 << 20 }; /* elements, in any one tensor */

/* The elements of a tensor, or NULL unless it is made from small constants alone. `folded` starts
 * zeroed, and remembers what has been evaluated. */
const void *fold_tensor(struct arena *arena, struct table *folded, const struct taut_value *tensor);

#endif
