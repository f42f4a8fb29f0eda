/* Learns where Adam should start, and a rate for each weight, so that a few of its steps fit a new
 * sine wave. The outer gradient goes through all of those steps, moments and square roots too.
 * Evaluation then runs the same loop for far longer. Nothing is differentiated through it there, so
 * its scratch does not grow with its length. */
#include "common/host.h"
#include "common/models.h"

#include <math.h>
#include <stdio.h>

enum { TASKS = 16, TEST_TASKS = 100 };

static taut_val learned_state(taut_graph *g) {
    taut_val start = init_sine_network(taut_seed(g));
    return taut_state("", taut_tree("start", start, "log_rates", taut_full_like(start, log(0.01))));
}

/* The mean loss on the tasks' queries, after `steps` of Adam on their support points. */
static taut_val adapted_loss(taut_val learned, taut_val tasks, int64_t steps) {
    /* Without eps_root, a step is so steep in a gradient near 0 that it swamps the outer one. */
    taut_val settings = taut_tree("lr", taut_exp(taut_get(learned, "log_rates")), "eps_root", 1e-2);
    taut_val start = taut_get(learned, "start");
    start = taut_tree("weights", start, "adam", taut_optimizer_init("adam", start, settings));

    taut_val task = taut_vmap_begin(tasks);
    taut_val carry = taut_scan_begin(start, steps);
    taut_val weights = taut_get(carry, "weights"), adam = taut_get(carry, "adam");
    taut_val gradient = taut_grad(sine_loss(weights, taut_get(task, "support")), weights);
    weights = taut_update("adam", weights, gradient, &adam, settings);
    weights = taut_get(taut_scan_end(taut_tree("weights", weights, "adam", adam)), "weights");
    return taut_mean(taut_vmap_end(sine_loss(weights, taut_get(task, "query"))));
}

static taut_graph *trace_training(int64_t inner_steps) {
    taut_graph *g = taut_graph_new();
    taut_val learned = learned_state(g);
    taut_val loss = adapted_loss(learned, sine_tasks(taut_step_key(g, "key"), TASKS), inner_steps);
    taut_minimize("outer", "adam", loss, learned, 3e-3);
    taut_output("loss", loss);
    return g;
}

/* Its key is a constant, so every evaluation meets the same tasks. */
static taut_graph *trace_evaluation(int64_t inner_steps) {
    taut_graph *g = taut_graph_new();
    taut_val tasks = sine_tasks(taut_key_named(taut_zeros(g, TAUT_U64), "test"), TEST_TASKS);
    taut_output("loss", adapted_loss(learned_state(g), tasks, inner_steps));
    return g;
}

static void evaluate(struct host *host, const char *when, const taut_program *program,
                     int64_t inner_steps) {
    float loss;
    run(host, program, {"loss", &loss});
    printf("%s, %lld inner steps: test error %.4f, in %lld bytes of scratch\n", when,
           (long long)inner_steps, loss, (long long)taut_program_figure(program, "scratch_bytes"));
}

int main(int argc, char **argv) {
    int64_t inner_steps[] = {5, 1000};
    struct progress progress = {.total = 3000};
    struct host host = {0};
    const struct flag flags[] = {
        {"steps", "outer updates", .number = &progress.total},
        {"inner-steps", "Adam's steps in training", .number = &inner_steps[0], .least = 1},
        {"long-steps", "Adam's steps in the long evaluation", .number = &inner_steps[1],
         .least = 1},
        HOST_FLAGS(host),
    };
    read_flags(argc, argv, flags);
    taut_program *train = compile(&host, trace_training(inner_steps[0])), *tests[2];
    for (int i = 0; i < 2; i++) tests[i] = compile(&host, trace_evaluation(inner_steps[i]));

    for (int i = 0; i < 2; i++) evaluate(&host, "before", tests[i], inner_steps[i]);
    while (progress.done < progress.total) {
        float loss;
        run(&host, train, {"loss", &loss});
        if (count_step(&progress, loss)) putchar('\n');
    }
    for (int i = 0; i < 2; i++) evaluate(&host, "after", tests[i], inner_steps[i]);
    free_host(&host);
    return 0;
}
