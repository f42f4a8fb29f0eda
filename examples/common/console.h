/* An example's dealings with its user: flags, progress and failure. */
#ifndef TAUT_EXAMPLES_CONSOLE_H
#define TAUT_EXAMPLES_CONSOLE_H

#include <stdint.h>

/* `--name VALUE`, stored in whichever of `text` and `number` is not NULL. A list ends with {0}. */
struct flag {
    const char *name, *help;
    const char **text;
    int64_t *number; /* never negative */
};

/* For --help or a wrong call, prints the flags with their defaults, and exits. */
void read_flags(int argc, char **argv, const struct flag *flags);

/* Draws a bar on a terminal, and rubs it out when `done` reaches `total`. */
void show_progress(int64_t done, int64_t total, double loss);

/* Prints a line to standard error, and exits with status 1. */
_Noreturn void quit(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
