/* A tower of optimizers, each of which learns the settings of the one below, as in "Gradient
 * Descent: The Ultimate Optimizer" (Chandra, Xie, Ragan-Kelley and Meijer, 2022).
 *
 *   level 0     the weights                  learn by Adam
 *   level 1     Adam's rate and betas        learn by SGD
 *   level 2...  the log of the rate below    learns by SGD
 *
 * The loss depends on each level through the latest update of the level below. So a step starts by
 * making those updates, from the top down, with the gradients that the step before left in the
 * state. One backward pass then reaches every level. */
#ifndef TAUT_EXAMPLES_TOWER_H
#define TAUT_EXAMPLES_TOWER_H

#include "common/host.h"

struct tower_settings {
    int64_t height;          /* the highest level that learns */
    double rate, hyper_rate; /* the first rates of levels 0 and 1 */
    double upper_rate;       /* that of each higher level: they are logarithms, so one suits all */
};

/* clang-format off */
#define TOWER_FLAGS(settings)                                                                      \
    {"height", "optimizers above Adam; 0 for plain Adam", .number = &(settings).height},           \
    {"rate", "Adam's first rate", .real = &(settings).rate},                                       \
    {"hyper-rate", "the first rate of the SGD above Adam", .real = &(settings).hyper_rate},    \
    {"upper-rate", "the first rate of each SGD above that", .real = &(settings).upper_rate}
/* clang-format on */

struct tower {
    taut_val state;
    taut_val weights, levels, adam; /* after the updates that were due */
};

/* Declares the state, and traces the updates. */
struct tower update_tower(taut_val first_weights, const struct tower_settings *settings);
/* Keeps them, and the gradients of `loss` for the next step. */
void descend_tower(const struct tower *tower, taut_val loss);

/* Ends a line with the settings that the latest step used. */
void print_tower(struct host *host, const struct tower_settings *settings);

#endif
