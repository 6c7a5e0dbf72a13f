#include "base/common.h"
#include "engine/speech/languages.h"
#include "server/api/audio.h"
#include "server/api/options.h"

static const char *const FORMAT_NAMES[] = {[AUDIO_JSON] = "json",
                                           [AUDIO_TEXT] = "text",
                                           [AUDIO_SRT] = "srt",
                                           [AUDIO_VTT] = "vtt",
                                           [AUDIO_VERBOSE_JSON] = "verbose_json"};

// Those that would change what the reply is about. Those that only tune a decoder are ignored.
static const Unsupported UNSUPPORTED[] = {
    {"known_speaker_names"},
    {"known_speaker_references"},
    // Of whisper.cpp's server.
    {"diarize"},
    {"tinydiarize"},
    {"detect_language"},
    {"offset_t"},
    {"duration"},
    {"max_len"},
    // Of vLLM.
    {"to_language", .neutral_words = {"en"}},
};

// A form cannot tell one value from a list of one. NULL unless all items are strings.
static const Json *read_list(const Fields *body, const char *key, size_t *count) {
    const Json *given = json_get(body->object, key);
    bool is_list = json_is(given, JSON_ARRAY);
    const Json *items = is_list ? given->items : given;
    *count = is_list ? given->count : given != NULL;
    for (size_t i = 0; i < *count; i++) {
        if (items[i].kind == JSON_STRING) continue;
        fields_refuse(body, key, "invalid_type", "must hold only words");
        *count = 0;
    }
    return *count ? items : NULL;
}

// PHP and many scripts write a truth value in a form as 1 or 0.
static bool read_switch(const Fields *body, const char *key) {
    return json_is(json_get(body->object, key), JSON_NUMBER) ? fields_integer(body, key, 0, 1, 0)
                                                             : fields_bool(body, key, false);
}

// Whether the list has `word`. Any that is not among `known`, as in "word|segment", is refused.
static bool list_has(const Fields *body, const char *key, const char *word, const char *known) {
    size_t count;
    const Json *items = read_list(body, key, &count);
    bool has_word = false;
    for (size_t i = 0; i < count; i++) {
        has_word |= text_is(items[i].text, word);
        if (!text_is_listed(items[i].text, known, '|'))
            fields_refuse(body, key, "invalid_value", "takes %s, not '%.*s'", known,
                          TEXT_ARGS(items[i].text));
    }
    return has_word;
}

static void read_format(AudioQuery *query, const Fields *body) {
    if (text_is(json_text(json_get(body->object, "response_format")), "diarized_json"))
        fields_refuse(body, "response_format", "unsupported_value",
                      "cannot be diarized_json: the model does not tell speakers apart");
    AudioFormat format = query->format =
        (AudioFormat)fields_keyword(body, "response_format", FORMAT_NAMES, COUNT_OF(FORMAT_NAMES));
    bool is_verbose = format == AUDIO_VERBOSE_JSON,
         has_cues = format == AUDIO_SRT || format == AUDIO_VTT;
    const char *key = "timestamp_granularities", *kinds = "word|segment";
    bool wants_words = list_has(body, key, "word", kinds);
    query->options.wants_segment_times = is_verbose || has_cues;
    query->options.wants_word_times = wants_words;
    query->lists_segments = !wants_words || list_has(body, key, "segment", kinds);
    query->lists_logprobs = list_has(body, "include", "logprobs", "logprobs");
    query->streams = read_switch(body, "stream");
    if (wants_words && !is_verbose)
        fields_refuse(body, key, "invalid_value",
                      "can have word only with the format verbose_json");
    if (query->streams && has_cues)
        fields_refuse(body, "stream", "invalid_value", "is not for the format %s",
                      FORMAT_NAMES[format]);
    if (query->lists_logprobs && !query->streams && audio_content_type(format))
        fields_refuse(body, "include", "invalid_value", "is not for the format %s",
                      FORMAT_NAMES[format]);
}

// Clients of whisper.cpp say "auto" to have it detected.
static void read_language(AudioQuery *query, const Fields *body) {
    size_t count;
    const Json *choices = read_list(body, "languages", &count);
    if (count > 1)
        fields_refuse(body, "languages", "unsupported_value",
                      "can name only one; without any, it is detected");
    Text name = text_trim(json_text(choices ?: fields_get(body, "language", JSON_STRING)));
    Error cause;
    if (!name.size) // one that the model's files misname is detected too
        language_find(query->speech, text_of(query->speech->usual_language),
                      &query->options.language, &cause);
    if (fields_ok(body) && name.size && !text_equal_in_any_case(name, TEXT("auto")) &&
        !language_find(query->speech, name, &query->options.language, &cause))
        api_error_from(body->error, &cause, choices ? "languages" : "language");
}

// Whisper learns spellings from its prompt, so keywords go there.
static void read_prompt(AudioQuery *query, const Fields *body, Arena *arena) {
    Buffer prompt = {0};
    buffer_append_text(&prompt, json_text(fields_get(body, "prompt", JSON_STRING)));
    size_t count;
    const Json *keywords = read_list(body, "keywords", &count);
    for (size_t i = 0; i < count; i++) {
        if (prompt.size) buffer_append_text(&prompt, i ? TEXT(", ") : TEXT(" "));
        buffer_append_text(&prompt, keywords[i].text);
    }
    query->options.prompt = buffer_text(&prompt);
    if (prompt.failed || !arena_keep(arena, &query->options.prompt)) api_error_memory(body->error);
    buffer_free(&prompt);
}

bool audio_read(AudioQuery *query, const Fields *body, Arena *arena) {
    TranscriptionOptions *options = &query->options;
    if (!options->file.data)
        fields_refuse(body, "file", "missing_required_parameter", "is required");
    fields_refuse_unsupported(body, UNSUPPORTED, COUNT_OF(UNSUPPORTED));
    read_format(query, body);
    read_language(query, body);
    read_prompt(query, body, arena);
    options->translates |= read_switch(body, "translate"); // whisper.cpp's
    options->temperature = (float)fields_number(body, "temperature", 0, 1, 0);
    options_read_seed(body, &options->base.seed);
    options->base.priority = options_read_priority(body);
    options->base.cache_salt = json_text(fields_get(body, "cache_salt", JSON_STRING));
    return fields_ok(body);
}
