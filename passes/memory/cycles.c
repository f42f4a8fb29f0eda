/* Arithmetic, memory and the call are simply added. A GPU is counted as a very wide core. */
#include "passes/memory/cycles.h"

static const struct rates {
    double flops, bytes; /* in one cycle */
    double call_cycles;
} cpu_rates = {40, 12, 40}, cuda_rates = {20000, 1000, 3000};

double kernel_cycles(const struct target *target, const struct kernel *kernel,
                     struct error *error) {
    const struct rates *rates = target->device == DEVICE_CUDA ? &cuda_rates : &cpu_rates;
    return (double)kernel_flops(kernel, error) / rates->flops +
           (double)kernel_traffic(kernel) / rates->bytes + rates->call_cycles;
}

double plan_cycles(const struct target *target, const struct lifetimes *lifetimes,
                   struct error *error) {
    double cycles = 0;
    for (int now = 0; now < lifetimes->moments.count; now++) {
        const struct moment *moment = &lifetimes->moments.items[now];
        if (moment->step->kernel)
            cycles += (double)moment->runs * kernel_cycles(target, moment->step->kernel, error);
    }
    return cycles;
}
