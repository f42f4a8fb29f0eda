#include "common/models.h"

#include <math.h>
#include <stdio.h>

enum { NAME_BYTES = 24, POINTS = 10 };

static const char *layer_name(char name[NAME_BYTES], int layer) {
    snprintf(name, NAME_BYTES, "layer%d", layer);
    return name;
}

taut_val init_mlp_of(taut_val key, const int64_t *widths, int count) {
    char name[NAME_BYTES];
    taut_val weights = NULL;
    for (int i = 0; i + 1 < count; i++)
        weights =
            taut_set(weights, i + 2 == count ? "head" : layer_name(name, i),
                     taut_linear_init(taut_key_fold(key, i), TAUT_F32, widths[i], widths[i + 1]));
    return weights;
}

taut_val mlp(taut_val weights, taut_val x, double slope) {
    char name[NAME_BYTES];
    taut_val layer;
    for (int i = 0; (layer = taut_find(weights, layer_name(name, i))); i++) {
        x = taut_linear(layer, x);
        x = slope == 0 ? taut_relu(x) : taut_leaky_relu(x, slope);
    }
    return taut_linear(taut_get(weights, "head"), x);
}

taut_val brightness(taut_val pixels) {
    return taut_div(taut_cast(pixels, TAUT_F32), 255);
}

taut_val sine_tasks(taut_val key, int64_t count) {
    taut_val height = taut_uniform(taut_key_named(key, "height"), 0.1, 5, TAUT_F32, count, 1, 1);
    taut_val phase = taut_uniform(taut_key_named(key, "phase"), 0, acos(-1), TAUT_F32, count, 1, 1);
    taut_val x = taut_uniform(taut_key_named(key, "x"), -5, 5, TAUT_F32, 2, count, POINTS, 1);
    taut_val both = taut_tree("x", x, "y", taut_mul(height, taut_sin(taut_add(x, phase))));
    return taut_tree("support", taut_index(both, 0, 0), "query", taut_index(both, 0, 1));
}

taut_val init_sine_network(taut_val key) {
    return init_mlp(key, 1, 40, 40, 1);
}

taut_val sine_loss(taut_val weights, taut_val points) {
    return taut_mse_loss(mlp(weights, taut_get(points, "x"), 0), taut_get(points, "y"));
}
