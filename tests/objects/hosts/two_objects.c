/* Trains the same model from two objects, and saves both. `one` stands alone, and `other` runs
 * through libtaut_rt. Halfway, the second goes on from the first one's checkpoint. */
#include "one.h"
#include "other.h"
#include "whole_file.h"

static _Alignas(ONE_ALIGNMENT) char state[ONE_STATE_BYTES], arena[ONE_ARENA_BYTES];
static float x[1 << 14];
static int32_t y[1 << 14];

int main(void) {
    read_into(x, sizeof x, "x");
    read_into(y, sizeof y, "y");
    taut_store *one = taut_store_open(&one_object, state, sizeof state);
    taut_store *other = taut_store_open(&other_object, NULL, 0);
    taut_executor *executor = taut_executor_new(other);
    REQUIRE(one_init(state, arena, 5) == ONE_OK);
    if (other_init(other, 5) != TAUT_OK) return puts(taut_store_error(other)), 1;
    REQUIRE(taut_store_save(other, "other-start", NULL) == TAUT_OK);

    float loss, losses[2];
    for (int step = 0; step < 4; step++) {
        if (step == 2) {
            REQUIRE(taut_store_save(one, "halfway", NULL) == TAUT_OK);
            REQUIRE(taut_store_load(other, "halfway", NULL, 0) == TAUT_OK);
        }
        REQUIRE(one_train(state, arena, x, y, &loss) == ONE_OK);
        if (step >= 2) REQUIRE(other_train(executor, x, y, &loss) == TAUT_OK);
    }
    REQUIRE(one_evaluate(state, arena, x, y, &losses[0]) == ONE_OK);
    REQUIRE(other_evaluate(executor, x, y, &losses[1]) == TAUT_OK);
    y[0] = -1;
    REQUIRE(other_train(executor, x, y, &loss) == TAUT_BAD_INDEX);
    REQUIRE(other_train(executor, NULL, y, &loss) == TAUT_FAILED);
    REQUIRE(taut_store_save(one, "one-end", NULL) == TAUT_OK);
    REQUIRE(taut_store_save(other, "other-end", NULL) == TAUT_OK);
    for (const struct one_tensor *tensor = one_tensors; tensor->name; tensor++)
        REQUIRE(taut_tensor_data(taut_store_find(one, tensor->name)) == state + tensor->offset);
    write_from(losses, sizeof losses, "losses");

    taut_executor_free(executor);
    executor = taut_executor_new(one);
    REQUIRE(other_train(executor, x, y, &loss) == TAUT_FAILED);
    taut_executor_free(executor);
    taut_store_free(one);
    taut_store_free(other);
    return 0;
}
