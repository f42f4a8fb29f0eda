/* The network and the tasks that several examples trace. */
#ifndef TAUT_EXAMPLES_MODELS_H
#define TAUT_EXAMPLES_MODELS_H

#include <taut/taut.h>

/* Dense layers {layer0, layer1, ..., head} between these widths: init_mlp(key, 784, 128, 10). */
taut_val init_mlp_of(taut_val key, const int64_t *widths, int count);
#define init_mlp(key, ...) init_mlp_of(key, TAUT_INTS(__VA_ARGS__))

/* Every layer but the head is followed by a ReLU with this slope below zero. */
taut_val mlp(taut_val weights, taut_val x, double slope);

/* Bytes as f32 in [0, 1]. */
taut_val brightness(taut_val pixels);

/* {support, query}, each {x, y} of shape [count, 10, 1]. A task is y = a sin(x + phase), with a in
 * [0.1, 5], the phase in [0, pi] and x in [-5, 5], as in Finn, Abbeel and Levine, 2017. */
taut_val sine_tasks(taut_val key, int64_t count);
taut_val init_sine_network(taut_val key);
/* The mean squared error on one task's {x, y}. */
taut_val sine_loss(taut_val weights, taut_val points);

#endif
