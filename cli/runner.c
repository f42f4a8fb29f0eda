#include "cli/runner.h"

#include "cli/load.h"
#include "frontend/compile.h"

#include <inttypes.h>

static bool connect_port(struct runner *runner, int index) {
    const struct port *port = &runner->tensors.module->ports.items[index];
    void *data = runner->tensors.data[index];
    size_t bytes = type_bytes(&port->type);
    taut_executor *executor = runner->executor;
    struct error *error = runner->call->arena->error;
    if (port->role == ROLE_STATE && runner->tensors.given[index])
        return taut_store_write(runner->store, port->name, data, bytes) == TAUT_OK ||
               fail(error, "%s", taut_store_error(runner->store));
    taut_status status = TAUT_OK;
    if (port->role == ROLE_INPUT)
        status = taut_bind_input(executor, runner->program, port->name, data, bytes);
    if (port->role == ROLE_OUTPUT)
        status = taut_bind_output(executor, runner->program, port->name, data, bytes);
    return status == TAUT_OK || fail(error, "%s", taut_executor_error(executor));
}

/* Files are read first, so that a wrong one costs no compiling. */
static bool open_runner(struct runner *runner, bool make_up) {
    const struct call *call = runner->call;
    struct arena *arena = call->arena;
    const struct module *module = load_program(call, call->programs.items[0]);
    if (!module || !make_tensors(arena, module, &runner->tensors) ||
        !fill_tensors(call, &runner->tensors, make_up))
        return false;
    runner->program = compile_module_in(arena, module, &call->settings, &runner->plan);
    if (!runner->program) return false;
    runner->store = taut_store_new(&runner->program, 1, call->seed);
    runner->executor = taut_executor_new(runner->store);
    if (taut_executor_error(runner->executor))
        return fail(arena->error, "%s", taut_executor_error(runner->executor));
    for (int i = 0; i < module->ports.count; i++)
        if (!connect_port(runner, i)) return false;
    return true;
}

bool with_runner(const struct call *call, bool make_up, bool (*work)(struct runner *)) {
    struct runner runner = {.call = call};
    bool succeeded = open_runner(&runner, make_up) && work(&runner);
    taut_executor_free(runner.executor);
    taut_store_free(runner.store);
    taut_program_free(runner.program);
    return succeeded;
}

bool runner_step(struct runner *runner) {
    runner->steps++;
    return taut_run(runner->executor, runner->program) == TAUT_OK ||
           fail(runner->call->arena->error, "step %" PRIu64 ": %s", runner->steps,
                taut_executor_error(runner->executor));
}

bool runner_read_state(struct runner *runner) {
    const struct module *module = runner->tensors.module;
    for (int i = 0; i < module->ports.count; i++) {
        const struct port *port = &module->ports.items[i];
        if (port->role == ROLE_STATE &&
            taut_store_read(runner->store, port->name, runner->tensors.data[i],
                            type_bytes(&port->type)) != TAUT_OK)
            return fail(runner->call->arena->error, "%s", taut_store_error(runner->store));
    }
    return true;
}
