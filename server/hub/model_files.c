#include "server/hub/model_files.h"

#include <limits.h>
#include <stdio.h>
#include <strings.h>

#include "base/common.h"
#include "config/quant_label.h"
#include "engine/load/gguf.h"
#include "engine/load/modules.h"
#include "engine/load/safetensors.h"
#include "engine/load/whisper_cpp.h"
#include "engine/model/drafts/kind.h"
#include "server/hub/cache.h"
#include "server/hub/preview.h"

// For a reference that names none, best first. The empty one stands for a file with no label.
static const char *const DEFAULT_QUANTS[] = {
    "Q4_K_M", "Q4_K",   "Q4_K_S", "Q5_K_M", "Q5_K", "Q5_K_S", "Q4_0", "Q5_0", "MXFP4", "MXFP4_MOE",
    "NVFP4",  "IQ4_XS", "IQ4_NL", "Q4_1",   "Q5_1", "Q6_K",   "Q8_0", "BF16", "F16",   "FP16",
    "F32",    "FP32",   "Q3_K_L", "Q3_K_M", "Q3_K", "Q3_K_S", "Q2_K", "",
};

// Failing those, a label that starts with one of these, such as Q4_K_XL.
static const char *const DEFAULT_QUANT_STARTS[] = {"Q4_", "Q5_",  "IQ4_", "MXFP4_", "Q6_", "Q8_",
                                                   "Q3_", "IQ3_", "Q2_",  "IQ2_",   "IQ1_"};

static const char DEFAULT_HEAD_QUANT[] = "Q8_0";

// These are fetched after config.json and before the weights, so a folder whose weights are whole
// has them all.
static const char *const SIDE_FILES[] = {
    "tokenizer_config.json",
    "generation_config.json",
    "hf_quant_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
    "modules.json",
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
};

// One of these is fetched with them: the first that the repository has.
static const char *const TOKENIZER_FILES[] = {"tokenizer.json", "tekken.json", "tiktoken.model"};

static const HubFile *hub_require(const HubRepository *repository, const char *name, Error *error) {
    const HubFile *file = name ? hub_repository_find(repository, name) : NULL;
    if (!name) error_memory(error);
    if (name && !file) error_set(error, ERROR_NOT_FOUND, "it has no %s", name);
    return file;
}

static bool hub_take(HubRepository *repository, const char *name, Error *error) {
    const HubFile *file = hub_require(repository, name, error);
    return file && hub_cache_provide(repository, file, error);
}

// Takes the weight files in `names`, unless their headers show that the model which opens from
// `entry` would be refused.
static bool hub_take_weights(HubRepository *repository, const char *entry, const Buffer *names,
                             Error *error) {
    const char **name = BUFFER_ITEMS(names, const char *);
    size_t count = BUFFER_COUNT(names, const char *);
    bool ok = !names->failed || error_memory(error);
    for (size_t i = 0; ok && i < count; i++) {
        const HubFile *file = hub_require(repository, name[i], error);
        ok = file && hub_preview_prepare(repository, file, error);
    }
    ok = ok && hub_preview_check(repository, entry, error);
    for (size_t i = 0; ok && i < count; i++) ok = hub_take(repository, name[i], error);
    return ok;
}

// A model that opens from a file, `first`.
static bool hub_take_files(HubRepository *repository, const char *first, const Buffer *names,
                           Buffer *path, Error *error) {
    repository->file_name = first;
    if (!hub_take_weights(repository, first, names, error)) return false;
    buffer_printf(path, "%s/%s", repository->snapshot, first);
    return true;
}

// ---- whisper.cpp's files ----

// Of several that are called `tag`, the one in no folder. An empty tag finds the only file.
static const HubFile *hub_find_whisper_cpp(const HubRepository *repository, const char *tag) {
    const HubFile *files = BUFFER_ITEMS(&repository->files, HubFile), *best = NULL;
    for (size_t i = 0; i < BUFFER_COUNT(&repository->files, HubFile); i++) {
        const char *name = files[i].name;
        if (*tag ? !whisper_cpp_is_called(name, text_of(tag)) : !whisper_cpp_has_usual_name(name))
            continue;
        if (best && !*tag) return NULL;
        if (!best || strlen(name) < strlen(best->name)) best = &files[i];
    }
    return best;
}

