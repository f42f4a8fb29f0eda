/* An example's dealings with its user: flags, progress and failure. */
#ifndef TAUT_EXAMPLES_CONSOLE_H
#define TAUT_EXAMPLES_CONSOLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* `--name VALUE`, stored in whichever of the three places is not NULL. A list ends with {0}. */
struct flag {
    const char *name, *help;
    const char **text;
    int64_t *number, least;
    double *real; /* never negative */
};

/* For --help or a wrong call, prints the flags with their defaults, and exits. */
void read_flags(int argc, char **argv, const struct flag *flags);

/* Draws a bar on a terminal, and rubs it out when `done` reaches `total`. */
void show_progress(int64_t done, int64_t total, double loss);

/* A run of `total` steps. The rest starts at 0. */
struct progress {
    int64_t total, done, reported;
    double loss_since;
};

/* Counts a step. After each tenth of the run it starts a line with the mean loss over that tenth,
 * and returns true: the caller ends the line. It quits if the loss is not finite. */
bool count_step(struct progress *progress, double loss);

/* Zeroed memory, or it quits. */
void *allocate(size_t bytes);

/* Prints a line to standard error, and exits with status 1. */
_Noreturn void quit(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
