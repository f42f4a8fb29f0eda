/* Linked with an object of maps for another architecture, and run under an emulator. A request is
 * a line that describes a map, and then its three operands; the reply is its result. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { CAPACITY = 1 << 16, ARRAYS = 4 };

typedef void map_function(const void *a, const void *b, const void *c, void *result);

int main(void) {
    static char arrays[ARRAYS][CAPACITY];
    char name[64];
    size_t lanes, count, sizes[ARRAYS];
    while (scanf("%63s %zu %zu %zu %zu %zu %zu%*c", name, &lanes, &count, &sizes[0], &sizes[1],
                 &sizes[2], &sizes[3]) == 7) {
        map_function *function = (map_function *)dlsym(RTLD_DEFAULT, name);
        if (!function || count > CAPACITY / sizeof(double)) return EXIT_FAILURE;
        for (int k = 0; k < 3; k++)
            if (fread(arrays[k], sizes[k], count, stdin) != count) return EXIT_FAILURE;
        for (size_t i = 0; i < count; i += lanes)
            function(arrays[0] + i * sizes[0], arrays[1] + i * sizes[1], arrays[2] + i * sizes[2],
                     arrays[3] + i * sizes[3]);
        fwrite(arrays[3], sizes[3], count, stdout);
        fflush(stdout);
    }
    return EXIT_SUCCESS;
}
