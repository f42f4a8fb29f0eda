/* The benchmark's training steps, as bench/peers/steps.py specifies them. */
#ifndef TAUT_BENCH_WORKLOADS_STEPS_H
#define TAUT_BENCH_WORKLOADS_STEPS_H

#include <taut/taut.h>

/* Traces one step: assigns its state, and returns its loss. Every size is read from the shapes. */
typedef taut_val step_tracer(taut_val state, taut_val inputs);

/* NULL if there is no workload of that name. */
step_tracer *find_step(const char *workload);

#endif
