/* A generator learns to draw Fashion-MNIST against a critic whose slope is held near 1, as in
 * "Improved Training of Wasserstein GANs" (Gulrajani, Ahmed, Arjovsky, Dumoulin and Courville,
 * 2017). The penalty holds a gradient, so the critic's update is a second derivative. */
#include "common/host.h"
#include "common/models.h"
#include "common/picture.h"

#include <stdio.h>

enum { BATCH = 64, LATENT = 32, CRITIC_STEPS = 3, GRID = 10 };

static double rate = 1e-3;

static taut_val generator_weights(taut_graph *g) {
    taut_val key = taut_key_named(taut_seed(g), "generator");
    return taut_state("generator", init_mlp(key, LATENT, 128, 256, PIXELS));
}

static taut_val critic_weights(taut_graph *g) {
    taut_val key = taut_key_named(taut_seed(g), "critic");
    return taut_state("critic", init_mlp(key, PIXELS, 128, 128, 1));
}

static taut_val generate(taut_val generator, taut_val key, int64_t count) {
    taut_val latent = taut_normal(taut_key_named(key, "latent"), 0, 1, TAUT_F32, count, LATENT);
    return taut_sigmoid(mlp(generator, latent, 0.2));
}

static taut_val score(taut_val critic, taut_val images) {
    return mlp(critic, images, 0.2);
}

static void minimize(const char *name, taut_val loss, taut_val weights) {
    taut_val settings = taut_settings(taut_graph_of(loss), "lr", rate, "beta1", 0.5, "beta2", 0.9);
    taut_minimize(name, "adam", loss, weights, settings);
    taut_output("loss", loss);
}

static taut_graph *trace_critic(void) {
    taut_graph *g = taut_graph_new();
    taut_val critic = critic_weights(g), key = taut_step_key(g, "key");
    taut_val real = brightness(taut_input(g, "real", TAUT_U8, BATCH, PIXELS));
    taut_val fake = generate(generator_weights(g), key, BATCH);
    taut_val distance = taut_mean(taut_sub(score(critic, real), score(critic, fake)));

    taut_val mix = taut_uniform(taut_key_named(key, "mix"), 0, 1, TAUT_F32, BATCH, 1);
    taut_val between = taut_var(taut_lerp(real, fake, mix));
    taut_val slope = taut_grad(taut_sum(score(critic, between)), between);
    taut_val penalty = taut_mean(taut_square(taut_sub(taut_norm_axes(slope, 1), 1)));

    minimize("critic_adam", taut_sub(taut_mul(10, penalty), distance), critic);
    taut_output("distance", distance);
    return g;
}

static taut_graph *trace_generator(void) {
    taut_graph *g = taut_graph_new();
    taut_val generator = generator_weights(g);
    taut_val fake = generate(generator, taut_step_key(g, "key"), BATCH);
    minimize("generator_adam", taut_neg(taut_mean(score(critic_weights(g), fake))), generator);
    return g;
}

static taut_graph *trace_samples(void) {
    taut_graph *g = taut_graph_new();
    taut_output("samples", generate(generator_weights(g), taut_step_key(g, "key"), GRID * GRID));
    return g;
}

int main(int argc, char **argv) {
    const char *data = FASHION_MNIST, *picture = "wgan_gp.png";
    struct progress progress = {.total = 5000};
    struct host host = {0};
    const struct flag flags[] = {
        {"data", "a folder of IDX files", .text = &data},
        {"out", "a PNG file for the samples", .text = &picture},
        {"steps", "updates of the generator", .number = &progress.total},
        {"rate", "Adam's, for both networks", .real = &rate},
        HOST_FLAGS(host),
    };
    read_flags(argc, argv, flags);
    struct images training = read_images(data, "train");
    taut_program *train_critic = compile(&host, trace_critic());
    taut_program *train_generator = compile(&host, trace_generator());
    taut_program *sample = compile(&host, trace_samples());

    static uint8_t real[BATCH * PIXELS];
    static float samples[GRID * GRID * PIXELS];
    uint64_t random_state = host.seed;
    puts("the loss is the critic's estimate of the Wasserstein distance");
    while (progress.done < progress.total) {
        float distance, loss;
        for (int i = 0; i < CRITIC_STEPS; i++) {
            draw_images(&training, ANY_CLASS, BATCH, real, &random_state);
            run(&host, train_critic, {"real", real}, {"loss", &loss}, {"distance", &distance});
        }
        run(&host, train_generator, {"loss", &loss});
        if (count_step(&progress, distance)) putchar('\n');
    }
    run(&host, sample, {"samples", samples});
    write_picture(picture, samples, GRID, GRID);

    free_host(&host);
    free_images(&training);
    return 0;
}