static bool hub_take_whisper_cpp(HubRepository *repository, const HubFile *file, Buffer *path,
                                 Error *error) {
    Buffer names = {0};
    buffer_append(&names, &file->name, sizeof file->name);
    bool ok = hub_take_files(repository, file->name, &names, path, error);
    buffer_free(&names);
    return ok;
}

// ---- GGUF repositories ----

static bool hub_starts_word(Text text, size_t at) {
    return at == 0 || strchr("-._/", text.data[at - 1]);
}

// Whether `quant` is the file's label, or its last words, as in "UD-Q4_K_XL".
static bool hub_has_quant(Text stem, const char *quant) {
    Text label = quant_label(stem);
    if (text_equal_in_any_case(label, text_of(quant))) return true;
    size_t size = strlen(quant);
    return size > label.size && size <= stem.size && hub_starts_word(stem, stem.size - size) &&
           text_equal_in_any_case(text_slice(stem, stem.size - size, stem.size), text_of(quant));
}

static bool hub_has_quant_start(Text stem, const char *start) {
    return strncasecmp(quant_label(stem).data, start, strlen(start)) == 0;
}

// Whether `file` is a GGUF model, or the first part of one.
static bool hub_is_gguf_model(const HubFile *file, GgufName *name) {
    return gguf_parse_name(file->name, name) && name->part == 1 && gguf_is_model(file->name) &&
           !file->is_drafter;
}

// Of several matches, the shortest name is the plainest variant, and whole rather than split.
static HubFile *hub_find_quant(HubRepository *repository, bool (*matches)(Text, const char *),
                               const char *quant) {
    HubFile *files = BUFFER_ITEMS(&repository->files, HubFile), *best = NULL;
    for (size_t i = 0; i < BUFFER_COUNT(&repository->files, HubFile); i++) {
        GgufName name;
        if (!hub_is_gguf_model(&files[i], &name) || !matches(name.stem, quant)) continue;
        if (!best || strlen(files[i].name) < strlen(best->name)) best = &files[i];
    }
    return best;
}

static HubFile *hub_choose_gguf(HubRepository *repository, const char *quant) {
    if (*quant) return hub_find_quant(repository, hub_has_quant, quant);
    HubFile *file = NULL;
    for (size_t i = 0; !file && i < COUNT_OF(DEFAULT_QUANTS); i++)
        file = hub_find_quant(repository, hub_has_quant, DEFAULT_QUANTS[i]);
    for (size_t i = 0; !file && i < COUNT_OF(DEFAULT_QUANT_STARTS); i++)
        file = hub_find_quant(repository, hub_has_quant_start, DEFAULT_QUANT_STARTS[i]);
    return file;
}

static bool hub_is_first_part(const char *path, const GgufName *whole) {
    GgufName name;
    return gguf_parse_name(path, &name) && name.part == 1 && name.part_count == whole->part_count &&
           text_equal_in_any_case(name.stem, whole->stem);
}

// A file that is asked for by its name counts as a model, whatever the name is. Any part of a split
// one stands for the first. Lists of models leave out the file's folder, so a name may too.
static const HubFile *hub_find_named_gguf(const HubRepository *repository, const char *wanted) {
    const HubFile *files = BUFFER_ITEMS(&repository->files, HubFile), *in_folder = NULL;
    GgufName asked;
    if (!gguf_parse_name(wanted, &asked)) return NULL;
    for (size_t i = 0; i < BUFFER_COUNT(&repository->files, HubFile); i++) {
        const char *name = files[i].name;
        if (hub_is_first_part(name, &asked)) return &files[i];
        if (hub_is_first_part(basename(name), &asked) &&
            (!in_folder || strcmp(name, in_folder->name) < 0))
            in_folder = &files[i];
    }
    return in_folder;
}

