/* From a file to a model. */
#include "frontend/onnx/model.h"

#include "frontend/onnx/wire.h"
#include "runtime/disk.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct node_label node_label(const Onnx__NodeProto *node, size_t index) {
    struct node_label label;
    if (*or_empty(node->name))
        snprintf(label.text, sizeof label.text, "%.180s (%.60s)", node->name,
                 or_empty(node->op_type));
    else
        snprintf(label.text, sizeof label.text, "node %zu (%.60s)", index + 1,
                 or_empty(node->op_type));
    return label;
}

bool is_standard_domain(const char *domain) {
    return !*or_empty(domain) || strcmp(domain, "ai.onnx") == 0;
}

/* A model that imports only other domains keeps opset 0, in which there is no operator. */
static bool read_opset(taut_onnx *model, const Onnx__ModelProto *file) {
    if (!file->n_opset_import)
        return fail(&model->handle.error, "it is cut off, or not ONNX: it names no opset");
    for (size_t i = 0; i < file->n_opset_import; i++) {
        int64_t version = file->opset_import[i]->version;
        if (!is_standard_domain(file->opset_import[i]->domain)) continue;
        if (version < 1 || version > LATEST_OPSET)
            return fail(&model->handle.error,
                        "it has opset %" PRId64 ", and Taut knows none after %d", version,
                        LATEST_OPSET);
        model->opset = (int)version;
    }
    return true;
}

static bool fill_model(taut_onnx *model, const char *path, const void *bytes, size_t length) {
    struct arena *arena = &model->handle.arena;
    char folder[PATH_MAX], *copy = arena_string(arena, path);
    const Onnx__ModelProto *file =
        unpack_message(arena, &onnx__model_proto__descriptor, bytes, length);
    if (!file || !(model->path = arena_string(arena, path))) return false;
    if (!file->graph) return fail(arena->error, "it is cut off, or not ONNX: it has no graph");
    if (!realpath(dirname(copy), folder))
        return fail(arena->error, "cannot find its folder: %s", strerror(errno));
    model->graph = file->graph;
    return read_opset(model, file) && check_model(model, folder) && list_members(model);
}

taut_onnx *parse_model(const char *path, const void *bytes, size_t length) {
    taut_onnx *model = handle_new(sizeof *model);
    if (model && !fill_model(model, path, bytes, length)) prefix_error(&model->handle.error, path);
    return model;
}

taut_onnx *taut_onnx_read(const char *path) {
    struct error error = {0};
    struct arena arena = {.error = &error};
    size_t length = 0;
    const char *bytes = read_whole_file(&arena, path, &length);
    taut_onnx *model = bytes ? parse_model(path, bytes, length) : handle_new(sizeof *model);
    if (model && !bytes) copy_error(&model->handle.error, &error);
    arena_release(&arena);
    return model;
}

void taut_onnx_free(taut_onnx *model) {
    if (model) handle_free(&model->handle);
}

const char *taut_onnx_error(const taut_onnx *model) {
    return call_error(model);
}
