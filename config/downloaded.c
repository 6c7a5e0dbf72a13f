#include "config/downloaded.h"

#include <errno.h>
#include <unistd.h>

#include "base/common.h"
#include "config/hub_refs.h"
#include "config/hub_variables.h"
#include "config/quant_label.h"
#include "engine/load/gguf.h"
#include "engine/load/whisper_cpp.h"
#include "engine/model/families/list.h"

// ---- Ollama's layout ----

static bool store_read_model(const char *store, const OllamaName *name, ModelOrigin origin,
                             Arena *arena, FoundModel *found, Error *error) {
    OllamaModel *model = ARENA_NEW(arena, OllamaModel, 1);
    *found = (FoundModel){ollama_name_short(arena, name), .is_nested = true, .origin = origin,
                          .ollama = model};
    if (!model || !found->name) return error_memory(error);
    if (!ollama_model_read(store, name, arena, model, error)) return false;
    found->path = model->model;
    found->companions.paths[COMPANION_PROJECTOR] = model->projector;
    found->companions.paths[COMPANION_MTP] = model->drafter;
    return true;
}

bool downloads_list_store(const char *store, ModelOrigin origin, Arena *arena, Buffer *found,
                          Error *error) {
    Buffer names = {0};
    bool ok = ollama_store_list(store, arena, &names, error);
    for (size_t i = 0; ok && i < BUFFER_COUNT(&names, OllamaName); i++) {
        FoundModel model;
        Error problem;
        if (store_read_model(store, &BUFFER_ITEMS(&names, OllamaName)[i], origin, arena, &model,
                             &problem)) {
            buffer_append(found, &model, sizeof model);
        } else if (problem.kind == ERROR_MEMORY) {
            ok = error_memory(error);
        } else {
            found_add_warning(
                found, arena_printf(arena, "%s is not listed: %s", model.name, problem.message));
        }
    }
    buffer_free(&names);
    return ok && (!found->failed || error_memory(error));
}

typedef struct {
    const char *paths[OLLAMA_MAX_STORES]; // pagoda's own is the first, and may be NULL
    size_t count;
} Stores;

static Stores stores_find(const char *ollama_dir, Arena *arena) {
    Stores stores = {{ollama_store_own(arena, &(Error){0})}};
    stores.count = 1 + ollama_store_others(ollama_dir, arena, stores.paths + 1);
    return stores;
}

static bool stores_list(const char *ollama_dir, Arena *arena, Buffer *found, Error *error) {
    Stores stores = stores_find(ollama_dir, arena);
    for (size_t i = !stores.paths[0]; i < stores.count; i++) {
        const char *store = stores.paths[i];
        if (access(store, R_OK | X_OK) && (errno != ENOENT || store == ollama_dir))
            found_add_warning(found, arena_printf(arena, "cannot list the models in %s: %s", store,
                                                  strerror(errno)));
        if (!downloads_list_store(store, i ? ORIGIN_OLLAMA : ORIGIN_OLLAMA_PULLED, arena, found,
                                  error))
            return false;
    }
    return true;
}

static bool stores_search(const char *typed, const char *ollama_dir, Arena *arena,
                          FoundModel *model) {
    Stores stores = stores_find(ollama_dir, arena);
    OllamaName name;
    if (!ollama_name_parse(text_of(typed), &name, &(Error){0})) return false;
    for (size_t i = !stores.paths[0]; i < stores.count; i++) {
        if (ollama_store_find(stores.paths[i], arena, &name) &&
            store_read_model(stores.paths[i], &name, i ? ORIGIN_OLLAMA : ORIGIN_OLLAMA_PULLED,
                             arena, model, &(Error){0}))
            return true;
    }
    return false;
}

// ---- The caches ----

static bool folder_has_tokenizer(const char *folder, Arena *scratch) {
    static const char *const NAMES[] = {"tokenizer.json", "tekken.json", "tiktoken.model"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        if (!access(arena_printf(scratch, "%s/%s", folder, NAMES[i]) ?: "", F_OK)) return true;
    }
    return !access(arena_printf(scratch, "%s/vocab.json", folder) ?: "", F_OK) &&
           model_folder_is_whisper(folder);
}

