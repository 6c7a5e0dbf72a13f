#include "engine/load/whisper_defaults.h"

#include "base/common.h"

enum { ENGLISH = 51864, MULTILINGUAL = 51865, VERSION_3 = 51866 }; // the sizes of vocabularies

// A vocabulary ends with the marks for translating, transcribing, a language model, earlier text
// and no speech, which are never drawn; then the one for no timestamps; then the timestamps.
enum { MARK_COUNT = 5, AFTER_MARKS_COUNT = 1 + 1501 };

enum { LATEST_FIRST_TIMESTAMP = 50 }; // one second

// OpenAI's models from tiny to large-v3-turbo, with the [layer, head] pairs that it published for
// them. The first row that fits is taken.
static const struct {
    uint32_t vocab_size, encoder_layer_count, decoder_layer_count;
    const char *heads;
    const char *sign; // in the file's name, where two models have one shape
} PUBLISHED[] = {
    {ENGLISH, 4, 4, "[1,0], [2,0], [2,5], [3,0], [3,1], [3,2], [3,3], [3,4]"},
    {MULTILINGUAL, 4, 4, "[2,2], [3,0], [3,2], [3,3], [3,4], [3,5]"},
    {ENGLISH, 6, 6, "[3,3], [4,7], [5,1], [5,5], [5,7]"},
    {MULTILINGUAL, 6, 6, "[3,1], [4,2], [4,3], [4,7], [5,1], [5,2], [5,4], [5,6]"},
    {ENGLISH, 12, 12,
     "[6,6], [7,0], [7,3], [7,8], [8,2], [8,5], [8,7], [9,0], [9,4], [9,8], [9,10], [10,0], "
     "[10,1], [10,2], [10,3], [10,6], [10,11], [11,2], [11,4]"},
    {MULTILINGUAL, 12, 12, "[5,3], [5,9], [8,0], [8,4], [8,7], [8,8], [9,0], [9,7], [9,9], [10,5]"},
    {ENGLISH, 24, 24,
     "[11,4], [14,1], [14,12], [14,14], [15,4], [16,0], [16,4], [16,9], [17,12], [17,14], [18,7], "
     "[18,10], [18,15], [20,0], [20,3], [20,9], [20,14], [21,12]"},
    {MULTILINGUAL, 24, 24, "[13,15], [15,4], [15,15], [16,1], [20,0], [23,4]"},
    {MULTILINGUAL, 32, 32,
     "[9,19], [11,2], [11,4], [11,17], [22,7], [22,11], [22,17], [23,2], [23,15]", "large-v1"},
    {MULTILINGUAL, 32, 32,
     "[10,12], [13,17], [16,11], [16,12], [16,13], [17,15], [17,16], [18,4], [18,11], [18,19], "
     "[19,11], [21,2], [21,3], [22,3], [22,9], [22,12], [23,5], [23,7], [23,13], [25,5], [26,1], "
     "[26,12], [27,15]"},
    {VERSION_3, 32, 32,
     "[7,0], [10,17], [12,18], [13,12], [16,1], [17,14], [19,11], [21,4], [24,1], [25,6]"},
    {VERSION_3, 32, 4, "[2,4], [2,11], [3,3], [3,6], [3,11], [3,14]"},
};

// Subtitles mark speakers, sounds and music with these, after a space or not. The last are the two
// bytes that all notes start with.
static const char SYMBOLS[] =
    "\" # ( ) * + / : ; < = > @ [ \\ ] ^ _ ` { | } ~ 「 」 『 』 << >> <<< >>> -- --- -( -[ (' (\" "
    "(( )) ((( ))) [[ ]] {{ }} ♪♪ ♪♪♪ ♩ ♪ ♫ ♬ ♭ ♮ ♯ \xe2\x99";

// A hyphen and an apostrophe are speech only inside a word.
static bool is_not_speech(Text token) {
    if (text_is(token, " -") || text_is(token, " '")) return true;
    Text symbol = text_slice(token, text_starts_with(token, TEXT(" ")), token.size);
    return symbol.size && !isalnum((unsigned char)*symbol.data) &&
           text_is_listed(symbol, SYMBOLS, ' ');
}

static void print_suppressed(const WhisperModel *model, Buffer *out) {
    const Json *tokens = model->tokens->items;
    size_t end = model->tokens->count;
    buffer_printf(out, "\"suppress_tokens\": [");
    for (size_t id = 0; id < end; id++) {
        if (is_not_speech(tokens[id].text)) buffer_printf(out, "%zu, ", id);
    }
    buffer_printf(out, "%zu", end + 1); // the start token
    for (int before = MARK_COUNT; before; before--)
        buffer_printf(out, ", %ld", (long)model->vocab_size - AFTER_MARKS_COUNT - before);
    buffer_printf(out, "], \"begin_suppress_tokens\": [");
    for (size_t id = 0; id < end; id++) {
        if (text_is(tokens[id].text, " ")) buffer_printf(out, "%zu, ", id);
    }
    buffer_printf(out, "%zu]", end);
}

static const char *find_heads(const WhisperModel *model) {
    for (size_t i = 0; i < COUNT_OF(PUBLISHED); i++) {
        if (PUBLISHED[i].vocab_size == model->vocab_size &&
            PUBLISHED[i].encoder_layer_count == model->encoder_layer_count &&
            PUBLISHED[i].decoder_layer_count == model->decoder_layer_count &&
            strstr(basename(model->path), PUBLISHED[i].sign ?: ""))
            return PUBLISHED[i].heads;
    }
    return NULL;
}

void whisper_defaults_print(const WhisperModel *model, Buffer *out) {
    print_suppressed(model, out);
    buffer_printf(out, ", \"max_initial_timestamp_index\": %d", LATEST_FIRST_TIMESTAMP);
    const char *heads = find_heads(model);
    if (heads) buffer_printf(out, ", \"alignment_heads\": [%s]", heads);
}
