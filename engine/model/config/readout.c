#include "engine/model/config/readout.h"

#include "base/common.h"
#include "base/log.h"
#include "engine/model/config/file_kinds.h"

#define POOLING_FOLDER "1_Pooling"

static const struct {
    const char *flag, *mode, *key; // for --pooling, and in newer and older folders
    int number;                    // in GGUF
    ReadoutKind kind;
    Pooling pooling;
} WAYS[] = {
    {"mean", "mean", "pooling_mode_mean_tokens", 1, READOUT_EMBEDDING, POOLING_MEAN},
    {"cls", "cls", "pooling_mode_cls_token", 2, READOUT_EMBEDDING, POOLING_FIRST},
    {"last", "lasttoken", "pooling_mode_lasttoken", 3, READOUT_EMBEDDING, POOLING_LAST},
    {"rank", "rank", "", 4, READOUT_SCORE, POOLING_FIRST},
};
enum { WAY_MEAN = 0, WAY_RANK = 3, NO_WAY = -1 };

// Any may be NULL.
typedef struct {
    const Json *modules, *pooling, *sentences, *library, *tokenizer;
} Files;

static bool files_read(Files *files, const Checkpoint *checkpoint, Arena *arena, Error *error) {
    return checkpoint_side_file(checkpoint, "modules.json", arena, &files->modules, error) &&
           checkpoint_side_file(checkpoint, POOLING_FOLDER "/config.json", arena, &files->pooling,
                                error) &&
           checkpoint_side_file(checkpoint, "sentence_bert_config.json", arena, &files->sentences,
                                error) &&
           checkpoint_side_file(checkpoint, "config_sentence_transformers.json", arena,
                                &files->library, error) &&
           checkpoint_side_file(checkpoint, "tokenizer_config.json", arena, &files->tokenizer,
                                error);
}

// Whether sentence-transformers would pool.
static bool read_modules(const Reader *reader, const Json *modules, Readout *readout) {
    bool pools = false;
    for (size_t i = 0; modules && i < modules->count; i++) {
        Text type = json_text(json_get(&modules->items[i], "type"));
        if (text_ends_with(type, TEXT(".Normalize"))) {
            readout->normalizes = true;
        } else if (text_ends_with(type, TEXT(".Pooling"))) {
            pools = true;
        } else if (!text_ends_with(type, TEXT(".Transformer"))) {
            reader_refuse(reader, "module", type);
        }
    }
    return pools;
}

static int read_folder_way(const Reader *reader, const Json *pooling) {
    int way = NO_WAY;
    for (size_t i = 0; pooling && i < pooling->count; i++) {
        const Json *item = &pooling->items[i];
        if (!text_starts_with(item->key, TEXT("pooling_mode")) ||
            (!item->boolean && item->kind <= JSON_BOOL))
            continue;
        if (item->kind == JSON_ARRAY && item->count == 1) item = item->items;
        Text word = item->kind == JSON_STRING ? item->text : item->key;
        int k = 0;
        while (k < WAY_RANK && !text_is(word, WAYS[k].mode) && !text_is(word, WAYS[k].key)) k++;
        if (k == WAY_RANK || (way != NO_WAY && way != k)) reader_refuse(reader, "pooling", word);
        way = k;
    }
    if (way == NO_WAY && reader_ok(reader))
        error_set(reader->error, ERROR_INVALID,
                  "the model has no " POOLING_FOLDER "/config.json that names its pooling");
    return way;
}

static int read_gguf_way(const Reader *reader) {
    int number = reader_count(reader, "pooling_type", 0, WAYS[WAY_RANK].number);
    for (int way = 0; way < (int)COUNT_OF(WAYS); way++) {
        if (WAYS[way].number == number) return way;
    }
    return NO_WAY;
}

static int find_asked_way(const char *asked) {
    for (int way = 0; asked && way < (int)COUNT_OF(WAYS); way++) {
        if (!strcasecmp(asked, WAYS[way].flag)) return way;
    }
    return NO_WAY;
}

// A tokenizer without a limit states a huge one.
static int read_length(const Files *files) {
    const Json *length = json_get(files->sentences, "max_seq_length")
                             ?: json_get(files->tokenizer, "model_max_length");
    return length && length->number >= 1 && length->number <= MAX_DIMENSION ? (int)length->number
                                                                            : 0;
}

