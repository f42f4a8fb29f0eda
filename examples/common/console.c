#include "common/console.h"

#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WRONG_CALL = 2, BAR_WIDTH = 40 };

static _Noreturn void print_usage(const char *program, const struct flag *flags, int status) {
    FILE *out = status ? stderr : stdout;
    fprintf(out, "usage: %s [--FLAG VALUE]...\n", program);
    for (const struct flag *flag = flags; flag->name; flag++) {
        fprintf(out, "  --%-10s %s", flag->name, flag->help);
        if (flag->number) fprintf(out, " (%lld)", (long long)*flag->number);
        if (flag->text && *flag->text) fprintf(out, " (%s)", *flag->text);
        fputc('\n', out);
    }
    exit(status);
}

static bool set_flag(const struct flag *flag, const char *name, const char *value) {
    if (strncmp(name, "--", 2) != 0 || !value) return false;
    while (flag->name && strcmp(flag->name, name + 2) != 0) flag++;
    if (flag->text) *flag->text = value;
    if (!flag->number) return flag->name != NULL;
    char *end;
    errno = 0;
    long long number = strtoll(value, &end, 10);
    if (errno || end == value || *end || number < 0) return false;
    *flag->number = number;
    return true;
}

void read_flags(int argc, char **argv, const struct flag *flags) {
    for (int i = 1; i < argc; i += 2) {
        if (!strcmp(argv[i], "--help")) print_usage(argv[0], flags, EXIT_SUCCESS);
        if (set_flag(flags, argv[i], argv[i + 1])) continue;
        fprintf(stderr, "cannot understand: %s %s\n", argv[i], argv[i + 1] ? argv[i + 1] : "");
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

void quit(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    exit(EXIT_FAILURE);
}
