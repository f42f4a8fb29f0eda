#include "common/console.h"

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WRONG_CALL = 2, BAR_WIDTH = 40, REPORTS = 10 };

static _Noreturn void print_usage(const char *program, const struct flag *flags, int status) {
    FILE *out = status ? stderr : stdout;
    fprintf(out, "usage: %s [--FLAG VALUE]...\n", program);
    for (const struct flag *flag = flags; flag->name; flag++) {
        fprintf(out, "  --%-12s %s", flag->name, flag->help);
        if (flag->number) fprintf(out, " (%lld)", (long long)*flag->number);
        if (flag->real) fprintf(out, " (%g)", *flag->real);
        if (flag->text && *flag->text) fprintf(out, " (%s)", *flag->text);
        fputc('\n', out);
    }
    exit(status);
}

static bool set_flag(const struct flag *flag, const char *value) {
    char *end;
    errno = 0;
    if (flag->text) {
        *flag->text = value;
    } else if (flag->real) {
        double real = strtod(value, &end);
        if (end == value || *end || !isfinite(real) || real < 0) return false;
        *flag->real = real;
    } else {
        long long number = strtoll(value, &end, 10);
        if (errno || end == value || *end || number < flag->least) return false;
        *flag->number = number;
    }
    return true;
}

void read_flags(int argc, char **argv, const struct flag *flags) {
    for (int i = 1; i < argc; i += 2) {
        const char *name = argv[i], *value = argv[i + 1];
        if (!strcmp(name, "--help")) print_usage(argv[0], flags, EXIT_SUCCESS);
        const struct flag *flag = flags;
        while (flag->name && (strncmp(name, "--", 2) != 0 || strcmp(name + 2, flag->name) != 0))
            flag++;
        if (flag->name && value && set_flag(flag, value)) continue;
        if (!flag->name)
            fprintf(stderr, "there is no flag %s\n", name);
        else if (!value)
            fprintf(stderr, "%s needs a value\n", name);
        else
            fprintf(stderr, "%s takes a %snumber from %lld up, not \"%s\"\n", name,
                    flag->number ? "whole " : "", (long long)flag->least, value);
        print_usage(argv[0], flags, WRONG_CALL);
    }
}

void show_progress(int64_t done, int64_t total, double loss) {
    static int drawn = -1;
    int filled = (int)(BAR_WIDTH * done / total);
    if (filled == drawn || !isatty(STDERR_FILENO)) return;
    drawn = filled;
    char bar[BAR_WIDTH + 1] = {0};
    memset(bar, '=', filled);
    fputs("\r\033[K", stderr);
    if (done < total) fprintf(stderr, "[%-*s] loss %.4f", BAR_WIDTH, bar, loss);
}

bool count_step(struct progress *progress, double loss) {
    int64_t done = ++progress->done, between = (progress->total - 1) / REPORTS + 1;
    if (!isfinite(loss)) quit("the loss is %g at step %lld", loss, (long long)done);
    progress->loss_since += loss;
    int64_t since = done - progress->reported;
    if (done == progress->total) between = since;
    double mean = progress->loss_since / since;
    show_progress(since, between, mean);
    if (since < between) return false;
    printf("step %lld: loss %.4f", (long long)done, mean);
    progress->reported = done;
    progress->loss_since = 0;
    return true;
}

void *allocate(size_t bytes) {
    void *memory = calloc(bytes, 1);
    if (!memory) quit("there is no memory for %zu bytes", bytes);
    return memory;
}

void quit(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    exit(EXIT_FAILURE);
}
