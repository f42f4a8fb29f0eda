/* What the examples share: the tower of optimizers, pictures, and few-shot tasks. */
#include "examples/common/omniglot.h"
#include "examples/common/picture.h"
#include "examples/common/tower.h"
#include "tests/support/folder.h"

#include <math.h>
#include <string.h>

/* Adam(0.1) under SGD(0.01) on w^2 / 2, from w = 1: each update's result and settings. */
static const char *const columns[] = {"value.level0", "value.level1.rate", "value.level1.r1",
                                      "value.level1.r2"};
static const double updates[3][4] = {{0.900000500496, 0.1, 1.09861228867, 3.45337738932},
                                     {0.79145016541, 0.10899995996, 1.09861228867, 3.45337738033},
                                     {0.675887087848, 0.116881814292, 1.09939001975, 3.4529033674}};

/* The first step makes no update. */
static struct host start_tower(int64_t height) {
    struct host host = {.threads = 1};
    taut_graph *g = taut_graph_new();
    struct tower tower =
        update_tower(taut_ones(g, TAUT_F64), &(struct tower_settings){height, 0.1, 0.01, 0.1});
    descend_tower(&tower, taut_div(taut_square(tower.weights), 2));
    run(&host, compile(&host, g), {0});
    return host;
}

static double read_double(struct host *host, const char *name) {
    double value;
    read_state(host, name, &value, sizeof value);
    return value;
}

START_TEST(a_tower_of_one_gives_the_known_updates) {
    struct host host = start_tower(1);
    for (int step = 0; step < 3; step++) {
        run(&host, host.programs[0], {0});
        for (int i = 0; i < 4; i++)
            ck_assert_double_eq_tol(read_double(&host, columns[i]), updates[step][i], 2e-11);
    }
    free_host(&host);
}

/* Level 2's first gradient is minus its rate times the product of level 1's first two. */
START_TEST(a_tall_tower_learns_the_rate_above_adam) {
    struct host host = start_tower(12);
    double product = 0;
    for (int i = 1; i < 4; i++)
        product += (updates[1][i] - updates[0][i]) / 0.01 * (updates[2][i] - updates[1][i]) / 0.01;
    for (int step = 0; step < 3; step++) run(&host, host.programs[0], {0});
    ck_assert_double_eq_tol(read_double(&host, "value.level2"), log(0.01) + 0.1 * 0.01 * product,
                            1e-11);
    for (int step = 0; step < 200; step++) run(&host, host.programs[0], {0});
    ck_assert_double_eq_tol(read_double(&host, "value.level0"), 0, 1e-3);
    free_host(&host);
}

START_TEST(a_grid_is_read_back_as_the_means_of_its_areas) {
    enter_test_folder("examples-picture");
    static float images[3][PIXELS];
    for (int i = 0; i < PIXELS; i++) images[1][i] = 2; /* whiter than white */
    write_picture("grid.png", images[0], 1, 3);
    uint8_t pixels[PIXELS], wanted[SIDE] = {[9] = 170, [18] = 170};
    memset(wanted + 10, 255, 8);
    read_picture("grid.png", pixels);
    for (int row = 0; row < SIDE; row++) ck_assert_mem_eq(pixels + row * SIDE, wanted, SIDE);
}

/* A drawing's top left corner holds its number, counted from 1, and the rest of it is 0. */
static void identify(const uint8_t *image, int *drawing, int *class) {
    static const int corners[4] = {0, SIDE - 1, PIXELS - SIDE, PIXELS - 1};
    int corner = 0;
    while (corner < 3 && !image[corners[corner]]) corner++;
    *drawing = image[corners[corner]] - 1;
    *class = *drawing / DRAWINGS * 4 + corner;
}

START_TEST(a_task_has_different_classes_from_one_part_alone) {
    static uint8_t pixels[6 * DRAWINGS][PIXELS], task[2][WAYS][PIXELS];
    for (int i = 0; i < 6 * DRAWINGS; i++) pixels[i][0] = i + 1;
    struct omniglot omniglot = {(uint8_t *)pixels, {0, 2, 4, 6}};
    uint64_t random_state = 0;
    for (enum part part = TRAINING; part < PARTS; part++) {
        int ever = 0;
        for (int repeat = 0; repeat < 20; repeat++) {
            draw_tasks(&omniglot, part, 1, (uint8_t *)task, &random_state);
            int met = 0, drawings[2], classes[2];
            for (int way = 0; way < WAYS; way++) {
                for (int i = 0; i < 2; i++) identify(task[i][way], &drawings[i], &classes[i]);
                ck_assert(classes[0] == classes[1] && drawings[0] != drawings[1]);
                met |= 1 << classes[0];
            }
            ck_assert_int_eq(__builtin_popcount(met), WAYS);
            ever |= met;
        }
        ck_assert_int_eq(ever, 0xFF << 8 * part);
    }
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_tower_of_one_gives_the_known_updates);
    tcase_add_test(tests, a_tall_tower_learns_the_rate_above_adam);
    tcase_add_test(tests, a_grid_is_read_back_as_the_means_of_its_areas);
    tcase_add_test(tests, a_task_has_different_classes_from_one_part_alone);
}
