/* Traces, compiles and trains y = w * x. It succeeds if w becomes 3. */
#include <stdio.h>
#include <taut/taut.h>

int main(void) {
    const float x[] = {1, 2, 3, 4}, y[] = {3, 6, 9, 12};
    taut_graph *g = taut_graph_new();
    taut_val w = taut_state("w", taut_zeros(g, TAUT_F32));
    taut_val guess = taut_mul(w, taut_input(g, "x", TAUT_F32, 4));
    taut_minimize("sgd", "sgd", taut_mse_loss(guess, taut_input(g, "y", TAUT_F32, 4)), w, 0.05);
    taut_program *step = taut_compile(g, NULL);
    if (!step) return puts(taut_graph_error(g)), 1;

    taut_store *store = taut_store_new(&step, 1, 0);
    taut_executor *executor = taut_executor_new(store);
    taut_bind_input(executor, step, "x", x, sizeof x);
    taut_bind_input(executor, step, "y", y, sizeof y);
    for (int i = 0; i < 50; i++)
        if (taut_run(executor, step) != TAUT_OK) return puts(taut_executor_error(executor)), 1;
    float found = 0;
    taut_store_read(store, "w", &found, sizeof found);
    taut_executor_free(executor);
    taut_store_free(store);
    taut_program_free(step);
    taut_graph_free(g);
    return !(found > 2.999F && found < 3.001F);
}
