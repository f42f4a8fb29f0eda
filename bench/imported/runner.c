/* Taut's side of compare.py and maml.py: traces a step around an imported model, and runs it on the
 * tensors of a case file. It prints a line of JSON for the plan, and one for each step. */
#include "common/console.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <taut/taut.h>
#include <time.h>
#include <unistd.h>

/* As in maml.py. */
enum { INNER_STEPS = 3 };
static const double inner_rate = 1e-3, outer_rate = 1e-3;

static taut_val loss_of(taut_val logits, taut_val batch) {
    return taut_cross_entropy_axis(logits, taut_get(batch, "labels"), -1);
}

static taut_val trace_derivatives(const taut_onnx *model, taut_val weights, taut_val given,
                                  int64_t batch_statistics) {
    taut_val settings = taut_settings(taut_graph_of(given), "batch_statistics", batch_statistics);
    taut_val logits =
        taut_onnx_apply_with(model, weights, taut_get(given, "inputs"), settings, NULL);
    taut_val loss = loss_of(logits, given);
    taut_output("outputs.logits", logits);
    taut_output("gradient", taut_grad(loss, weights));
    taut_output("hvp", taut_hvp(loss, weights, taut_get(given, "vector")));
    return loss;
}

static taut_val batch_loss(const taut_onnx *model, taut_val weights, taut_val batch) {
    return loss_of(taut_onnx_apply(model, weights, taut_get(batch, "inputs")), batch);
}

static taut_val descend(taut_val weights, taut_val loss, double rate) {
    return taut_sub(weights, taut_mul(taut_grad(loss, weights), rate));
}

static taut_val trace_maml(const taut_onnx *model, taut_val weights, taut_val tasks) {
    taut_val task = taut_vmap_begin(tasks);
    taut_val fast = taut_scan_begin(weights, INNER_STEPS);
    fast = taut_scan_end(
        descend(fast, batch_loss(model, fast, taut_get(task, "support")), inner_rate));
    taut_val loss = taut_mean(taut_vmap_end(batch_loss(model, fast, taut_get(task, "query"))));
    taut_assign(weights, descend(weights, loss, outer_rate));
    return loss;
}

static taut_val declare_inputs(taut_graph *graph, const taut_file *file) {
    taut_val tree = taut_empty(graph);
    const taut_tensor *tensor;
    for (int i = 0; (tensor = taut_file_tensor(file, i)); i++) {
        const char *name = taut_tensor_name(tensor);
        taut_val input = taut_input_at(TAUT_HERE, graph, name, taut_tensor_dtype(tensor),
                                       taut_tensor_dims(tensor), taut_tensor_rank(tensor));
        tree = taut_set(tree, name, input);
    }
    return tree;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static long resident_bytes(void) {
    char line[128] = "", *rest = NULL;
    FILE *figures = fopen("/proc/self/statm", "r");
    if (!figures || !fgets(line, sizeof line, figures)) quit("cannot read /proc/self/statm");
    fclose(figures);
    strtol(line, &rest, 10);
    return strtol(rest, NULL, 10) * sysconf(_SC_PAGESIZE);
}

static void check(const char *error) {
    if (error) quit("%s", error);
}

/* Binds every input to the case, and every output but the loss to a tensor of the file returned. */
static taut_file *bind(taut_executor *executor, const taut_program *program, const taut_file *given,
                       double *loss) {
    taut_file *results = taut_file_new();
    const taut_tensor *port;
    for (int i = 0; (port = taut_program_input(program, i)); i++) {
        const char *name = taut_tensor_name(port);
        taut_bind_input(executor, program, name, taut_tensor_data(taut_file_find(given, name)),
                        taut_tensor_bytes(port));
    }
    for (int i = 0; (port = taut_program_output(program, i)); i++) {
        const char *name = taut_tensor_name(port);
        void *data = strcmp(name, "loss") == 0 ? loss : malloc(taut_tensor_bytes(port));
        taut_bind_output(executor, program, name, data, taut_tensor_bytes(port));
        taut_file_add(results, name, taut_tensor_dtype(port), taut_tensor_dims(port),
                      taut_tensor_rank(port), data);
    }
    return results;
}

int main(int argc, char **argv) {
    const char *model_path = NULL, *case_path = NULL, *out = NULL, *ir = NULL, *budget = NULL;
    int64_t steps = 1, batch_statistics = 0;
    read_flags(
        argc, argv,
        (const struct flag[]){
            {"model", "the .onnx file", .text = &model_path},
            {"case", "the inputs; with a tree \"support\" the step is MAML", .text = &case_path},
            {"out", "where to write the outputs", .text = &out},
            {"save-ir", "where to write the step as IR", .text = &ir},
            {"budget", "the most scratch allowed", .text = &budget},
            {"steps", "how many to run; 0 only compiles", .number = &steps},
            {"batch-statistics", "1 for batch norm in training", .number = &batch_statistics},
            {0}});
    if (!model_path || !case_path) quit("--model and --case are needed");
    taut_file *file = taut_file_read(case_path);
    check(taut_file_error(file));

    double start = now(), loss = 0;
    taut_onnx *model = taut_onnx_read(model_path);
    taut_graph *graph = taut_graph_new();
    taut_val weights = taut_state("net", taut_onnx_blank_weights(model, graph));
    taut_val given = declare_inputs(graph, file);
    taut_val traced = taut_find(given, "support")
                          ? trace_maml(model, weights, given)
                          : trace_derivatives(model, weights, given, batch_statistics);
    taut_output("loss", taut_cast(traced, TAUT_F64));
    if (ir) taut_graph_save(graph, ir);
    check(taut_graph_error(graph));
    taut_options *options = taut_options_new();
    if (budget) taut_options_set(options, "budget", budget);
    taut_program *program = taut_compile(graph, options);
    check(taut_graph_error(graph));
    taut_graph_free(graph);
    printf("{\"compile_s\": %.3f, \"state_bytes\": %" PRId64 ", \"scratch_bytes\": %" PRId64 "}\n",
           now() - start, taut_program_figure(program, "state_bytes"),
           taut_program_figure(program, "scratch_bytes"));
    if (steps == 0) return 0;

    taut_store *store = taut_store_new(&program, 1, 0);
    taut_onnx_load(model, store, "net", 0);
    check(taut_store_error(store));
    taut_onnx_free(model);
    taut_executor *executor = taut_executor_new(store);
    taut_file *results = bind(executor, program, file, &loss);
    for (int64_t step = 0; step < steps; step++) {
        start = now();
        taut_run(executor, program);
        check(taut_executor_error(executor));
        printf("{\"loss\": %.9g, \"step_s\": %.3f, \"resident_bytes\": %ld}\n", loss, now() - start,
               resident_bytes());
        fflush(stdout);
    }
    if (out) taut_file_write(results, out);
    check(taut_file_error(results));
    return 0;
}
