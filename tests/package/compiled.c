/* Trains step.taut from two objects, one with no library and one through libtaut_rt. */
#include "line.h"
#include "shared_line.h"

#include <stdalign.h>

alignas(LINE_ALIGNMENT) static char state[LINE_STATE_BYTES], arena[LINE_ARENA_BYTES];

int main(void) {
    const float x[] = {1, 2, 3, 4}, y[] = {3, 6, 9, 12};
    float loss = 1, shared_loss = 1;
    taut_store *store = taut_store_open(&shared_line_object, NULL, 0);
    taut_executor *executor = taut_executor_new(store);
    int failed = line_init(state, arena, 0) || shared_line_init(store, 0);
    for (int i = 0; i < 50 && !failed; i++)
        failed =
            line_step(state, arena, x, y, &loss) || shared_line_step(executor, x, y, &shared_loss);
    taut_executor_free(executor);
    taut_store_free(store);
    return failed || !(loss < 1e-6F) || shared_loss != loss;
}
