/* `taut profile`: the step as it is really compiled, with a clock read after each kernel. Times are
 * medians over the steps, so that a busy machine disturbs them little. */
#include "cli/runner.h"
#include "cli/show.h"
#include "codegen/cuda/generate.h"
#include "passes/memory/lifetime.h"
#include "runtime/stopwatch.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* Without --steps: as many as fit in a second, within these bounds. */
enum { FEWEST_STEPS = 3, MOST_STEPS = 200 };

typedef LIST(double) sample_list;

struct row {
    const struct moment *moment; /* NULL for the wait at the end of loops that threads share */
    int number;
    double seconds; /* in the current step */
    int64_t laps;
    sample_list samples; /* the mean lap, for each step that had any */
    int64_t all_laps;
    double step_seconds; /* the result */
};

struct profile {
    struct row *rows;
    int kernels; /* there is one row more, for the wait */
    double last;
    sample_list steps;
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void lap(void *context, int32_t kernel) {
    struct profile *profile = context;
    struct row *row = &profile->rows[kernel == LAP_WAIT ? profile->kernels : kernel];
    double time = now();
    row->seconds += time - profile->last;
    row->laps++;
    profile->last = time;
}

static bool make_rows(struct arena *arena, const struct plan *plan, struct profile *profile) {
    const struct lifetimes *lifetimes = find_lifetimes(plan);
    profile->rows = lifetimes ? ARENA_ARRAY(arena, struct row, lifetimes->moments.count + 1) : NULL;
    for (int i = 0; profile->rows && i < lifetimes->moments.count; i++) {
        const struct moment *moment = &lifetimes->moments.items[i];
        if (moment->step->kind != STEP_KERNEL) continue;
        profile->rows[profile->kernels] =
            (struct row){.moment = moment, .number = profile->kernels};
        profile->kernels++;
    }
    return profile->rows != NULL;
}

static bool time_step(struct runner *runner, struct profile *profile) {
    struct arena *arena = runner->call->arena;
    for (int i = 0; i <= profile->kernels; i++) {
        profile->rows[i].seconds = 0;
        profile->rows[i].laps = 0;
    }
    double start = profile->last = now();
    if (!runner_step(runner)) return false;
    double seconds = now() - start;
    for (int i = 0; i <= profile->kernels; i++) {
        struct row *row = &profile->rows[i];
        row->all_laps += row->laps;
        if (row->laps) (void)LIST_PUSH(arena, &row->samples, row->seconds / (double)row->laps);
    }
    return LIST_PUSH(arena, &profile->steps, seconds) && !arena_failed(arena);
}

static bool has_enough(const struct call *call, int steps, double seconds) {
    if (call->steps) return (uint64_t)steps >= call->steps;
    return steps >= MOST_STEPS || (steps >= FEWEST_STEPS && seconds >= 1);
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(sample_list *samples) {
    if (samples->count == 0) return 0;
    qsort(samples->items, samples->count, sizeof(double), ascending);
    return samples->items[(samples->count - 1) / 2];
}

static int slowest_first(const void *a, const void *b) {
    const struct row *first = a, *second = b;
    int order = ascending(&second->step_seconds, &first->step_seconds);
    return order ? order : first->number - second->number;
}

/* In one step and on all threads, though only the first of those that share a loop is timed. */
static double calls_of(const struct row *row, int steps) {
    const struct moment *moment = row->moment;
    double calls = (double)row->all_laps / steps * (moment->team ? moment->team->workers : 1);
    return MIN(calls, (double)moment->runs);
}

static void print_kernels(struct arena *arena, struct profile *profile) {
    int steps = profile->steps.count;
    double total = 0, flops = 0, bytes = 0;
    for (int i = 0; i <= profile->kernels; i++) {
        struct row *row = &profile->rows[i];
        total += row->step_seconds = median(&row->samples) * (double)row->all_laps / steps;
    }
    qsort(profile->rows, profile->kernels + 1, sizeof(struct row), slowest_first);
    printf("%10s %6s %8s %8s %7s %6s  %s\n", "us/step", "share", "GFLOP/s", "GB/s", "calls",
           "kernel", "shape and source line");
    for (int i = 0; i <= profile->kernels && profile->rows[i].step_seconds > 0; i++) {
        const struct row *row = &profile->rows[i];
        printf("%10.2f %5.1f%%", 1e6 * row->step_seconds, 100 * row->step_seconds / total);
        if (!row->moment) {
            printf(" %32s  waiting for other threads at the end of loops\n", "");
            continue;
        }
        const struct kernel *kernel = row->moment->step->kernel;
        double calls = calls_of(row, steps), giga = 1e9 * row->step_seconds;
        double own_flops = calls * (double)kernel_flops(kernel, arena->error);
        double own_bytes = calls * (double)kernel_traffic(kernel);
        printf(" %8.2f %8.2f %7.6g %6d  %s  %s\n", own_flops / giga, own_bytes / giga, calls,
               row->number, show_kernel(arena, kernel), show_origin(arena, kernel->origin));
        flops += own_flops;
        bytes += own_bytes;
    }
    if (total > 0)
        printf("%10.2f %5.1f%% %8.2f %8.2f %14s  all kernels\n", 1e6 * total, 100.0,
               flops / total / 1e9, bytes / total / 1e9, "");
}

/* A step is one CUDA graph, whose launches the host cannot see. */
static bool print_launches(const struct runner *runner, double seconds) {
    struct cuda_report report;
    if (!cuda_report(runner->plan, &runner->call->settings.target, &report)) return false;
    double flops = 0;
    for (int i = 0; i < report.rows.count; i++)
        flops += (double)report.rows.items[i].flops * (double)report.rows.items[i].repeats;
    printf("That is %.2f GFLOP/s and %.2f GB/s. Launches are not timed one by one.\n",
           flops / seconds / 1e9, (double)report.bytes_moved / seconds / 1e9);
    struct text text = {.arena = runner->call->arena};
    cuda_report_print(&text, &report);
    return print_text(&text);
}

static bool measure(struct runner *runner) {
    const struct call *call = runner->call;
    struct profile *profile = call->settings.stopwatch->context;
    /* The first step finds the caches cold and the pages unmapped. */
    if (!make_rows(call->arena, runner->plan, profile) || !runner_step(runner)) return false;
    for (double start = now(); !has_enough(call, profile->steps.count, now() - start);)
        if (!time_step(runner, profile)) return false;

    double seconds = median(&profile->steps);
    printf("A step takes %.3f ms, the median of %d.\n", 1e3 * seconds, profile->steps.count);
    if (call->settings.target.device == DEVICE_CUDA) return print_launches(runner, seconds);
    print_kernels(call->arena, profile);
    return true;
}

bool profile_command(const struct call *call) {
    struct profile profile = {0};
    struct stopwatch stopwatch = {lap, &profile};
    struct call timed = *call;
    timed.settings.stopwatch = &stopwatch;
    return with_runner(&timed, true, measure);
}
