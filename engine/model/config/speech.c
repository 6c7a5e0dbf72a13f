#include "engine/model/config/speech.h"

#include <stdio.h>

#include "engine/model/config/config.h"

// As the published models have them: after the languages come so many tokens, and then timestamps.
enum { TOKENS_AFTER_LANGUAGES = 6, MOST_LANGUAGES = 100, LEAST_MULTILINGUAL_VOCABULARY = 51865 };
enum { MOST_ALIGNMENT_HEADS = 32, USUAL_LATEST_FIRST_TIMESTAMP = 50 };

// generation_config.json has the last word, and older folders have its keys in config.json.
typedef struct {
    const Reader *model;
    Reader generation;
} Sources;

static const Reader *source_of(const Sources *sources, const char *key) {
    reader_get(sources->model, key); // which counts it as read
    return reader_get(&sources->generation, key) ? &sources->generation : sources->model;
}

static void read_tokens(const Sources *sources, int vocabulary_size, Speech *speech) {
    const Reader *model = sources->model;
    const char *key = "no_timestamps_token_id";
    int last = vocabulary_size - SPEECH_TIMESTAMPS - 1;
    int no_timestamps = reader_count(source_of(sources, key), key, MAX(last, 0), MAX_DIMENSION);
    key = "decoder_start_token_id";
    int start = reader_count(source_of(sources, key), key, READER_REQUIRED, MAX_DIMENSION);
    int translate = no_timestamps - TOKENS_AFTER_LANGUAGES + 1;
    speech->tokens =
        (SpeechTokens){start - 1,     start,         start + 1,     translate,        translate + 1,
                       translate + 3, translate + 4, no_timestamps, no_timestamps + 1};
    int language_count = translate - start - 1;
    if (start < 2 || no_timestamps > last || language_count < 1 || language_count > MOST_LANGUAGES)
        READER_FAIL(model, ERROR_UNSUPPORTED,
                    "the model's %d tokens are not laid out like Whisper's, with the start at %d",
                    vocabulary_size, start);
    key = "is_multilingual";
    if (reader_flag(source_of(sources, key), key, vocabulary_size >= LEAST_MULTILINGUAL_VOCABULARY))
        speech->language_count = language_count;
}

// Tokens after the end token need no list: the rules never draw those but for timestamps.
static void read_suppressed(const Sources *sources, const char *key, int32_t end,
                            SuppressedTokens *suppressed) {
    const Json *list = reader_get(source_of(sources, key), key);
    for (size_t i = 0; list && i < list->count; i++) {
        int64_t token;
        if (!json_integer(&list->items[i], &token) || token < 0 || token > end) continue;
        if (suppressed->count == SPEECH_MOST_SUPPRESSED) {
            READER_FAIL(sources->model, ERROR_UNSUPPORTED, "the model's %s has more than %d tokens",
                        key, SPEECH_MOST_SUPPRESSED);
            return;
        }
        suppressed->items[suppressed->count++] = (int32_t)token;
    }
}

static void add_alignment_head(Speech *speech, int64_t layer, int64_t head) {
    if (speech->alignment_head_count == MOST_ALIGNMENT_HEADS ||
        speech->alignment_heads[layer] >> head & 1)
        return;
    speech->alignment_heads[layer] |= 1u << head;
    speech->alignment_head_count++;
}

// A distilled model may still list its teacher's heads. Without a list that fits, those of the
// later layers stand in, from the last on.
static void read_alignment_heads(const Sources *sources, const ModelConfig *config,
                                 Speech *speech) {
    const Json *list = reader_get(source_of(sources, "alignment_heads"), "alignment_heads");
    int head_count = MIN(config->layers[0].head_count, MOST_ALIGNMENT_HEADS);
    for (size_t i = 0; list && i < list->count; i++) {
        const Json *pair = &list->items[i];
        int64_t layer, head;
        if (pair->count == 2 && json_integer(&pair->items[0], &layer) &&
            json_integer(&pair->items[1], &head) && layer >= 0 && layer < config->layer_count &&
            head >= 0 && head < head_count)
            add_alignment_head(speech, layer, head);
    }
    if (speech->alignment_head_count) return;
    for (int layer = config->layer_count - 1; layer >= config->layer_count / 2; layer--) {
        for (int head = 0; head < head_count; head++) add_alignment_head(speech, layer, head);
    }
}

// It may be spelled as its token, such as <|hi|>.
static void read_usual_language(const Reader *generation, Speech *speech) {
    Text name = json_text(reader_get(generation, "language"));
    if (name.size > 4 && text_starts_with(name, TEXT("<|")))
        name = text_slice(name, 2, name.size - 2);
    snprintf(speech->usual_language, sizeof speech->usual_language, "%.*s", TEXT_ARGS(name));
}

static void require_equal(const Reader *reader, const char *key, int wanted) {
    int value = reader_size(reader, key, wanted, MAX_DIMENSION);
    if (value != wanted)
        READER_FAIL(reader, ERROR_UNSUPPORTED, "the model's %s is %d, and only %d is supported",
                    key, value, wanted);
}

static void read_encoder(const Reader *reader, const ModelConfig *config, Speech *speech) {
    speech->mel_count = reader_size(reader, "num_mel_bins", READER_REQUIRED, SPEECH_MOST_MELS);
    speech->encoder_layer_count =
        reader_size(reader, "encoder_layers", READER_REQUIRED, MAX_LAYERS);
    speech->encoder_hidden_width =
        reader_size(reader, "encoder_ffn_dim", READER_REQUIRED, MAX_DIMENSION);
    require_equal(reader, "max_source_positions", SPEECH_POSITIONS);
    // The encoder works in the pages of the decoder's first two layers.
    require_equal(reader, "encoder_attention_heads", config->layers[0].head_count);
    if (config->layer_count < 2 || config->layer_count > SPEECH_MOST_LAYERS)
        READER_FAIL(reader, ERROR_UNSUPPORTED, "the model's decoder has %d layers, not 2 to %d",
                    config->layer_count, SPEECH_MOST_LAYERS);
}

void speech_read(const Reader *reader, ModelConfig *config) {
    Speech *speech = &config->speech;
    Arena arena = {0};
    Sources sources = {reader, {.error = reader->error}};
    read_encoder(reader, config, speech);
    int vocabulary_size = reader_size(reader, "vocab_size", READER_REQUIRED, MAX_DIMENSION);
    speech->vocabulary_size = vocabulary_size;
    if (reader_ok(reader) &&
        checkpoint_side_file(config->checkpoint, "generation_config.json", &arena,
                             &sources.generation.object, reader->error)) {
        read_tokens(&sources, vocabulary_size, speech);
        read_suppressed(&sources, "suppress_tokens", speech->tokens.end, &speech->never);
        read_suppressed(&sources, "begin_suppress_tokens", speech->tokens.end, &speech->not_first);
        const char *key = "max_initial_timestamp_index";
        speech->latest_first_timestamp = reader_count(
            source_of(&sources, key), key, USUAL_LATEST_FIRST_TIMESTAMP, SPEECH_POSITIONS);
        read_alignment_heads(&sources, config, speech);
        read_usual_language(&sources.generation, speech);
    }
    arena_free(&arena);
}
