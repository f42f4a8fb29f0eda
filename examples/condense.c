/* Condenses Fashion-MNIST into ten synthetic images a class. They start as noise, and learn to give
 * a network per-sample gradients with the mean and the variance that real images give it.
 * Matching the mean is from "Dataset Condensation with Gradient Matching" (Zhao, Mopuri and Bilen,
 * 2021). */
#include "common/host.h"
#include "common/models.h"
#include "common/picture.h"

#include <stdio.h>

enum { EACH = 10, REAL_EACH = 64, HIDDEN = 128 };

static double rate = 0.02, variance_weight = 0.02, network_rate = 0.1;
static int64_t lifetime = 50, student_steps = 200;

static taut_val new_network(taut_val key) {
    return init_mlp(key, PIXELS, HIDDEN, CLASSES);
}

static taut_val classify(taut_val weights, taut_val images) {
    const double mean = 0.29, deviation = 0.35; /* of the data */
    return mlp(weights, taut_div(taut_sub(images, mean), deviation), 0);
}

static taut_val per_sample_gradients(taut_val network, taut_val images, taut_val label) {
    taut_val image = taut_vmap_begin(images), weights = taut_var(network);
    return taut_vmap_end(taut_grad(taut_cross_entropy(classify(weights, image), label), weights));
}

static taut_val relative_error(taut_val got, taut_val wanted, taut_val scale) {
    return taut_div(taut_sum(taut_square(taut_sub(got, wanted))), taut_sum(taut_square(scale)));
}

/* Between two batches of gradients. A variance may be 0, so its scale is the mean square. */
static taut_val mismatch(taut_val got, taut_val wanted) {
    taut_val mean = taut_mean_axes(wanted, 0), variance = taut_variance_axes(wanted, 0);
    taut_val mean_square = taut_add(variance, taut_square(mean));
    taut_val of_means = relative_error(taut_mean_axes(got, 0), mean, mean);
    taut_val of_variances = relative_error(taut_variance_axes(got, 0), variance, mean_square);
    return taut_add(of_means, taut_mul(variance_weight, of_variances));
}

/* A network that learns from the real images, and starts afresh every `lifetime` steps. */
static taut_val changing_network(taut_graph *g, taut_val real) {
    taut_val network = taut_state("network", new_network(taut_key_named(taut_seed(g), "network")));
    taut_val age = taut_state("age", taut_zeros(g, TAUT_I64));
    taut_val labels = taut_div(taut_arange(g, TAUT_I32, CLASSES * REAL_EACH), REAL_EACH);
    taut_val loss = taut_cross_entropy(classify(network, taut_reshape(real, -1, PIXELS)), labels);
    taut_val older = taut_update("sgd", network, taut_grad(loss, network), NULL, network_rate);
    taut_val next_age = taut_rem(taut_add(age, 1), lifetime);
    taut_assign(network,
                taut_where(taut_equal(next_age, 0), new_network(taut_step_key(g, "key")), older));
    taut_assign(age, next_age);
    return network;
}

static taut_graph *trace_condensing(void) {
    taut_graph *g = taut_graph_new();
    taut_val real = brightness(taut_input(g, "real", TAUT_U8, CLASSES, REAL_EACH, PIXELS));
    taut_val noise = taut_uniform(taut_seed(g), 0, 0.5, TAUT_F32, CLASSES, EACH, PIXELS);
    taut_val synthetic = taut_state("synthetic", noise);
    taut_val network = changing_network(g, real);

    taut_val label = taut_vmap_begin(taut_arange(g, TAUT_I32, CLASSES));
    taut_val wanted = per_sample_gradients(network, taut_each(real), label);
    taut_val got = per_sample_gradients(network, taut_each(synthetic), label);
    taut_val loss = taut_mean(taut_vmap_end(mismatch(got, wanted)));

    taut_val adam = taut_state("adam", taut_optimizer_init("adam", synthetic, rate)), next = adam;
    taut_val moved = taut_update("adam", synthetic, taut_grad(loss, synthetic), &next, rate);
    taut_assign(synthetic, taut_clamp(moved, 0, 1));
    taut_assign(adam, next);
    taut_output("loss", loss);
    return g;
}

