#include "server/hub/preview.h"

#include "base/common.h"
#include "engine/load/gguf.h"
#include "engine/load/overrides.h"
#include "engine/load/whisper_cpp.h"
#include "engine/model/drafts/kind.h"
#include "engine/model/families/list.h"
#include "engine/model/model.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "server/hub/cache.h"
#include "server/hub/remote.h"

// A header's size is not known before it is read, so each window on it is twice the one before.
enum { FIRST_WINDOW_BYTES = 512 << 10, MOST_WINDOW_BYTES = 16 << 20 };

typedef struct {
    HubRepository *repository;
    bool failed; // to fetch, and `error` says why
    Error *error;
} Preview;

static const HubFile *preview_file(const Preview *preview, const char *path) {
    const HubRepository *repository = preview->repository;
    return hub_repository_find(repository, path + strlen(repository->snapshot) + 1);
}

static bool preview_find(void *context, const char *path, uint64_t *size_bytes) {
    Preview *preview = context;
    const HubFile *file = preview_file(preview, path);
    if (!file || hub_cache_has(preview->repository, file)) return false;
    *size_bytes = file->size_bytes;
    return true;
}

// Makes the window start at `offset`.
static bool preview_move_window(Preview *preview, const HubFile *file, uint64_t offset) {
    HubWindow *window = &preview->repository->window;
    bool goes_on = window->file == file && offset == window->start + window->bytes.size;
    size_t size = goes_on ? MIN(2 * window->bytes.size, MOST_WINDOW_BYTES) : FIRST_WINDOW_BYTES;
    buffer_truncate(&window->bytes, 0);
    window->file = file;
    window->start = offset;
    preview->failed = preview->failed || !hub_remote_read(preview->repository, file, offset,
                                                          MIN(offset + size, file->size_bytes),
                                                          &window->bytes, preview->error);
    return !preview->failed;
}

static bool preview_read(void *context, const char *path, uint64_t offset, size_t size, void *bytes,
                         Error *error) {
    Preview *preview = context;
    const HubFile *file = preview_file(preview, path);
    const HubWindow *window = &preview->repository->window;
    if (offset + size > file->size_bytes)
        return error_set(error, ERROR_INVALID, "%s is truncated", path);
    for (size_t done = 0, count; done < size; done += count) {
        uint64_t at = offset + done;
        bool is_inside =
            window->file == file && at >= window->start && at - window->start < window->bytes.size;
        if (!is_inside && !preview_move_window(preview, file, at)) {
            *error = *preview->error;
            return false;
        }
        count = MIN(size - done, window->start + window->bytes.size - at);
        memcpy((char *)bytes + done, window->bytes.data + (at - window->start), count);
    }
    return true;
}

bool hub_preview_prepare(HubRepository *repository, const HubFile *file, Error *error) {
    if (file->size_bytes <= FIRST_WINDOW_BYTES || hub_cache_has(repository, file))
        return hub_cache_provide(repository, file, error);
    return hub_cache_check_room(repository, file, error) || error_prefix(error, "%s", file->name);
}

bool hub_preview_is_drafter(HubRepository *repository, const HubFile *file, bool *is_drafter,
                            Error *error) {
    const char *path = hub_repository_path(repository, file->name);
    if (!path) return error_memory(error);
    if (!hub_preview_prepare(repository, file, error)) return false;
    Preview preview = {repository, .error = error};
    *is_drafter = gguf_is_drafter(path, &(RemoteFiles){preview_find, preview_read, &preview});
    return !preview.failed;
}

// A tensor of an unknown format does no harm if the model does not use it. Any other failure to
// build does not count, since it may depend on settings.
static bool preview_check_formats(const Checkpoint *checkpoint, Error *error) {
    const Tensor *unknown = NULL;
    for (size_t i = 0; !unknown && i < checkpoint->tensor_count; i++) {
        const Tensor *tensor = &checkpoint->tensors[i];
        // Many folders have a row of integers, the position ids.
        if (tensor->unsupported_type &&
            (checkpoint->kind == CHECKPOINT_GGUF || tensor->row_count > 1))
            unknown = tensor;
    }
    if (!unknown) return true;
    Model model;
    bool builds = model_build(&model, checkpoint, &(ModelOptions){.avoids_fp8 = true}, error);
    model_free(&model);
    if (builds || error->kind == ERROR_UNSUPPORTED) return builds;
    return checkpoint_read(checkpoint, unknown, 0, 0, NULL, error); // which names the format
}

// A folder's tokenizer counts as missing until its files are there.
static bool preview_check_model(const Checkpoint *checkpoint, Error *error) {
    ModelConfig config;
    const Architecture *architecture = architecture_find(checkpoint, error);
    if (!architecture || !preview_check_formats(checkpoint, error) ||
        !config_read(&config, architecture, checkpoint, &(ConfigOptions){0}, error))
        return false;
    Tokenizer *tokenizer = tokenizer_load(checkpoint, error);
    if (tokenizer) tokenizer_free(tokenizer);
    return tokenizer != NULL;
}

bool hub_preview_check(HubRepository *repository, const char *entry, Error *error) {
    const HubFile *file = hub_repository_find(repository, entry);
    if (!file || !file->hash) return true; // the list is the cache's, so nothing is downloaded
    if (repository->role != HUB_MODEL) return true; // a drafter can be judged only with its model
    const char *path = hub_repository_path(repository, entry);
    if (!path) return error_memory(error);
    Preview preview = {repository, .error = error};
    RemoteFiles remote = {preview_find, preview_read, &preview};
    // Its tensors' headers lie all over the file.
    if (whisper_cpp_parse_name(path, &(Text){0})) return whisper_cpp_peek(path, &remote, error);
    Error refusal;
    Checkpoint *checkpoint = checkpoint_open_remote(path, &remote, &refusal);
    bool ok = checkpoint && overrides_apply(checkpoint, repository->overrides, &refusal) &&
              preview_check_model(checkpoint, &refusal);
    DraftKind kind = checkpoint && !ok ? drafter_kind(checkpoint) : DRAFT_MODEL;
    if (draft_is_head(kind) &&
        (refusal.kind == ERROR_UNSUPPORTED || checkpoint->kind == CHECKPOINT_FOLDER))
        error_set(&refusal, ERROR_UNSUPPORTED,
                  "it is a draft head (%s), and not a model: give it to -hfd, beside its model",
                  draft_kind_name(kind));
    checkpoint_close(checkpoint);
    if (preview.failed) return false;
    if (ok || refusal.kind != ERROR_UNSUPPORTED) return true;
    *error = refusal;
    return false;
}
