#include "server/hub/repository.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/common.h"
#include "config/hub_variables.h"

enum {
    HUB_DEFAULT_STALL_SECONDS = 30,
    HUB_MAX_STALL_SECONDS = 3600,
    HUB_MAX_WORD_BYTES = 4096,
};

static Text hub_trim(Text text) {
    return text_trim(text_without_byte_order_mark(text));
}

Text hub_read_word(Arena *arena, const char *path) {
    Buffer content = {0};
    bool ok = path && buffer_read_file(&content, path, HUB_MAX_WORD_BYTES, &(Error){0});
    const char *word = ok ? arena_copy(arena, hub_trim(buffer_text(&content))) : NULL;
    buffer_free(&content);
    return text_of(word ? word : "");
}

static bool hub_find_token(HubRepository *repository, const char *given, const char *home,
                           Error *error) {
    Arena *arena = &repository->arena;
    if (!given && hub_variable_is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return true;
    Text token = hub_trim(
        text_of(given ?: hub_variable(hub_first_set("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"), "")));
    if (!token.size)
        token = hub_read_word(arena, hub_path_variable(arena, "HF_TOKEN_PATH", home, "token"));
    for (size_t i = 0; i < token.size; i++) {
        if (!isgraph((unsigned char)token.data[i])) {
            return error_set(error, ERROR_INVALID,
                             "the Hugging Face token holds a space or a special character");
        }
    }
    if (token.size) repository->token = arena_copy(arena, token);
    return !token.size || repository->token || error_memory(error);
}

bool hub_repository_start(HubRepository *repository, const Settings *settings, const char *endpoint,
                          Error *error) {
    *repository = (HubRepository){0};
    Text address = text_of(endpoint);
    while (text_ends_with(address, TEXT("/"))) address.size--;
    long stall_seconds = strtol(hub_variable("HF_HUB_DOWNLOAD_TIMEOUT", ""), NULL, 10);
    repository->stall_seconds =
        stall_seconds > 0 ? MIN(stall_seconds, HUB_MAX_STALL_SECONDS) : HUB_DEFAULT_STALL_SECONDS;
    const char *offline = hub_first_set("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");
    if (hub_variable_is_true(offline)) repository->offline_cause = offline;
    if (settings->offline) repository->offline_cause = "--offline";
    repository->ca_file = hub_variable("SSL_CERT_FILE", NULL);
    if (!repository->ca_file) repository->ca_folder = hub_variable("SSL_CERT_DIR", NULL);
    repository->endpoint = arena_copy(&repository->arena, address);
    return repository->endpoint || error_memory(error);
}

bool hub_repository_open(HubRepository *repository, const Settings *settings,
                         const ModelReference *reference, Error *error) {
    if (!hub_repository_start(repository, settings,
                              hub_variable("HF_ENDPOINT", HUB_DEFAULT_ENDPOINT), error))
        return false;
    Arena *arena = &repository->arena;
    Text model = text_of(reference->repository), owner = text_take_until(&model, '/');
    const char *home = hub_own_folder(arena), *cache = hub_cache_folder(arena);
    if (!cache) return error_set(error, ERROR_INVALID, "set HOME or HF_HOME to hold the downloads");

    repository->name = arena_copy(arena, text_of(reference->repository));
    repository->revision =
        arena_copy(arena, text_of(*reference->revision ? reference->revision : "main"));
    repository->folder =
        arena_printf(arena, "%s/models--%.*s--%.*s", cache, TEXT_ARGS(owner), TEXT_ARGS(model));
    repository->lock_folder = arena_printf(arena, "%s/.locks/models--%.*s--%.*s", cache,
                                           TEXT_ARGS(owner), TEXT_ARGS(model));
    if (!repository->revision || !repository->name || !repository->folder ||
        !repository->lock_folder)
        return error_memory(error);
    return hub_find_token(repository, settings->hf_token, home, error);
}

void hub_repository_close(HubRepository *repository) {
    buffer_free(&repository->files);
    buffer_free(&repository->window.bytes);
    arena_free(&repository->arena);
}

void hub_repository_report(const HubRepository *repository, const HubFile *file,
                           uint64_t done_bytes) {
    const HubWatcher *watcher = &repository->watcher;
    meter_set(watcher->meter, done_bytes, file->size_bytes);
    if (watcher->on_file)
        watcher->on_file(watcher->context, file->hash, done_bytes, file->size_bytes);
}

bool hub_is_hash(Text text, size_t digit_count) {
    return text.size == digit_count && strspn(text.data, "0123456789abcdef") == digit_count;
}

bool hub_repository_set_commit(HubRepository *repository, Text commit, Error *error) {
    if (!hub_is_hash(commit, HUB_SHA1_DIGITS))
        return error_set(error, ERROR_INVALID, "the hub named no valid commit");
    buffer_truncate(&repository->files, 0);
    repository->commit = commit.data;
    repository->snapshot =
        arena_printf(&repository->arena, "%s/snapshots/%s", repository->folder, commit.data);
    return repository->snapshot || error_memory(error);
}

char *hub_repository_path(HubRepository *repository, const char *name) {
    return arena_printf(&repository->arena, "%s/%s", repository->snapshot, name);
}

const HubFile *hub_repository_find(const HubRepository *repository, const char *name) {
    const HubFile *files = BUFFER_ITEMS(&repository->files, HubFile);
    for (size_t i = 0; i < BUFFER_COUNT(&repository->files, HubFile); i++) {
        if (strcmp(files[i].name, name) == 0) return &files[i];
    }
    return NULL;
}
