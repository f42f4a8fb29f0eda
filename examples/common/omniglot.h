/* Few-shot tasks from Omniglot (Lake, Salakhutdinov and Tenenbaum, 2015). */
#ifndef TAUT_EXAMPLES_OMNIGLOT_H
#define TAUT_EXAMPLES_OMNIGLOT_H

#include "common/images.h"

enum { WAYS = 5, DRAWINGS = 20 };
enum part { TRAINING, VALIDATION, TEST, PARTS };

struct omniglot {
    uint8_t *pixels;          /* [characters, DRAWINGS, PIXELS], white on black */
    int64_t first[PARTS + 1]; /* part p has the characters in [first[p], first[p + 1]) */
};

/* Reads FOLDER/images_{background,evaluation}/ALPHABET/CHARACTER/DRAWING.png. The characters are
 * shuffled, always in the same way, and split 1100 : 100 : 423. On failure it says why, and exits.
 */
struct omniglot read_omniglot(const char *folder);

/* Fills `pixels`, which is [tasks, 2, WAYS, PIXELS]: for each task, two different drawings of each
 * of WAYS different classes. A class is a character at one of the four quarter turns. */
void draw_tasks(const struct omniglot *omniglot, enum part part, int64_t tasks, uint8_t *pixels,
                uint64_t *random_state);

#endif