// A cache is shared with programs for music, pictures and much else. This reads a few kilobytes.
static bool model_may_be_served(const char *path) {
    if (whisper_cpp_is_model(path)) return true;
    Arena scratch = {0};
    Checkpoint outline = {CHECKPOINT_GGUF, path, .tensors = &(Tensor){TEXT("")}};
    char architecture[GGUF_ARCHITECTURE_SIZE];
    Json member = {JSON_STRING, .key = TEXT("general.architecture")};
    Json metadata = {JSON_OBJECT, .count = 1, .items = &member};
    if (gguf_parse_name(path, &(GgufName){0})) {
        gguf_peek_architecture(path, NULL, architecture);
        member.text = text_of(architecture);
        outline.metadata = &metadata;
    } else if (folder_has_tokenizer(path, &scratch)) {
        outline.kind = CHECKPOINT_FOLDER;
        checkpoint_side_file(&outline, "config.json", &scratch, &outline.metadata, &(Error){0});
    }
    bool is_known = outline.metadata && architecture_find(&outline, &(Error){0});
    arena_free(&scratch);
    return is_known;
}

// A repository's only GGUF model has its quant in its name too, which then stays the same when a
// second one is downloaded.
static bool found_name_quant(FoundModel *model, Arena *arena) {
    GgufName file;
    if (!model->is_nested || strchr(model->name, ':') ||
        !gguf_parse_name(basename(model->path), &file))
        return true;
    Text label = quant_label(file.stem);
    if (label.size) model->name = arena_printf(arena, "%s:%.*s", model->name, TEXT_ARGS(label));
    return model->name;
}

// What was fetched for a branch, a tag or a commit does not pass for the repository's main.
static bool found_name_revision(FoundModel *model, Arena *arena) {
    const char *revision = model->warning ? NULL : hub_refs_find_other(model->path, arena);
    if (!revision) return true;
    int size = (int)strcspn(model->name, ":");
    model->name = arena_printf(arena, "%.*s@%s%s", size, model->name, revision, model->name + size);
    return model->name;
}

// A cache that is not there holds nothing.
static bool cache_list(const char *folder, ModelOrigin origin, Arena *arena, Buffer *found,
                       Error *error) {
    Buffer all = {0};
    Error problem;
    bool ok = !folder || model_folder_scan(folder, arena, &all, &problem);
    found->failed |= !ok && problem.kind == ERROR_MEMORY;
    for (size_t i = 0; ok && i < BUFFER_COUNT(&all, FoundModel); i++) {
        FoundModel model = BUFFER_ITEMS(&all, FoundModel)[i];
        if (!model.warning && !model_may_be_served(model.path)) continue;
        found->failed |= !model.warning && !found_name_quant(&model, arena);
        found->failed |= model.name && !found_name_revision(&model, arena);
        model.origin = origin;
        model.is_nested = true;
        buffer_append(found, &model, sizeof model);
    }
    buffer_free(&all);
    return !found->failed || error_memory(error);
}

int download_fit(const ModelReference *reference, const char *name, const char *path) {
    Text rest = text_of(name), own = text_take_until(&rest, ':');
    Text wanted = text_of(reference->hub_name), repository = text_take_until(&wanted, ':');
    if (!path || !reference->fits_hub || !text_equal_in_any_case(own, repository)) return 0;
    if (whisper_cpp_parse_name(path, &(Text){0}))
        return !wanted.size || whisper_cpp_is_called(path, wanted);
    GgufName file;
    if (!gguf_parse_name(path, &file)) return wanted.size ? 0 : 3;
    Text label = quant_label(file.stem);
    if (!wanted.size) return text_equal_in_any_case(label, TEXT("Q4_K_M")) ? 2 : 1;
    if (text_equal_in_any_case(wanted, label)) return 2;
    // It may be the file's name, or the last words of that, as in "UD-Q4_K_XL".
    Text whole = gguf_parse_name(wanted.data, &(GgufName){0}) ? text_of(path) : file.stem;
    if (wanted.size <= label.size || wanted.size >= whole.size) return 0;
    Text end = text_slice(whole, whole.size - wanted.size, whole.size);
    return text_equal_in_any_case(end, wanted) && strchr("-._/", end.data[-1]);
}

