#include "common/text.h"

#include "common/console.h"
#include "common/random.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

struct text read_text(const char *path, int64_t least) {
    struct stat about;
    FILE *file = fopen(path, "rb");
    if (!file || fstat(fileno(file), &about) != 0)
        quit("cannot read %s: %s", path, strerror(errno));
    if (!S_ISREG(about.st_mode)) quit("%s is not a plain file", path);
    if (about.st_size < least || about.st_size > INT32_MAX)
        quit("%s has %lld bytes, and needs from %lld to 2 GiB", path, (long long)about.st_size,
             (long long)least);
    struct text text = {.length = about.st_size, .symbols = allocate(about.st_size)};
    if (fread(text.symbols, text.length, 1, file) != 1) quit("cannot read all of %s", path);
    fclose(file);

    int kinds_when_met[256] = {0};
    for (int64_t i = 0; i < text.length; i++) {
        uint8_t byte = text.symbols[i];
        if (!kinds_when_met[byte]) {
            text.byte_of[text.kinds] = (char)byte;
            kinds_when_met[byte] = ++text.kinds;
        }
        text.symbols[i] = kinds_when_met[byte] - 1;
    }
    return text;
}

void draw_windows(const struct text *text, int64_t start, int64_t end, int64_t count, int64_t width,
                  uint8_t *windows, uint64_t *random_state) {
    for (int64_t i = 0; i < count; i++) {
        int64_t place = start + random_below(end - start - width + 1, random_state);
        memcpy(windows + i * width, text->symbols + place, width);
    }
}
