/* Takes three steps from the files state, x and y, and writes state and loss. It links no library
 * of Taut's, and holds the object to the stack that its header promises. */
#include "one.h"
#include "whole_file.h"

#include <string.h>
#include <ucontext.h>

enum { PAINT = 0xa5, OWN_FRAMES = 256 };

static _Alignas(ONE_ALIGNMENT) char state[ONE_STATE_BYTES], arena[ONE_ARENA_BYTES];
static _Alignas(16) unsigned char x[1 << 16], y[1 << 16], loss[8], stack[1 << 20];
static int32_t status;

static void take_steps(void) {
    for (int step = 0; step < 3 && status == ONE_OK; step++)
        status = one_train(state, arena, (void *)x, (void *)y, (void *)loss);
}

int main(void) {
    status = one_init(state, arena, 0);
    read_into(state, sizeof state, "state");
    read_into(x, sizeof x, "x");
    read_into(y, sizeof y, "y");

    ucontext_t here, there;
    memset(stack, PAINT, sizeof stack);
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    there.uc_link = &here;
    makecontext(&there, take_steps, 0);
    swapcontext(&here, &there);
    for (size_t i = 0; i < sizeof stack - OWN_FRAMES - ONE_STACK_BYTES; i++)
        REQUIRE(stack[i] == PAINT);

    write_from(state, sizeof state, "state");
    write_from(loss, sizeof loss, "loss");
    printf("%d: %s\n", (int)status, one_error(status, arena));
    if (status == ONE_UNSUPPORTED_CPU) return 0;
    REQUIRE(one_init(state + 8, arena, 0) == ONE_FAILED && one_init(state, NULL, 0) == ONE_FAILED);
    REQUIRE(one_train(state, arena, NULL, (void *)y, (void *)loss) == ONE_FAILED);
    return 0;
}