// A revision is a commit, or the name of a file under refs/ that holds one.
static bool cache_scan_revision(const char *folder, const ModelReference *reference, Arena *arena,
                                Buffer *found, Error *error) {
    Buffer commit = {0};
    const char *file = arena_printf(arena, "%s/refs/%s", folder, reference->revision);
    bool is_named = file && buffer_read_file(&commit, file, HUB_MAX_REF_BYTES, &(Error){0});
    Text spelled = is_named ? text_trim(buffer_text(&commit)) : text_of(reference->revision);
    const char *snapshot = arena_printf(arena, "%s/snapshots/%.*s", folder, TEXT_ARGS(spelled));
    const char *name = arena_printf(arena, "%s@%s", reference->repository, reference->revision);
    buffer_free(&commit);
    return snapshot && name ? model_folder_scan_snapshot(snapshot, name, arena, found, error)
                            : error_memory(error);
}

static bool cache_search(const ModelReference *reference, Arena *arena, FoundModel *model) {
    Text repository = text_of(reference->repository), owner = text_take_until(&repository, '/');
    const char *cache = hub_cache_folder(arena);
    const char *folder = cache ? arena_printf(arena, "%s/models--%.*s--%.*s", cache,
                                              TEXT_ARGS(owner), TEXT_ARGS(repository))
                               : NULL;
    Buffer all = {0};
    Error ignored;
    bool ok = folder &&
              (*reference->revision ? cache_scan_revision(folder, reference, arena, &all, &ignored)
                                    : model_folder_scan(folder, arena, &all, &ignored));
    int best_fit = 0;
    for (size_t i = 0; ok && i < BUFFER_COUNT(&all, FoundModel); i++) {
        const FoundModel *candidate = &BUFFER_ITEMS(&all, FoundModel)[i];
        int fit =
            candidate->warning ? 0 : download_fit(reference, candidate->name, candidate->path);
        if (fit && !*reference->revision && hub_refs_find_other(candidate->path, arena)) continue;
        if (fit > best_fit) best_fit = fit, *model = *candidate;
    }
    buffer_free(&all);
    model->origin = ORIGIN_HUB;
    return best_fit && found_name_quant(model, arena);
}

// ---- All of them ----

bool downloads_list(const char *ollama_dir, Arena *arena, Buffer *found, Error *error) {
    const char *llama_cache =
        hub_path_variable(arena, "LLAMA_CACHE", hub_user_caches(arena), "llama.cpp");
    return cache_list(hub_cache_folder(arena), ORIGIN_HUB, arena, found, error) &&
           stores_list(ollama_dir, arena, found, error) &&
           cache_list(llama_cache, ORIGIN_LLAMA_CACHE, arena, found, error);
}

// hf.co/OWNER/REPO is how Ollama names its own copy, which has a template and parameters too.
bool downloads_find(const char *typed, const char *ollama_dir, Arena *arena, FoundModel *model,
                    Error *error) {
    ModelReference reference;
    if (!model_reference_parse(text_of(typed), &reference, error)) return false;
    bool is_stored = stores_search(reference.ollama_name, ollama_dir, arena, model);
    FoundModel cached = {0};
    bool is_cached = reference.fits_hub && (!is_stored || reference.fits_ollama) &&
                     cache_search(&reference, arena, &cached);
    if (is_cached) *model = cached;
    return is_stored || is_cached ||
           error_set(error, ERROR_NOT_FOUND, "%.200s is not downloaded", typed);
}
