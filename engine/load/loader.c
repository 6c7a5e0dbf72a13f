#include "engine/load/loader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/common.h"
#include "engine/load/changes.h"
#include "engine/load/gaps.h"
#include "engine/load/scaled.h"

// Far above any real tensor, and low enough that no sum or product of checked sizes overflows.
static const uint64_t TENSOR_MAX_WEIGHTS = (uint64_t)1 << 48, TENSOR_MAX_OFFSET = (uint64_t)1 << 60;

bool weight_file_read(const WeightFile *file, uint64_t offset, size_t size, void *bytes,
                      Error *error) {
    const RemoteFiles *remote = file->remote;
    if (remote) return remote->read(remote->context, file->path, offset, size, bytes, error);
    for (size_t done = 0; done < size;) {
        ssize_t count =
            pread(file->descriptor, (char *)bytes + done, size - done, (off_t)(offset + done));
        if (count < 0 && errno == EINTR) continue;
        if (count < 0) return error_errno(error, "cannot read %s", file->path);
        if (count == 0)
            return error_set(error, ERROR_SYSTEM, "%s shrank after it was opened", file->path);
        done += (size_t)count;
    }
    return true;
}

bool weight_file_require(const WeightFile *file, uint64_t size_bytes, Error *error) {
    if (size_bytes <= file->size_bytes) return true;
    return error_set(error, ERROR_INVALID,
                     "%s is truncated: it should have at least %" PRIu64 " bytes, but has %" PRIu64,
                     file->path, size_bytes, file->size_bytes);
}

bool weight_file_refuse(const WeightFile *file, const char *expected, Error *error) {
    static const struct {
        const char *start, *description;
    } LOOKALIKES[] = {
        {"version https://git-lfs", "a Git LFS pointer (`git lfs pull` fetches the real file)"},
        {"PK\3\4", "a zip archive or a PyTorch checkpoint"},
        {"<!DOCTYPE", "a web page"},
        {"<!doctype", "a web page"},
        {"lmgg", "the start of a model in the older GGML format"},
        {"tjgg", "a model in the older GGML format"},
    };
    char start[32];
    size_t size = MIN(sizeof start, file->size_bytes);
    if (size == 0) return error_set(error, ERROR_INVALID, "%s is empty", file->path);
    if (!weight_file_read(file, 0, size, start, error)) return false;
    if (memmem(start, size, "WhisperSpec", strlen("WhisperSpec")))
        return error_set(error, ERROR_UNSUPPORTED, "%s " CTRANSLATE2_REFUSAL, file->path);
    for (size_t i = 0; i < COUNT_OF(LOOKALIKES); i++) {
        if (text_starts_with((Text){start, size}, text_of(LOOKALIKES[i].start))) {
            return error_set(error, ERROR_INVALID, "%s is not a %s file, but %s", file->path,
                             expected, LOOKALIKES[i].description);
        }
    }
    return error_set(error, ERROR_INVALID, "%s is not a %s file", file->path, expected);
}

size_t tensor_item_bytes(const Tensor *tensor) {
    if (!tensor->unsupported_type) return 0;
    if (tensor_is(tensor, "I64")) return 8;
    if (tensor_is(tensor, "I32")) return 4;
    return tensor_is(tensor, "U8") || tensor_is(tensor, "I8") || tensor_is(tensor, "F8_E4M3");
}

uint64_t tensor_size_bytes(const Tensor *tensor) {
    if (tensor->unsupported_type) return 0;
    return tensor->row_count * format_row_bytes(tensor->format, tensor->width);
}

static bool tensor_read_pairs(const WeightFile *file, const Tensor *tensor, size_t first_row,
                              size_t row_count, uint8_t *rows, Error *error) {
    size_t row_bytes = format_row_bytes(tensor->format, tensor->width);
    size_t size = (size_t)tensor->head_size;
    for (size_t row = first_row; row < first_row + row_count; row++, rows += row_bytes) {
        size_t channel = row % size, stored = row - channel + channel / 2 + channel % 2 * size / 2;
        if (!gaps_read_checked(file, tensor->offset + stored * row_bytes, row_bytes, rows, error))
            return false;
    }
    return true;
}

static void tensor_repair(const Tensor *tensor, uint8_t *bytes, size_t size) {
    if (tensor->repair == REPAIR_NIBBLES) scaled_reorder_mxfp4(bytes, size);
    for (size_t at = 0; tensor->repair == REPAIR_ADD_ONE && at < size; at += sizeof(float)) {
        float number;
        memcpy(&number, bytes + at, sizeof number);
        memcpy(bytes + at, &(float){number + 1}, sizeof number);
    }
}

