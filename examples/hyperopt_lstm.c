/* An LSTM learns to predict the next byte of a text, under the tower of optimizers in
 * common/tower.c, and then writes some text of its own. The last tenth of the file is held out. */
#include "common/text.h"
#include "common/tower.h"

#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 32, WINDOW = 65, EMBEDDING = 32, HELD_OUT_BATCHES = 4, WRITTEN = 300 };

static struct tower_settings settings = {
    .height = 1, .rate = 1e-3, .hyper_rate = 1e-4, .upper_rate = 1};
static int64_t hidden = 128;
static double temperature = 0.5;

static struct tower model(taut_graph *g, int64_t kinds) {
    taut_val key = taut_seed(g);
    taut_val embed = taut_embedding_init(taut_key_fold(key, 0), TAUT_F32, kinds, EMBEDDING);
    taut_val lstm = taut_lstm_init(taut_key_fold(key, 1), TAUT_F32, EMBEDDING, hidden, 1);
    taut_val head = taut_linear_init(taut_key_fold(key, 2), TAUT_F32, hidden, kinds);
    return update_tower(taut_tree("embed", embed, "lstm", lstm, "head", head), &settings);
}

/* Scores for what follows each of symbols[time, batch]. `*memory` is advanced; NULL is blank. */
static taut_val predict(taut_val weights, taut_val symbols, taut_val *memory) {
    taut_val x = taut_embedding(taut_get(weights, "embed"), symbols);
    taut_val result = taut_lstm(taut_get(weights, "lstm"), x, *memory);
    *memory = taut_select(result, "h|c");
    return taut_linear(taut_get(weights, "head"), taut_get(result, "output"));
}

static taut_graph *trace_loss(int64_t kinds, bool training) {
    taut_graph *g = taut_graph_new();
    taut_val windows = taut_cast(taut_input(g, "windows", TAUT_U8, BATCH, WINDOW), TAUT_I32);
    taut_val symbols = taut_transpose(windows, 0, 1), memory = NULL;
    struct tower tower = model(g, kinds);
    taut_val scores = predict(tower.weights, taut_slice(symbols, 0, 0, -1), &memory);
    taut_val loss = taut_cross_entropy_axis(scores, taut_slice(symbols, 0, 1, WINDOW), -1);
    if (training) descend_tower(&tower, loss);
    taut_output("loss", loss);
    return g;
}

/* Goes on from the text's first symbol. The largest score plus Gumbel noise is a fair sample. */
static taut_graph *trace_writing(int64_t kinds) {
    taut_graph *g = taut_graph_new();
    taut_val weights = model(g, kinds).weights, written;
    taut_val uniform = taut_uniform(taut_step_key(g, "key"), 0, 1, TAUT_F32, WRITTEN, kinds);
    taut_val noise = taut_mul(-temperature, taut_log(taut_neg(taut_log(uniform))));
    taut_val blank = taut_zeros(g, TAUT_F32, 1, 1, hidden);
    taut_val start =
        taut_tree("memory.h", blank, "memory.c", blank, "symbol", taut_zeros(g, TAUT_I32, 1, 1));

    taut_val carry = taut_scan_begin(start, WRITTEN), memory = taut_get(carry, "memory");
    taut_val scores = predict(weights, taut_get(carry, "symbol"), &memory);
    taut_val symbol = taut_argmax_axes(taut_add(scores, taut_each(noise)), -1);
    taut_scan_end_stack(taut_tree("memory", memory, "symbol", symbol), symbol, &written);
    taut_output("written", written);
    return g;
}

static double run_batch(struct host *host, const taut_program *program, const struct text *text,
                        int64_t start, int64_t end, uint64_t *random_state) {
    uint8_t windows[BATCH * WINDOW];
    float loss;
    draw_windows(text, start, end, BATCH, WINDOW, windows, random_state);
    run(host, program, {"windows", windows}, {"loss", &loss});
    return loss;
}

int main(int argc, char **argv) {
    const char *path = NULL;
    struct progress progress = {.total = 300};
    struct host host = {0};
    const struct flag flags[] = {
        {"text", "the file to learn; required", .text = &path},
        {"steps", "batches to train on", .number = &progress.total},
        {"hidden", "the width of the LSTM", .number = &hidden, .least = 1},
        {"temperature", "of the text that is written; 0 takes the likeliest", .real = &temperature},
        TOWER_FLAGS(settings),
        HOST_FLAGS(host),
    };
    read_flags(argc, argv, flags);
    if (!path) quit("name a text file with --text FILE");
    struct text text = read_text(path, 10 * WINDOW);
    int64_t split = text.length - text.length / 10;
    taut_program *train = compile(&host, trace_loss(text.kinds, true));
    taut_program *evaluate = compile(&host, trace_loss(text.kinds, false));
    taut_program *write = compile(&host, trace_writing(text.kinds));

    uint64_t random_state = host.seed;
    while (progress.done < progress.total) {
        if (!count_step(&progress, run_batch(&host, train, &text, 0, split, &random_state)))
            continue;
        uint64_t same_each_time = 0;
        double sum = 0;
        for (int i = 0; i < HELD_OUT_BATCHES; i++)
            sum += run_batch(&host, evaluate, &text, split, text.length, &same_each_time);
        printf(", held out %.4f", sum / HELD_OUT_BATCHES);
        print_tower(&host, &settings);
    }
    int32_t written[WRITTEN];
    run(&host, write, {"written", written});
    for (int i = 0; i < WRITTEN; i++) putchar(text.byte_of[written[i]]);
    putchar('\n');

    free_host(&host);
    free(text.symbols);
    return 0;
}
