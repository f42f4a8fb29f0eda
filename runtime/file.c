#include "runtime/file.h"

#include "runtime/convert.h"
#include "runtime/disk.h"
#include "runtime/store.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are stored as they lie");

taut_file *taut_file_new(void) {
    return handle_new(sizeof(taut_file));
}

void taut_file_free(taut_file *file) {
    if (file) handle_free(&file->handle);
}

const char *taut_file_error(const taut_file *file) {
    return call_error(file);
}

static bool check_bools(taut_file *file) {
    for (int i = 0; i < file->tensors.list.count; i++) {
        const struct taut_tensor *tensor = file->tensors.list.items[i];
        for (size_t at = 0; tensor->dtype == TAUT_BOOL && at < tensor->bytes; at++)
            if (((const uint8_t *)tensor->data)[at] > 1)
                return fail(&file->handle.error, "element %zu of \"%s\" is a bool, but not 0 or 1",
                            at, tensor->name);
    }
    return true;
}

static bool read_any_format(taut_file *file, char *bytes, size_t length) {
    if (is_npy(bytes, length)) return read_npy(file, bytes, length);
    if (length > 8 && !memcmp(bytes, "PK\3\4", 4) && bytes[8] != '{')
        return fail(&file->handle.error, "this is a zip archive, such as .npz or torch.save "
                                         "makes; save it as safetensors or .npy");
    return read_safetensors(file, bytes, length);
}

taut_file *taut_file_read(const char *path) {
    taut_file *file = taut_file_new();
    if (!file) return NULL;
    struct error *error = &file->handle.error;
    size_t length;
    char *bytes = read_whole_file(&file->handle.arena, path, &length);
    if (bytes && !(read_any_format(file, bytes, length) && check_bools(file))) {
        prefix_error(error, path);
        file->tensors = (struct tensor_set){0};
        file->metadata.count = 0;
        file->metadata_keys = (struct table){0};
    }
    keep_failure(file);
    return file;
}

const taut_tensor *taut_file_tensor(const taut_file *file, int32_t index) {
    return file ? tensor_at(&file->tensors, index) : NULL;
}

const taut_tensor *taut_file_find(const taut_file *file, const char *name) {
    return file ? tensor_named(&file->tensors, name) : NULL;
}

const char *taut_file_metadata_key(const taut_file *file, int32_t index) {
    if (!file || index < 0 || index >= file->metadata.count) return NULL;
    return file->metadata.items[index]->key;
}

const char *taut_file_metadata(const taut_file *file, const char *key) {
    const struct metadata *entry = file && key ? table_find_name(&file->metadata_keys, key) : NULL;
    return entry ? entry->value : NULL;
}

bool set_metadata(taut_file *file, const char *key, const char *value) {
    struct arena *arena = &file->handle.arena;
    if (!key || !value) return fail(arena->error, "a key or a value of the metadata is NULL");
    if (!(value = arena_string(arena, value))) return false;
    struct metadata *entry = table_find_name(&file->metadata_keys, key);
    if (entry) {
        entry->value = value;
        return true;
    }
    if (!(entry = ARENA_NEW(arena, struct metadata))) return false;
    *entry = (struct metadata){arena_string(arena, key), value};
    return entry->key && table_add_name(arena, &file->metadata_keys, entry->key, entry) &&
           LIST_PUSH(arena, &file->metadata, entry);
}

taut_status taut_file_set_metadata(taut_file *file, const char *key, const char *value) {
    if (begin_call(file)) set_metadata(file, key, value);
    return keep_failure(file);
}

static bool copy_out(taut_file *file, const char *name, taut_dtype dtype, void *data,
                     size_t bytes) {
    struct error *error = &file->handle.error;
    const struct taut_tensor *tensor = tensor_named(&file->tensors, name);
    if (!tensor) return fail_no_tensor(error, "the file", "tensor", &file->tensors, name);
    if (!taut_dtype_name(dtype)) return fail(error, "\"%s\": %d is not a type", name, dtype);
    struct taut_tensor wanted = *tensor;
    wanted.dtype = dtype;
    wanted.bytes = tensor_elements(tensor) * element_types[dtype].size;
    return check_tensor_buffer(error, &wanted, data, bytes) &&
           convert_tensor(tensor, dtype, data, error);
}

taut_status taut_file_copy(taut_file *file, const char *name, taut_dtype dtype, void *data,
                           size_t bytes) {
    if (begin_call(file)) copy_out(file, name, dtype, data, bytes);
    return call_status(file);
}

taut_status taut_file_add(taut_file *file, const char *name, taut_dtype dtype, const int64_t *dims,
                          int32_t rank, const void *data) {
    if (!begin_call(file)) return call_status(file);
    struct arena *arena = &file->handle.arena;
    struct taut_tensor *tensor = tensor_add(arena, &file->tensors, name, dtype, dims, rank);
    if (tensor && check_tensor_buffer(arena->error, tensor, data, tensor->bytes))
        tensor->data = (void *)data;
    return keep_failure(file);
}

static bool add_state(taut_file *file, const char *name, taut_store *store,
                      const char *state_name) {
    struct arena *arena = &file->handle.arena;
    if (!store) return fail(arena->error, "the store is NULL");
    if (store->handle.broken) return copy_error(arena->error, &store->handle.error);
    const struct taut_tensor *state = tensor_named(&store->state, state_name);
    if (!state)
        return fail_no_tensor(arena->error, "the store", "tensor", &store->state, state_name);
    struct taut_tensor *tensor =
        tensor_add(arena, &file->tensors, name, state->dtype, state->dims, state->rank);
    if (!tensor || !(tensor->data = arena_allocate(arena, tensor->bytes, 1))) return false;
    return !tensor->bytes || store->driver->download(store->context, tensor->data, state->data,
                                                     tensor->bytes, arena->error);
}

taut_status taut_file_add_state(taut_file *file, const char *name, taut_store *store,
                                const char *state_name) {
    if (begin_call(file)) add_state(file, name, store, state_name);
    return keep_failure(file);
}

taut_status taut_file_write(taut_file *file, const char *path) {
    if (begin_call(file)) write_safetensors(file, path);
    return call_status(file);
}
