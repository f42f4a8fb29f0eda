#include "common/tower.h"

#include <math.h>
#include <stdio.h>

enum { NAME_BYTES = 48 };

static const char *level_name(char name[NAME_BYTES], const char *prefix, int64_t level) {
    snprintf(name, NAME_BYTES, "%slevel%lld", prefix, (long long)level);
    return name;
}

/* The betas are kept in (0, 1) by being (tanh r + 1) / 2. */
static taut_val adam_settings(taut_val level1) {
    taut_val betas = taut_div(taut_add(taut_tanh(level1), 1), 2);
    return taut_tree("lr", taut_get(level1, "rate"), "beta1", taut_get(betas, "r1"), "beta2",
                     taut_get(betas, "r2"));
}

static taut_val first_value(taut_val weights, const struct tower_settings *settings,
                            int64_t level) {
    taut_graph *g = taut_graph_of(weights);
    taut_dtype real = taut_dtype_of(weights);
    if (level == 0) return weights;
    if (level > 1)
        return taut_full(g, log(level == 2 ? settings->hyper_rate : settings->upper_rate), real);
    return taut_tree("rate", taut_full(g, settings->rate, real), "r1",
                     taut_full(g, atanh(2 * 0.9 - 1), real), "r2",
                     taut_full(g, atanh(2 * 0.999 - 1), real));
}

static taut_val first_state(taut_val weights, const struct tower_settings *settings) {
    char name[NAME_BYTES];
    taut_val levels = NULL;
    for (int64_t level = 0; level <= settings->height; level++)
        levels =
            taut_set(levels, level_name(name, "", level), first_value(weights, settings, level));
    taut_val adam = taut_optimizer_init("adam", weights, NULL);
    return taut_tree("value", levels, "gradient", taut_zeros_like(levels), "adam",
                     taut_set(adam, "exp_avg_sq", taut_full_like(weights, 1e-8)), "started",
                     taut_zeros(taut_graph_of(weights), TAUT_BOOL));
}

struct tower update_tower(taut_val first_weights, const struct tower_settings *settings) {
    char name[NAME_BYTES];
    taut_val state = taut_state("", first_state(first_weights, settings));
    taut_val adam = taut_get(state, "adam"), levels = NULL;
    taut_val above = first_value(first_weights, settings, settings->height + 1);
    for (int64_t level = settings->height; level >= 0; level--) {
        taut_val value = taut_get(state, level_name(name, "value.", level));
        taut_val gradient = taut_get(state, level_name(name, "gradient.", level));
        if (level > 0)
            value = taut_update("sgd", value, gradient, NULL, taut_exp(above));
        else
            value = taut_update("adam", value, gradient, &adam, adam_settings(above));
        above = taut_var(value);
        levels = taut_set(levels, level_name(name, "", level), above);
    }
    /* No update is due before the first step. Gradients of zero then leave the values alone. */
    adam = taut_where(taut_get(state, "started"), adam, taut_get(state, "adam"));
    return (struct tower){.state = state, .weights = above, .levels = levels, .adam = adam};
}

void descend_tower(const struct tower *tower, taut_val loss) {
    taut_assign(tower->state, taut_tree("value", tower->levels, "gradient",
                                        taut_grad(loss, tower->levels), "adam", tower->adam,
                                        "started", taut_ones(taut_graph_of(loss), TAUT_BOOL)));
}

void print_tower(struct host *host, const struct tower_settings *settings) {
    char name[NAME_BYTES];
    if (settings->height > 0)
        printf(", rate %.6f, betas %.6f and %.6f", read_scalar(host, "value.level1.rate"),
               (tanh(read_scalar(host, "value.level1.r1")) + 1) / 2,
               (tanh(read_scalar(host, "value.level1.r2")) + 1) / 2);
    for (int64_t level = 2; level <= settings->height; level++)
        printf("%s %.3g", level == 2 ? ", rates above" : "",
               exp(read_scalar(host, level_name(name, "value.", level))));
    putchar('\n');
}
