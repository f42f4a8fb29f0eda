/* Checks each load and store of a kernel. It must lie in the thread's own stack, in the block's
 * shared array, or in an allocation that an argument points into. And it must not race: two threads
 * may touch a byte that either writes only if they share a block and a barrier parts them. So a
 * missing barrier is caught even when the order of the threads happens to hide it. */
#ifndef TAUT_TESTS_CUDASIM_ACCESS_H
#define TAUT_TESTS_CUDASIM_ACCESS_H

#include "tests/cudasim/grid.h"

/* False, after a complaint, if an argument is not live device memory. */
bool begin_launch(const struct grid *grid);
void begin_block(void);
void pass_barrier(void);

#endif