static bool loader_read(const Checkpoint *checkpoint, const Tensor *tensor, size_t first_row,
                        size_t row_count, void *rows, Error *error) {
    const Loader *loader = (const Loader *)checkpoint;
    if (tensor->unsupported_type) {
        return error_set(error, ERROR_UNSUPPORTED, "tensor %.*s has the unsupported format %s",
                         TEXT_ARGS(tensor->name), tensor->unsupported_type);
    }
    if (first_row > tensor->row_count || row_count > tensor->row_count - first_row) {
        return error_set(error, ERROR_INVALID, "tensor %.*s has only %zu rows",
                         TEXT_ARGS(tensor->name), tensor->row_count);
    }
    const WeightFile *files = BUFFER_ITEMS(&loader->files, WeightFile);
    if (tensor->scales.kind) return scaled_read(files, tensor, first_row, row_count, rows, error);
    const WeightFile *file = &files[tensor->file];
    size_t row_bytes = format_row_bytes(tensor->format, tensor->width);
    if (tensor->repair == REPAIR_PAIRS)
        return tensor_read_pairs(file, tensor, first_row, row_count, rows, error);
    if (!gaps_read_checked(file, tensor->offset + first_row * row_bytes, row_count * row_bytes,
                           rows, error))
        return false;
    tensor_repair(tensor, rows, row_count * row_bytes);
    return true;
}

bool checkpoint_read_whole(const Checkpoint *checkpoint, const Tensor *tensor, float *values,
                           Error *error) {
    enum { PIECE_COUNT = 1024 };
    union {
        int32_t narrow[PIECE_COUNT];
        int64_t wide[PIECE_COUNT];
    } piece = {0};
    const Buffer *files = &((const Loader *)checkpoint)->files;
    size_t item_bytes = tensor_item_bytes(tensor), total = tensor->row_count * tensor->width;
    for (size_t first = 0; first < total; first += PIECE_COUNT) {
        size_t count = MIN(PIECE_COUNT, total - first);
        if (!weight_file_read(&BUFFER_ITEMS(files, WeightFile)[tensor->file],
                              tensor->offset + first * item_bytes, count * item_bytes, &piece,
                              error))
            return false;
        for (size_t i = 0; i < count; i++)
            values[first + i] =
                (float)(item_bytes == sizeof(int64_t) ? piece.wide[i] : piece.narrow[i]);
    }
    return true;
}

static void loader_close_files(Loader *loader) {
    for (size_t i = 0; i < BUFFER_COUNT(&loader->files, WeightFile); i++) {
        WeightFile *file = &BUFFER_ITEMS(&loader->files, WeightFile)[i];
        if (file->descriptor >= 0) close(file->descriptor);
        file->descriptor = -1;
    }
}

static void loader_close(Checkpoint *checkpoint) {
    Loader *loader = (Loader *)checkpoint;
    for (int i = 0; i < checkpoint->adapter_count; i++) checkpoint_close(checkpoint->adapters[i]);
    buffer_free(&loader->adapters);
    checkpoint_close(checkpoint->drafter);
    loader_close_files(loader);
    for (size_t i = 0; i < BUFFER_COUNT(&loader->files, WeightFile); i++)
        buffer_free(&BUFFER_ITEMS(&loader->files, WeightFile)[i].extents);
    buffer_free(&loader->files);
    buffer_free(&loader->tensors);
    arena_free(&loader->arena);
    free(loader);
}

Loader *loader_create(Error *error) {
    Loader *loader = malloc(sizeof *loader);
    if (!loader) {
        error_memory(error);
        return NULL;
    }
    *loader =
        (Loader){.checkpoint = {.read = loader_read, .close = loader_close, .has_files = true}};
    return loader;
}

static bool weight_file_open(WeightFile *file, Error *error) {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    file->descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return file->descriptor >= 0 || error_errno(error, "cannot open %s", file->path);
}

static bool weight_file_open_local(WeightFile *file, Error *error) {
    if (!weight_file_open(file, error)) return false;
    struct stat status;
    if (fstat(file->descriptor, &status) != 0 || !S_ISREG(status.st_mode))
        return error_set(error, ERROR_INVALID, "%s is not a regular file", file->path);
    file->size_bytes = (uint64_t)status.st_size;
    file->stamp = changes_stamp(&status);
    return true;
}

