/* If. A condition that is known at import, as one about shapes is, leaves only its own branch. */
#include "frontend/onnx/operators.h"

/* The branch's outputs, as a sequence. */
static taut_val import_branch(struct call *call, const char *name) {
    const Onnx__AttributeProto *branch = ATTRIBUTE(GRAPH, name);
    if (!branch || !branch->g || branch->g->n_output != call->node->n_output)
        return refuse_call(call, "%s is missing, or has the wrong number of outputs", name);
    const taut_val *outputs =
        import_graph(call, branch->g, &(struct values){.outer = call->values});
    int count = outputs ? (int)branch->g->n_output : 0;
    for (int i = 0; i < count; i++)
        if (taut_rank(outputs[i]) < 0) return refuse_call(call, "a branch cannot give a sequence");
    return sequence_of(call, outputs, count);
}

taut_val import_if(struct call *call) {
    taut_val condition = reshape_to(call, call->inputs[0], &(struct type){0}), results = NULL;
    if (elements_if_known(call, condition)) {
        results =
            import_branch(call, known_number(call, 0, 0) != 0 ? "then_branch" : "else_branch");
    } else {
        taut_cond_begin(condition);
        taut_cond_else(import_branch(call, "then_branch"));
        results = taut_cond_end(import_branch(call, "else_branch"));
    }
    for (int i = 0; i < taut_leaf_count(results); i++) call->outputs[i] = taut_leaf(results, i);
    return call->outputs[0];
}