static bool leaves_scores_raw(const Files *files, const Json *config) {
    const Json *function = json_get(files->library, "activation_fn")
        ?: json_get(json_get(config, "sentence_transformers"), "activation_fn")
        ?: json_get(config, "sbert_ce_default_activation_function");
    return text_ends_with(json_text(function), TEXT("Identity"));
}

static void add_prompt(const Reader *reader, Readout *readout, Text prompt, size_t *size) {
    if (*size + prompt.size + 2 > sizeof readout->prompts) {
        reader_refuse(reader, "length of", TEXT("prompts"));
    } else if (prompt.size) {
        memcpy(readout->prompts + *size, prompt.data, prompt.size);
        *size += prompt.size + 1;
    }
}

static void read_prompts(const Reader *reader, const Files *files, Readout *readout) {
    const Json *prompts = json_get(files->library, "prompts");
    Text name = json_text(json_get(files->library, "default_prompt_name"));
    Text usual = json_text(json_get(prompts, name.data));
    if (!usual.size) return;
    const Json *pools_prompt = json_get(files->pooling, "include_prompt");
    if (!files->pooling || (pools_prompt && !json_true(pools_prompt)))
        reader_refuse(reader, "setting",
                      files->pooling ? TEXT("include_prompt") : TEXT("default_prompt_name"));
    size_t size = 0;
    add_prompt(reader, readout, usual, &size);
    for (size_t i = 0; i < prompts->count; i++)
        add_prompt(reader, readout, json_text(&prompts->items[i]), &size);
}

Text readout_prompt_for(const Readout *readout, Text text) {
    for (const char *prompt = readout->prompts; *prompt; prompt += strlen(prompt) + 1)
        if (text_starts_with(text, text_of(prompt))) return TEXT("");
    return text_of(readout->prompts);
}

// Most GGUF files say nothing of what follows the pooling, so there it is as in llama-server.
int readout_read_gguf(Readout *readout, const Checkpoint *checkpoint, const Reader *reader,
                      int asked) {
    (void)checkpoint;
    readout->normalizes = reader_flag(reader, "normalize_embeddings", true); // Ollama's
    return asked == NO_WAY ? read_gguf_way(reader) : asked;
}

int readout_read_folder(Readout *readout, const Checkpoint *checkpoint, const Reader *reader,
                        int asked) {
    Arena arena = {0};
    Files files = {0};
    int way = asked;
    if (files_read(&files, checkpoint, &arena, reader->error)) {
        reader->error->kind = ERROR_NONE;
        if (read_modules(reader, files.modules, readout) && asked == NO_WAY)
            way = read_folder_way(reader, files.pooling);
        readout->squashes = !leaves_scores_raw(&files, checkpoint->metadata);
        readout->usual_length = read_length(&files);
        if (files.library)
            readout->usual_width = reader_count(&(Reader){files.library, reader->error},
                                                "truncate_dim", 0, MAX_DIMENSION);
        read_prompts(reader, &files, readout);
    }
    arena_free(&arena);
    return way;
}

bool readout_read(Readout *readout, const ModelConfig *config, const char *asked, bool has_score,
                  Error *error) {
    const Checkpoint *checkpoint = config->checkpoint;
    bool is_encoder = architecture_is_encoder(config->architecture);
    *readout = (Readout){0};
    Error *obstacle = &readout->obstacle;
    Reader reader = {checkpoint->metadata, obstacle, config->architecture->name};
    int way =
        file_kind(checkpoint)->read_pooling(readout, checkpoint, &reader, find_asked_way(asked));
    if (is_encoder && way == NO_WAY && !has_score && reader_ok(&reader))
        log_warning("%s names no pooling, so the mean is taken; if another program downloaded it, "
                    "`pagoda pull` fetches the files that it left out",
                    checkpoint->path);
    if (is_encoder && way == NO_WAY) way = has_score ? WAY_RANK : WAY_MEAN;
    if (reader_ok(&reader) && way == NO_WAY) {
        error_set(obstacle, ERROR_UNSUPPORTED,
                  "the model's files name no pooling; --pooling last takes its last token");
    } else if (reader_ok(&reader) && !is_encoder && WAYS[way].pooling != POOLING_LAST) {
        error_set(obstacle, ERROR_UNSUPPORTED,
                  "a decoder pools only by its last token, and not by \"%s\"", WAYS[way].flag);
    } else if (reader_ok(&reader)) {
        readout->kind = WAYS[way].kind, readout->pooling = WAYS[way].pooling;
        return true;
    }
    if (!is_encoder && obstacle->kind != ERROR_MEMORY) return true;
    *error = *obstacle;
    return false;
}