bool loader_open_file(Loader *loader, const char *path, WeightFile *file, Error *error) {
    *file = (WeightFile){path, .descriptor = -1,
                         .index = (int)BUFFER_COUNT(&loader->files, WeightFile)};
    const RemoteFiles *remote = loader->remote;
    if (remote && remote->find(remote->context, path, &file->size_bytes)) file->remote = remote;
    if (!file->remote && !weight_file_open_local(file, error)) goto failed;
    loader->checkpoint.size_bytes += file->size_bytes;
    buffer_append(&loader->files, file, sizeof *file);
    if (!loader->files.failed) return true;
    error_memory(error);
failed:
    if (file->descriptor >= 0) close(file->descriptor);
    return false;
}

bool loader_add_tensor(Loader *loader, Tensor tensor, const uint64_t *dimensions, size_t count,
                       Error *error) {
    const char *path = BUFFER_ITEMS(&loader->files, WeightFile)[tensor.file].path;
    bool too_large = tensor.offset > TENSOR_MAX_OFFSET;
    uint64_t bound = 1; // leaves zeros out, so that an empty tensor's other sizes are bounded too
    tensor.width = count ? dimensions[0] : 1;
    tensor.row_count = 1;
    tensor.dimension_count = (int)count;
    tensor.matrix_rows = count > 1 ? dimensions[1] : 1;
    for (size_t i = 0; i < count; i++) {
        too_large |= __builtin_mul_overflow(bound, MAX(dimensions[i], 1), &bound);
        if (i > 0) tensor.row_count *= dimensions[i];
    }
    if (too_large || bound > TENSOR_MAX_WEIGHTS) {
        return error_set(error, ERROR_INVALID,
                         "%s is damaged: tensor %.*s has an impossible size or offset", path,
                         TEXT_ARGS(tensor.name));
    }
    const FormatInfo *format = &FORMATS[tensor.format];
    if (tensor.width % format->block_width != 0) {
        return error_set(error, ERROR_INVALID,
                         "%s is damaged: tensor %.*s is %zu wide, but %s needs a multiple of %zu",
                         path, TEXT_ARGS(tensor.name), tensor.width, format->name,
                         format->block_width);
    }
    buffer_append(&loader->tensors, &tensor, sizeof tensor);
    return !loader->tensors.failed || error_memory(error);
}

