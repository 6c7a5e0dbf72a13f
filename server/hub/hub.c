// Chooses the files that make up a model. The same rules run on the cache's list of files, where
// they tell whether a copy is complete, and on the hub's, where they download it.
#include "server/hub/hub.h"

#include <ctype.h>
#include <strings.h>

#include "base/common.h"
#include "engine/load/gguf.h"
#include "engine/load/safetensors.h"
#include "server/hub/cache.h"
#include "server/hub/remote.h"

// For a reference that names none, best first. The last stands for a file with no label.
static const char *const DEFAULT_QUANTS[] = {
    "Q4_K_M",    "Q4_K",   "Q4_K_S", "Q5_K_M", "Q5_K",   "Q5_K_S", "Q4_0",   "Q5_0", "MXFP4",
    "MXFP4_MOE", "IQ4_XS", "IQ4_NL", "Q4_1",   "Q5_1",   "Q6_K",   "Q8_0",   "BF16", "F16",
    "FP16",      "F32",    "FP32",   "Q3_K_L", "Q3_K_M", "Q3_K",   "Q3_K_S", "Q2_K", "",
};

// These are fetched before the weights, so a folder whose weights are whole has them all.
static const struct {
    const char *name;
    bool required;
} SIDE_FILES[] = {
    {"config.json", true},
    {"tokenizer.json", true},
    {"tokenizer_config.json", false},
    {"generation_config.json", false},
    {"special_tokens_map.json", false},
    {"chat_template.jinja", false},
    {"chat_template.json", false},
    {"additional_chat_templates/tool_use.jinja", false},
    {"modules.json", false},
    {"1_Pooling/config.json", false},
    {"sentence_bert_config.json", false},
    {"config_sentence_transformers.json", false},
};

static bool hub_take(HubRepository *repository, const char *name, Error *error) {
    if (!name) return error_memory(error);
    const HubFile *file = hub_repository_find(repository, name);
    if (!file) return error_set(error, ERROR_NOT_FOUND, "it has no %s", name);
    return hub_cache_provide(repository, file, error);
}

// ---- GGUF repositories ----

static bool hub_starts_word(Text text, size_t at) {
    return at == 0 || strchr("-._/", text.data[at - 1]);
}

// The last word of `stem` that names a number format, such as "Q4_K_M"; or an empty text.
static Text hub_quant_label(Text stem) {
    static const char *const PREFIXES[] = {"Q", "IQ", "TQ", "F", "FP", "BF", "MXFP", "NVFP"};
    for (size_t at = stem.size; at-- > 0;) {
        if (!hub_starts_word(stem, at)) continue;
        const char *word = stem.data + at;
        for (size_t i = 0; i < COUNT_OF(PREFIXES); i++) {
            size_t size = strlen(PREFIXES[i]);
            if (strncasecmp(word, PREFIXES[i], size) == 0 && isdigit((unsigned char)word[size]))
                return (Text){word, strcspn(word, "-./")};
        }
    }
    return TEXT("");
}

// Whether `quant` is the file's label, its whole name, or its last words, as in "UD-Q4_K_XL".
static bool hub_has_quant(const HubFile *file, Text stem, const char *quant) {
    Text label = hub_quant_label(stem);
    if (text_equal_in_any_case(label, text_of(quant)) || strcasecmp(file->name, quant) == 0)
        return true;
    size_t size = strlen(quant);
    return size > label.size && size <= stem.size && hub_starts_word(stem, stem.size - size) &&
           text_equal_in_any_case(text_slice(stem, stem.size - size, stem.size), text_of(quant));
}

// Whether `file` is a GGUF model, or the first part of one.
static bool hub_is_gguf_model(const HubFile *file, GgufName *name) {
    return gguf_parse_name(file->name, name) && name->part == 1 && gguf_is_model(file->name);
}

// Of several matches, the shortest name is the plainest variant, and whole rather than split.
static const HubFile *hub_find_quant(const HubRepository *repository, const char *quant) {
    const HubFile *files = BUFFER_ITEMS(&repository->files, HubFile), *best = NULL;
    for (size_t i = 0; i < BUFFER_COUNT(&repository->files, HubFile); i++) {
        GgufName name;
        if (!hub_is_gguf_model(&files[i], &name) || !hub_has_quant(&files[i], name.stem, quant))
            continue;
        if (!best || strlen(files[i].name) < strlen(best->name)) best = &files[i];
    }
    return best;
}

static bool hub_take_gguf(HubRepository *repository, const HubFile *first, Buffer *path,
                          Error *error) {
    GgufName name;
    gguf_parse_name(first->name, &name);
    if (!hub_take(repository, first->name, error)) return false;
    for (int part = 2; part <= name.part_count; part++) {
        if (!hub_take(repository, gguf_part_path(&repository->arena, &name, part), error))
            return false;
    }
    buffer_printf(path, "%s/%s", repository->snapshot, first->name);
    return true;
}

