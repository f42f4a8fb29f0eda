#include "codegen/cuda/nvrtc.h"

#include <stdio.h>

static bool load_nvrtc(struct nvrtc_api *api, struct error *error) {
    static const char *const symbols[] = {NVRTC_FUNCTIONS(LIBRARY_SYMBOL) "nvrtcGetErrorString",
                                          NULL};
    static const struct library nvrtc = {"NVRTC 13", "libnvrtc.so.13", symbols,
                                         "libnvrtc-builtins.so"};
    return load_library(&nvrtc, api, error);
}

bool nvrtc_is_installed(void) {
    struct nvrtc_api api;
    struct error ignored = {0};
    return load_nvrtc(&api, &ignored);
}

static bool fetch(struct arena *arena, nvrtc_program program,
                  cuda_status (*get_size)(nvrtc_program, size_t *),
                  cuda_status (*get)(nvrtc_program, char *), struct nvrtc_output *output) {
    if (get_size(program, &output->size) == 0) {
        char *bytes = arena_allocate(arena, output->size + 1, 1);
        output->bytes = bytes;
        if (bytes && get(program, bytes) == 0) return true;
    }
    return fail(arena->error, "NVRTC did not hand over what it had compiled");
}

static bool compile(struct arena *arena, const struct nvrtc_api *api, nvrtc_program program,
                    int arch, struct nvrtc_result *result) {
    char architecture[48];
    snprintf(architecture, sizeof architecture, "--gpu-architecture=sm_%d", arch);
    const char *const options[] = {
        architecture,
        "--std=c++17",
        "--fmad=false",               /* so that a recomputed value rounds as the first did */
        "--modify-stack-limit=false", /* the limit is the host's */
        "--no-cache",                 /* which would start the driver, and drop the log */
        "--disable-warnings",
        "--minimal",
        "--ptxas-options=-v",
    };
    cuda_status status = api->compile(program, COUNT_OF(options), options);
    if (!fetch(arena, program, api->log_size, api->log, &result->log)) return false;
    if (status != 0)
        return fail(arena->error, "NVRTC could not compile for sm_%d (%s): %.3000s", arch,
                    api->status_name(status), result->log.bytes);
    return fetch(arena, program, api->cubin_size, api->cubin, &result->cubin) &&
           fetch(arena, program, api->ptx_size, api->ptx, &result->ptx);
}

bool nvrtc_compile(struct arena *arena, const char *source, int arch, struct nvrtc_result *result) {
    struct nvrtc_api api;
    if (!load_nvrtc(&api, arena->error)) return false;
    nvrtc_program program = NULL;
    cuda_status status = api.create(&program, source, "taut.cu", 0, NULL, NULL);
    if (status != 0) return fail(arena->error, "NVRTC did not start: %s", api.status_name(status));
    bool compiled = compile(arena, &api, program, arch, result);
    api.destroy(&program);
    return compiled;
}