static bool hub_take_parts(HubRepository *repository, const HubFile *first, Buffer *path,
                           Error *error) {
    GgufName name;
    gguf_parse_name(first->name, &name);
    Buffer names = {0};
    buffer_append(&names, &first->name, sizeof first->name);
    for (int part = 2; part <= name.part_count; part++) {
        const char *part_name = gguf_part_path(&repository->arena, &name, part);
        buffer_append(&names, &part_name, sizeof part_name);
    }
    bool ok = hub_take_files(repository, first->name, &names, path, error);
    buffer_free(&names);
    return ok;
}

// Says what the repository has instead of what was asked for.
static bool hub_refuse_choice(const HubRepository *repository, const char *quant, Error *error) {
    const HubFile *files = BUFFER_ITEMS(&repository->files, HubFile);
    Buffer labels = {0};
    bool has_gguf = false;
    for (size_t i = 0; i < BUFFER_COUNT(&repository->files, HubFile); i++) {
        GgufName name;
        Text label;
        if (hub_is_gguf_model(&files[i], &name)) {
            has_gguf = true;
            label = quant_label(name.stem);
        } else if (!whisper_cpp_has_usual_name(files[i].name) ||
                   !whisper_cpp_parse_name(files[i].name, &label)) {
            continue;
        }
        if (!label.size) label = text_of(files[i].name);
        buffer_printf(&labels, "%s%.*s", labels.size ? ", " : "", TEXT_ARGS(label));
    }
    if (labels.size && !has_gguf && !*quant) {
        error_set(error, ERROR_NOT_FOUND, "name one after a colon: %s", labels.data);
    } else if (labels.size) {
        error_set(error, ERROR_NOT_FOUND, "it has no %s, only %s",
                  *quant ? quant : DEFAULT_QUANTS[0], labels.data);
    } else if (hub_repository_find(repository, CTRANSLATE2_FILE) &&
               (hub_repository_find(repository, "vocabulary.txt") ||
                hub_repository_find(repository, "vocabulary.json"))) {
        error_set(error, ERROR_UNSUPPORTED, "it " CTRANSLATE2_REFUSAL);
    } else if (*quant) {
        error_set(error, ERROR_NOT_FOUND,
                  "it has no GGUF files: leave out :%s, and see --quantize instead", quant);
    } else {
        error_set(error, ERROR_UNSUPPORTED, "it has no GGUF or safetensors weights");
    }
    buffer_free(&labels);
    return false;
}

// A repository that is named for its drafter gives its head, if it has one, and not its model.
static bool hub_find_head(const HubRepository *repository, const char *quant, const HubFile **head,
                          Error *error) {
    const HubFile *files = BUFFER_ITEMS(&repository->files, HubFile);
    GgufFiles ggufs = {0};
    for (size_t i = 0; i < BUFFER_COUNT(&repository->files, HubFile); i++)
        buffer_append(&ggufs.companions, &files[i].name, sizeof files[i].name);
    char like[NAME_MAX + 1];
    snprintf(like, sizeof like, "%s.gguf", *quant ? quant : DEFAULT_HEAD_QUANT);
    Companions heads = companions_choose(like, &ggufs, COMPANION_REPOSITORY);
    for (CompanionKind kind = COMPANION_MTP; !*head && kind < COMPANION_KIND_COUNT; kind++) {
        if (repository->wants[kind] && heads.paths[kind])
            *head = hub_repository_find(repository, heads.paths[kind]);
    }
    bool ok = !ggufs.companions.failed;
    gguf_files_free(&ggufs);
    return ok || error_memory(error);
}

static bool hub_take_file(HubRepository *repository, const char *quant, Buffer *path,
                          Error *error) {
    const HubFile *named = hub_find_named_gguf(repository, quant);
    bool is_for_drafter = repository->role == HUB_DRAFTER;
    if (!named && is_for_drafter && !hub_find_head(repository, quant, &named, error)) return false;
    if (named) return hub_take_parts(repository, named, path, error);
    for (HubFile *file; (file = hub_choose_gguf(repository, quant));) {
        if (!is_for_drafter && !hub_preview_is_drafter(repository, file, &file->is_drafter, error))
            return false;
        if (!file->is_drafter) return hub_take_parts(repository, file, path, error);
    }
    named = is_for_drafter ? NULL : hub_find_whisper_cpp(repository, quant);
    return named ? hub_take_whisper_cpp(repository, named, path, error)
                 : hub_refuse_choice(repository, quant, error);
}