// Says what the repository has instead of what was asked for.
static bool hub_refuse_choice(const HubRepository *repository, const char *quant, Error *error) {
    const HubFile *files = BUFFER_ITEMS(&repository->files, HubFile);
    Buffer labels = {0};
    for (size_t i = 0; i < BUFFER_COUNT(&repository->files, HubFile); i++) {
        GgufName name;
        if (!hub_is_gguf_model(&files[i], &name)) continue;
        Text label = hub_quant_label(name.stem);
        if (!label.size) label = text_of(files[i].name);
        buffer_printf(&labels, "%s%.*s", labels.size ? ", " : "", TEXT_ARGS(label));
    }
    if (labels.size) {
        error_set(error, ERROR_NOT_FOUND, "it has no %s, only %s",
                  *quant ? quant : DEFAULT_QUANTS[0], labels.data);
    } else if (*quant) {
        error_set(error, ERROR_NOT_FOUND,
                  "it has no GGUF files: leave out :%s, and see --quantize instead", quant);
    } else {
        error_set(error, ERROR_UNSUPPORTED, "it has no GGUF or safetensors weights");
    }
    buffer_free(&labels);
    return false;
}

// ---- Safetensors repositories ----

static bool hub_take_shards(HubRepository *repository, Error *error) {
    Buffer names = {0};
    bool ok = hub_take(repository, SAFETENSORS_INDEX_FILE, error) &&
              safetensors_list_shards(repository->snapshot, &repository->arena, &names, error);
    for (size_t i = 0; ok && i < BUFFER_COUNT(&names, const char *); i++)
        ok = hub_take(repository, BUFFER_ITEMS(&names, const char *)[i], error);
    buffer_free(&names);
    return ok;
}

static bool hub_take_folder(HubRepository *repository, Buffer *path, Error *error) {
    for (size_t i = 0; i < COUNT_OF(SIDE_FILES); i++) {
        const char *name = SIDE_FILES[i].name;
        bool wanted = SIDE_FILES[i].required || hub_repository_find(repository, name);
        if (wanted && !hub_take(repository, name, error)) return false;
    }
    bool ok = hub_repository_find(repository, SAFETENSORS_SINGLE_FILE)
                  ? hub_take(repository, SAFETENSORS_SINGLE_FILE, error)
                  : hub_take_shards(repository, error);
    if (ok) buffer_printf(path, "%s", repository->snapshot);
    return ok;
}

// ---- Either ----

static bool hub_take_model(HubRepository *repository, const char *quant, Buffer *path,
                           Error *error) {
    if (!*quant && (hub_repository_find(repository, SAFETENSORS_SINGLE_FILE) ||
                    hub_repository_find(repository, SAFETENSORS_INDEX_FILE)))
        return hub_take_folder(repository, path, error);
    const HubFile *gguf = *quant ? hub_find_quant(repository, quant) : NULL;
    for (size_t i = 0; !*quant && !gguf && i < COUNT_OF(DEFAULT_QUANTS); i++)
        gguf = hub_find_quant(repository, DEFAULT_QUANTS[i]);
    return gguf ? hub_take_gguf(repository, gguf, path, error)
                : hub_refuse_choice(repository, quant, error);
}

static bool hub_open(HubRepository *repository, const char *reference, const char **quant,
                     Error *error) {
    Text name = {reference, strcspn(reference, ":")};
    *quant = reference[name.size] ? reference + name.size + 1 : "";
    return hub_repository_open(repository, name, error);
}

static bool hub_take_cached(HubRepository *repository, const char *quant, Buffer *path) {
    Error miss;
    return hub_cache_list(repository, &miss) && hub_take_model(repository, quant, path, &miss);
}

bool hub_find(const char *reference, Buffer *path, Error *error) {
    const char *quant;
    HubRepository repository;
    bool ok = hub_open(&repository, reference, &quant, error) &&
              (hub_take_cached(&repository, quant, path) ||
               error_set(error, ERROR_NOT_FOUND, "%s is not downloaded; run `pagoda pull %s` first",
                         reference, reference));
    hub_repository_close(&repository);
    return ok && (!path->failed || error_memory(error));
}

bool hub_fetch(const char *reference, bool refresh, Meter *meter, Buffer *path, Error *error) {
    const char *quant;
    HubRepository repository;
    bool ok = hub_open(&repository, reference, &quant, error);
    if (!ok) goto done;
    repository.meter = meter;
    if (!refresh && hub_take_cached(&repository, quant, path)) goto done;
    // The ref moves last, so an update that is cut short leaves the older copy in use.
    ok = hub_remote_list(&repository, error) && hub_take_model(&repository, quant, path, error) &&
         hub_cache_publish(&repository, error);
    if (!ok) error_prefix(error, "cannot fetch %s", repository.name);
done:
    hub_repository_close(&repository);
    return ok && (!path->failed || error_memory(error));
}