/* One run trains a new network on a hundred images alone, and tests it. */
static taut_graph *trace_student(int64_t test_count) {
    taut_graph *g = taut_graph_new();
    taut_val images = taut_input(g, "images", TAUT_F32, CLASSES * EACH, PIXELS);
    taut_val labels = taut_div(taut_arange(g, TAUT_I32, CLASSES * EACH), EACH);
    taut_val first = new_network(taut_step_key(g, "student_key"));
    taut_val start = taut_tree("weights", first, "adam", taut_optimizer_init("adam", first, NULL));

    taut_val carry = taut_scan_begin(start, student_steps);
    taut_val weights = taut_get(carry, "weights"), adam = taut_get(carry, "adam");
    taut_val loss = taut_cross_entropy(classify(weights, images), labels);
    weights = taut_update("adam", weights, taut_grad(loss, weights), &adam, NULL);
    weights = taut_get(taut_scan_end(taut_tree("weights", weights, "adam", adam)), "weights");

    taut_val test = brightness(taut_input(g, "test_images", TAUT_U8, test_count, PIXELS));
    taut_val truth = taut_cast(taut_input(g, "test_labels", TAUT_U8, test_count), TAUT_I32);
    taut_val right = taut_equal(taut_argmax_axes(classify(weights, test), 1), truth);
    taut_output("accuracy", taut_mean(taut_cast(right, TAUT_F32)));
    return g;
}

static void draw_each_class(const struct images *set, int64_t each, uint8_t *pixels,
                            uint64_t *random_state) {
    for (int label = 0; label < CLASSES; label++)
        draw_images(set, label, each, pixels + label * each * PIXELS, random_state);
}

static double teach(struct host *host, const taut_program *student, const float *images,
                    const struct images *test) {
    float accuracy;
    run(host, student, {"images", images}, {"test_images", test->pixels},
        {"test_labels", test->labels}, {"accuracy", &accuracy});
    return 100 * accuracy;
}

int main(int argc, char **argv) {
    const char *data = FASHION_MNIST, *picture = "condense.png";
    int64_t students = 5;
    struct progress progress = {.total = 1000};
    struct host host = {0};
    const struct flag flags[] = {
        {"data", "a folder of IDX files", .text = &data},
        {"out", "a PNG file for the synthetic images", .text = &picture},
        {"steps", "updates of the images", .number = &progress.total},
        {"rate", "Adam's, for the images", .real = &rate},
        {"variance", "the weight of the variances, beside the means", .real = &variance_weight},
        {"lifetime", "steps before the network is replaced", .number = &lifetime, .least = 1},
        {"students", "networks trained on each kind of image", .number = &students, .least = 1},
        {"lessons", "steps that each student takes", .number = &student_steps, .least = 1},
        HOST_FLAGS(host),
    };
    read_flags(argc, argv, flags);
    struct images training = read_images(data, "train"), test = read_images(data, "t10k");
    taut_program *condense = compile(&host, trace_condensing());
    taut_program *student = compile(&host, trace_student(test.count));

    static uint8_t real[CLASSES * REAL_EACH * PIXELS];
    static float synthetic[CLASSES * EACH * PIXELS], chosen[CLASSES * EACH * PIXELS];
    uint64_t random_state = host.seed;
    while (progress.done < progress.total) {
        float loss;
        draw_each_class(&training, REAL_EACH, real, &random_state);
        run(&host, condense, {"real", real}, {"loss", &loss});
        if (count_step(&progress, loss)) putchar('\n');
    }
    read_state(&host, "synthetic", synthetic, sizeof synthetic);
    write_picture(picture, synthetic, CLASSES, EACH);

    double on_synthetic = 0, on_real = 0;
    for (int64_t i = 0; i < students; i++) {
        draw_each_class(&training, EACH, real, &random_state);
        for (int k = 0; k < CLASSES * EACH * PIXELS; k++) chosen[k] = real[k] / 255.0F;
        on_synthetic += teach(&host, student, synthetic, &test);
        on_real += teach(&host, student, chosen, &test);
    }
    printf("test accuracy: %.2f%% from the synthetic images, %.2f%% from random real ones\n",
           on_synthetic / students, on_real / students);

    free_host(&host);
    free_images(&training);
    free_images(&test);
    return 0;
}