static int tensor_compare(const void *left, const void *right) {
    Text a = ((const Tensor *)left)->name, b = ((const Tensor *)right)->name;
    int order = memcmp(a.data, b.data, MIN(a.size, b.size));
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

// Whether the weight map's `entry` names the file that `tensor` is in.
static bool loader_is_mapped(const Loader *loader, const Tensor *tensor, const Json *entry) {
    const char *path = BUFFER_ITEMS(&loader->files, WeightFile)[tensor->file].path;
    return text_is(entry->text, strrchr(path, '/') + 1);
}

// Where several shards hold a tensor, keeps the one that the index names.
static bool loader_drop_stale_copies(Loader *loader, Error *error) {
    Tensor *tensors = BUFFER_ITEMS(&loader->tensors, Tensor);
    size_t count = BUFFER_COUNT(&loader->tensors, Tensor), kept_count = 0;
    if (!loader->weight_map || !count) return true;
    qsort(tensors, count, sizeof *tensors, tensor_compare);
    // Equal names lead the search to the same tensor, so its slot serves all of them.
    const Json **entries = ARENA_NEW(&loader->arena, const Json *, count);
    if (!entries) return error_memory(error);
    for (size_t i = 0; i < loader->weight_map->count; i++) {
        const Json *entry = &loader->weight_map->items[i];
        const Tensor *found =
            bsearch(&(Tensor){.name = entry->key}, tensors, count, sizeof *tensors, tensor_compare);
        if (found) entries[found - tensors] = entry;
    }
    for (size_t first = 0, end; first < count; first = end) {
        const Json *entry = NULL;
        for (end = first; end < count && text_equal(tensors[end].name, tensors[first].name); end++)
            entry = entry ?: entries[end];
        bool has_choice = false;
        for (size_t i = first; entry && i < end; i++)
            has_choice |= loader_is_mapped(loader, &tensors[i], entry);
        for (size_t i = first; i < end; i++) {
            if (!has_choice || loader_is_mapped(loader, &tensors[i], entry))
                tensors[kept_count++] = tensors[i];
        }
    }
    buffer_truncate(&loader->tensors, kept_count * sizeof *tensors);
    return true;
}

bool loader_finish(Loader *loader, Error *error) {
    const WeightFile *files = BUFFER_ITEMS(&loader->files, WeightFile);
    Tensor *tensors = BUFFER_ITEMS(&loader->tensors, Tensor);
    size_t count = BUFFER_COUNT(&loader->tensors, Tensor);
    // Each file's tensors are still together, so a message can give the whole size that is due.
    uint64_t end = 0;
    for (size_t i = 0; i < count; i++) {
        end = MAX(end, tensors[i].offset + tensor_size_bytes(&tensors[i]));
        if (i + 1 < count && tensors[i + 1].file == tensors[i].file) continue;
        if (!weight_file_require(&files[tensors[i].file], end, error)) return false;
        end = 0;
    }
    return loader_drop_stale_copies(loader, error) && loader_sort(loader, error);
}

bool loader_sort(Loader *loader, Error *error) {
    const WeightFile *files = BUFFER_ITEMS(&loader->files, WeightFile);
    Tensor *tensors = BUFFER_ITEMS(&loader->tensors, Tensor);
    size_t count = BUFFER_COUNT(&loader->tensors, Tensor);
    if (count) qsort(tensors, count, sizeof *tensors, tensor_compare);
    for (size_t i = 1; i < count; i++) {
        if (text_equal(tensors[i - 1].name, tensors[i].name)) {
            return error_set(error, ERROR_INVALID, "%s repeats the tensor %.*s",
                             files[tensors[i].file].path, TEXT_ARGS(tensors[i].name));
        }
    }
    loader->checkpoint.tensors = tensors;
    loader->checkpoint.tensor_count = count;
    return true;
}

const Tensor *checkpoint_find(const Checkpoint *checkpoint, const char *name) {
    if (!checkpoint->tensor_count) return NULL;
    return bsearch(&(Tensor){.name = text_of(name)}, checkpoint->tensors, checkpoint->tensor_count,
                   sizeof(Tensor), tensor_compare);
}

// ---- Resting ----

static const char *names_add(char **next, Text name) {
    char *copy = memcpy(*next, name.data, name.size);
    *next += name.size + 1;
    return copy;
}

// Moves the names that are still needed to an arena of their own. Without the memory for that, all
// stays as it is.
static void loader_drop_metadata(Loader *loader) {
    WeightFile *files = BUFFER_ITEMS(&loader->files, WeightFile);
    Tensor *tensors = BUFFER_ITEMS(&loader->tensors, Tensor);
    size_t file_count = BUFFER_COUNT(&loader->files, WeightFile);
    size_t size_bytes = strlen(loader->checkpoint.path) + 1;
    for (size_t i = 0; i < file_count; i++) size_bytes += strlen(files[i].path) + 1;
    for (size_t i = 0; i < loader->checkpoint.tensor_count; i++)
        size_bytes += tensors[i].name.size + 1;
    Arena arena = {0};
    char *next = ARENA_NEW(&arena, char, size_bytes);
    if (!next) return;
    loader->checkpoint.path = names_add(&next, text_of(loader->checkpoint.path));
    for (size_t i = 0; i < file_count; i++)
        files[i].path = names_add(&next, text_of(files[i].path));
    for (size_t i = 0; i < loader->checkpoint.tensor_count; i++) {
        tensors[i].name.data = names_add(&next, tensors[i].name);
        if (tensor_is_whole(&tensors[i]))
            tensors[i].unsupported_type = tensor_is(&tensors[i], "I64") ? "I64" : "I32";
        else if (tensors[i].unsupported_type)
            tensors[i].unsupported_type = "unknown";
    }
    arena_free(&loader->arena);
    loader->arena = arena;
    loader->checkpoint.metadata = NULL;
}

void checkpoint_rest(Checkpoint *checkpoint) {
    for (int i = 0; i < checkpoint->adapter_count; i++) checkpoint_rest(checkpoint->adapters[i]);
    if (checkpoint->drafter) checkpoint_rest(checkpoint->drafter);
    if (checkpoint->metadata) changes_note_description((Loader *)checkpoint);
    loader_close_files((Loader *)checkpoint);
    if (checkpoint->metadata) loader_drop_metadata((Loader *)checkpoint);
}

bool checkpoint_reopen(Checkpoint *checkpoint, Error *error) {
    Loader *loader = (Loader *)checkpoint;
    bool ok = true;
    for (size_t i = 0; ok && i < BUFFER_COUNT(&loader->files, WeightFile); i++)
        ok = weight_file_open(&BUFFER_ITEMS(&loader->files, WeightFile)[i], error);
    ok = changes_accept_if_described_alike(loader, error) && ok;
    for (int i = 0; ok && i < checkpoint->adapter_count; i++)
        ok = checkpoint_reopen(checkpoint->adapters[i], error);
    return ok && (!checkpoint->drafter || checkpoint_reopen(checkpoint->drafter, error));
}