// ---- Safetensors repositories ----

static bool hub_take_safetensors(HubRepository *repository, Error *error) {
    Buffer names = {0};
    const char *entry = SAFETENSORS_SINGLE_FILE;
    bool ok = true;
    if (hub_repository_find(repository, entry)) {
        buffer_append(&names, &entry, sizeof(const char *));
    } else {
        entry = SAFETENSORS_INDEX_FILE;
        ok = hub_take(repository, entry, error) &&
             safetensors_list_shards(repository->snapshot, &repository->arena, &names, error);
    }
    ok = ok && hub_take_weights(repository, entry, &names, error);
    buffer_free(&names);
    return ok;
}

static bool hub_take_if_there(HubRepository *repository, const char *name, Error *error) {
    return !hub_repository_find(repository, name) || hub_take(repository, name, error);
}

// A head has none.
static bool hub_take_tokenizer(HubRepository *repository, Error *error) {
    for (size_t i = 0; i < COUNT_OF(TOKENIZER_FILES); i++) {
        if (hub_repository_find(repository, TOKENIZER_FILES[i]))
            return hub_take(repository, TOKENIZER_FILES[i], error);
    }
    if (text_is(hub_model_type(repository), "whisper"))
        return hub_take_if_there(repository, "added_tokens.json", error) &&
               hub_take(repository, "vocab.json", error);
    return repository->role != HUB_MODEL || hub_require(repository, TOKENIZER_FILES[0], error);
}

// A list that cannot be read is left for the model to refuse.
static bool hub_take_modules(HubRepository *repository, Error *error) {
    Modules modules;
    if (!modules_read(&modules, repository->snapshot, &repository->arena, error))
        return error->kind != ERROR_MEMORY;
    for (const Module *module = modules.items; module < modules.items + modules.count; module++) {
        if ((module->config_file && !hub_take(repository, module->config_file, error)) ||
            (module->weight_file && !hub_take(repository, module->weight_file, error)))
            return false;
    }
    return true;
}

Text hub_model_type(HubRepository *repository) {
    const char *path = hub_repository_path(repository, "config.json");
    const Json *config = path ? json_parse_file(&repository->arena, path, &(Error){0}) : NULL;
    return json_text(json_get(config, "model_type"));
}

// A repository with an assistant's name may just as well hold a whole model.
static bool hub_check_role(HubRepository *repository, Error *error) {
    return repository->role != HUB_ASSISTANT ||
           model_type_is_assistant(hub_model_type(repository)) ||
           error_set(error, ERROR_NOT_FOUND, "it is no assistant");
}

static bool hub_take_folder(HubRepository *repository, Buffer *path, Error *error) {
    if (!hub_take(repository, "config.json", error) || !hub_check_role(repository, error) ||
        !hub_preview_check(repository, "config.json", error) ||
        !hub_take_tokenizer(repository, error))
        return false;
    for (size_t i = 0; i < COUNT_OF(SIDE_FILES); i++) {
        if (!hub_take_if_there(repository, SIDE_FILES[i], error)) return false;
    }
    if (!hub_take_modules(repository, error) || !hub_take_safetensors(repository, error))
        return false;
    buffer_printf(path, "%s", repository->snapshot);
    repository->file_name = NULL;
    return true;
}

// ---- Either ----

bool hub_take_model(HubRepository *repository, const char *quant, Buffer *path, Error *error) {
    if (!*quant && (repository->role == HUB_ASSISTANT ||
                    hub_repository_find(repository, SAFETENSORS_SINGLE_FILE) ||
                    hub_repository_find(repository, SAFETENSORS_INDEX_FILE)))
        return hub_take_folder(repository, path, error);
    return hub_take_file(repository, quant, path, error);
}
