#include "engine/model/config/readout.h"

#include "base/common.h"
#include "base/log.h"
#include "engine/model/config/file_kinds.h"
#include "engine/model/config/readout_modules.h"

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
    // Only the flag asks for it. POOLING_LAST leaves each output its own row.
    {"none", "", "", -1, READOUT_TOKEN_VECTORS, POOLING_LAST},
};
enum { WAY_MEAN = 0, WAY_RANK = 3, WAY_UNPOOLED = 4, NO_WAY = -1 };

// Any may be NULL.
typedef struct {
    const Json *pooling, *sentences, *library, *tokenizer;
} Files;

static bool files_read(Files *files, const Checkpoint *checkpoint, Arena *arena, Error *error) {
    return checkpoint_side_file(checkpoint, POOLING_FOLDER "/config.json", arena, &files->pooling,
                                error) &&
           checkpoint_side_file(checkpoint, "sentence_bert_config.json", arena, &files->sentences,
                                error) &&
           checkpoint_side_file(checkpoint, "config_sentence_transformers.json", arena,
                                &files->library, error) &&
           checkpoint_side_file(checkpoint, "tokenizer_config.json", arena, &files->tokenizer,
                                error);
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

// Most GGUF files say nothing of what follows the pooling, so there it is as in llama-server.
int readout_read_gguf(Readout *readout, const Checkpoint *checkpoint, const Reader *reader,
                      int asked) {
    (void)checkpoint;
    // Qwen3-Reranker's classifier is two rows of its output matrix, and llama.cpp takes the
    // softmax.
    const Json *labels = reader_get(reader, "classifier.output_labels");
    readout->squashes = labels && labels->count == 2 &&
                        text_is(json_text(&labels->items[0]), "yes") &&
                        text_is(json_text(&labels->items[1]), "no");
    if (readout->squashes) readout->verdict = (Verdict){2, {0, 1}};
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
        if (readout_read_modules(readout, checkpoint, reader) && asked == NO_WAY)
            way = read_folder_way(reader, files.pooling);
        readout->squashes = !leaves_scores_raw(&files, checkpoint->metadata);
        readout->usual_length = read_length(&files);
        if (files.library)
            readout->usual_width = reader_count(&(Reader){files.library, reader->error},
                                                "truncate_dim", 0, MAX_DIMENSION);
    }
    arena_free(&arena);
    return way;
}

// In a folder's tokenizer.json, or in a GGUF file's list.
static int find_token(const Reader *reader, const Json *tokenizer, Text spelling) {
    const Json *id = json_get(json_get(json_get(tokenizer, "model"), "vocab"), spelling.data);
    if (json_is(id, JSON_NUMBER) && id->number >= 0 && id->number < MAX_DIMENSION)
        return (int)id->number;
    const Json *tokens = json_get(reader->object, "tokenizer.ggml.tokens");
    for (size_t i = 0; tokens && i < MIN(tokens->count, MAX_DIMENSION); i++) {
        if (text_equal(json_text(&tokens->items[i]), spelling)) return (int)i;
    }
    READER_FAIL(reader, ERROR_UNSUPPORTED, "the model has no token \"%.*s\" to score by",
                TEXT_ARGS(spelling));
    return 0;
}

// `words` is vLLM's classifier_from_token, which has the word for no first, or NULL.
static void find_verdict(Readout *readout, const Checkpoint *checkpoint, const Reader *reader,
                         const Json *words) {
    if (words && words->count != 2) {
        reader_refuse(reader, "setting", words->key);
        return;
    }
    Arena arena = {0};
    const Json *tokenizer = NULL;
    Error cause;
    if (!checkpoint_side_file(checkpoint, "tokenizer.json", &arena, &tokenizer, &cause))
        *reader->error = cause;
    int yes = find_token(reader, tokenizer, words ? json_text(&words->items[1]) : TEXT("yes"));
    int no = find_token(reader, tokenizer, words ? json_text(&words->items[0]) : TEXT("no"));
    readout->verdict = (Verdict){2, {yes, no}};
    readout->squashes = true;
    arena_free(&arena);
}

static ReadoutKind find_kind(const Readout *readout, int way) {
    return readout->projects_to_score && way != WAY_UNPOOLED ? READOUT_SCORE : WAYS[way].kind;
}

static void settle_encoder(Readout *readout, const ModelConfig *config, int way,
                           const Tensor *classifier) {
    if (way == NO_WAY && !classifier)
        log_warning("%s names no pooling, so the mean is taken; if another program downloaded it, "
                    "`pagoda pull` fetches the files that it left out",
                    config->checkpoint->path);
    if (way == NO_WAY) way = classifier ? WAY_RANK : WAY_MEAN;
    readout->kind = find_kind(readout, way);
    readout->pooling =
        way == WAY_RANK && config->classifies_mean ? POOLING_MEAN : WAYS[way].pooling;
}

static void settle_decoder(Readout *readout, const Checkpoint *checkpoint, const Reader *reader,
                           int way, const Tensor *classifier) {
    const Json *words = json_get(checkpoint->metadata, "classifier_from_token");
    if (way == NO_WAY && (classifier || words || readout->verdict.count)) way = WAY_RANK;
    if (way == NO_WAY) {
        READER_FAIL(reader, ERROR_UNSUPPORTED,
                    "the model's files name no pooling; --pooling last takes its last token");
    } else if (way != WAY_RANK && WAYS[way].pooling != POOLING_LAST) {
        READER_FAIL(reader, ERROR_UNSUPPORTED,
                    "a decoder pools only by its last token, and not by \"%s\"", WAYS[way].flag);
    } else if (way == WAY_RANK && !classifier && !readout->verdict.count) {
        find_verdict(readout, checkpoint, reader, words);
    }
    if (!reader_ok(reader)) return;
    readout->kind = find_kind(readout, way);
    readout->pooling = POOLING_LAST;
}

bool readout_read(Readout *readout, const ModelConfig *config, const char *asked,
                  const Tensor *classifier, Error *error) {
    const Checkpoint *checkpoint = config->checkpoint;
    bool is_encoder = architecture_is_encoder(config->architecture);
    *readout = (Readout){0};
    Reader reader = {checkpoint->metadata, &readout->obstacle, config->architecture->name};
    int way =
        file_kind(checkpoint)->read_pooling(readout, checkpoint, &reader, find_asked_way(asked));
    if (reader_ok(&reader) && is_encoder) settle_encoder(readout, config, way, classifier);
    if (reader_ok(&reader) && !is_encoder)
        settle_decoder(readout, checkpoint, &reader, way, classifier);
    if (reader_ok(&reader) || (!is_encoder && readout->obstacle.kind != ERROR_MEMORY)) return true;
    *error = readout->obstacle;
    return false;
}
