#include "engine/model/families/list.h"

#include "engine/model/config/file_kinds.h"

// A row for each file of this folder. It names the file's architectures, which end with an empty
// one.
#define FAMILIES(ROW)                                                                              \
    ROW(LLAMA)                                                                                     \
    ROW(QWEN)                                                                                      \
    ROW(QWEN3_5)                                                                                   \
    ROW(PHI3)                                                                                      \
    ROW(GEMMA3)                                                                                    \
    ROW(GEMMA4)                                                                                    \
    ROW(GPT_OSS)                                                                                   \
    ROW(GRANITE)                                                                                   \
    ROW(SMOLLM3)                                                                                   \
    ROW(GEMMA2)                                                                                    \
    ROW(OLMO)                                                                                      \
    ROW(GLM)                                                                                       \
    ROW(MINIMAX)                                                                                   \
    ROW(DEEPSEEK)                                                                                  \
    ROW(LFM2)                                                                                      \
    ROW(NEMOTRON)                                                                                  \
    ROW(GPT2)                                                                                      \
    ROW(BERT)                                                                                      \
    ROW(NOMIC)                                                                                     \
    ROW(MODERN_BERT)                                                                               \
    ROW(MPNET)                                                                                     \
    ROW(EMBEDDING_GEMMA)                                                                           \
    ROW(WHISPER)

#define DECLARE(family) extern const Architecture family[];
FAMILIES(DECLARE)
#define LIST(family) family,
static const Architecture *const ALL[] = {FAMILIES(LIST) NULL};

#define FOR_EACH_ARCHITECTURE(row)                                                                 \
    for (const Architecture *const *family = ALL; *family; family++)                               \
        for (const Architecture *(row) = *family; (row)->name; (row)++)

const Architecture *architecture_find(const Checkpoint *checkpoint, Error *error) {
    const char *key = file_kind(checkpoint)->architecture_key;
    const Json *stated = json_get(config_text_part(checkpoint), key);
    Text name = json_text(stated ?: json_get(checkpoint->metadata, key));
    if (!name.size) {
        error_set(error, ERROR_INVALID, "the model does not name its architecture in %s", key);
        return NULL;
    }
    FOR_EACH_ARCHITECTURE (row) {
        if (!stated && text_is_listed(name, row->text_part_of, '|')) return row;
    }
    const Architecture *found = NULL;
    FOR_EACH_ARCHITECTURE (row) {
        if (!text_is(name, row->name) && !text_is(name, row->other_name ?: row->name)) continue;
        if (row->claims ? row->claims(checkpoint) : !found) found = row;
    }
    if (found) return found;
    error_set(error, ERROR_UNSUPPORTED, "the architecture \"%.*s\" is not supported",
              TEXT_ARGS(name));
    return NULL;
}
