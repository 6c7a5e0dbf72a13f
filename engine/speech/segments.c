#include "engine/speech/segments.h"

#include <math.h>

#include "engine/speech/spectrogram.h"
#include "engine/speech/words.h"
#include "engine/text/detokenizer.h"

typedef struct {
    Transcript *transcript;
    const Decoding *decoding;
    const TokenLogprob *tokens; // the decoding's
    const Speech *speech;
    const Tokenizer *tokenizer;
    Detokenizer detokenizer;
    Buffer spans; // of the segment that is being written
} Writer;

// In the recording.
static double position_seconds(const Decoding *decoding, int position) {
    size_t first_frame = (size_t)lround(decoding->start_seconds * FRAME_RATE);
    return fmin(frame_seconds(first_frame + (size_t)position * POSITION_FRAMES),
                decoding->end_seconds);
}

// Also lists the spans that words_group starts from.
static void write_text(Writer *writer, size_t first, size_t end) {
    Buffer *text = &writer->transcript->text;
    TokenSpan span = {first, first, text->size};
    buffer_truncate(&writer->spans, 0);
    while (span.end_token < end) {
        Text piece = tokenizer_piece(writer->tokenizer, writer->tokens[span.end_token++].token);
        detokenizer_add(&writer->detokenizer, piece, STOPPABLE_NO, text);
        if (span.end_token == end) detokenizer_finish(&writer->detokenizer, text);
        if (writer->detokenizer.unfinished.size) continue;
        span.end = text->size;
        buffer_append(&writer->spans, &span, sizeof span);
        span = (TokenSpan){span.end_token, span.end_token, span.end};
    }
}

static size_t write_words(Writer *writer) {
    Transcript *transcript = writer->transcript;
    const Decoding *decoding = writer->decoding;
    const int *ends = BUFFER_ITEMS(&decoding->token_ends, int);
    Language language =
        language_of(writer->speech, decoding->is_translated ? 0 : decoding->language);
    TokenSpan *spans = BUFFER_ITEMS(&writer->spans, TokenSpan);
    size_t count = words_group(spans, BUFFER_COUNT(&writer->spans, TokenSpan),
                               buffer_text(&transcript->text), language);
    for (const TokenSpan *span = spans; span < spans + count; span++) {
        float sum = 0;
        for (size_t i = span->first_token; i < span->end_token; i++)
            sum += expf(writer->tokens[i].logprob);
        int start = span->first_token ? ends[span->first_token - 1] : 0;
        // Where Whisper stopped early, the last word may reach into the rest of its window.
        size_t earlier_count = BUFFER_COUNT(&transcript->words, Word);
        double earliest =
            earlier_count ? BUFFER_ITEMS(&transcript->words, Word)[earlier_count - 1].end_seconds
                          : 0;
        Word word = {span->start, span->end - span->start,
                     fmax(position_seconds(decoding, start), earliest),
                     fmax(position_seconds(decoding, ends[span->end_token - 1]), earliest),
                     sum / (float)(span->end_token - span->first_token)};
        buffer_append(&transcript->words, &word, sizeof word);
    }
    return count;
}

// Of the tokens from `first` to `end`: text, with or without a timestamp on either side.
static void write_segment(Writer *writer, size_t first, size_t end) {
    Transcript *transcript = writer->transcript;
    const Decoding *decoding = writer->decoding;
    int32_t zero = writer->speech->tokens.first_timestamp;
    int opening = writer->tokens[first].token - zero,
        closing = writer->tokens[end - 1].token - zero;
    Segment segment = {
        .offset = transcript->text.size,
        .first_token = BUFFER_COUNT(&transcript->tokens, TokenLogprob),
        .token_count = end - first,
        .first_word = BUFFER_COUNT(&transcript->words, Word),
        .start_seconds = position_seconds(decoding, MAX(opening, 0)),
        .end_seconds = closing < 0 ? decoding->end_seconds : position_seconds(decoding, closing),
        .window_seconds = decoding->start_seconds,
        .temperature = decoding->temperature,
        .mean_logprob = decoding->mean_logprob,
        .compression_ratio = decoding->compression_ratio,
        .silence_probability = decoding->silence_probability,
    };
    write_text(writer, first + (opening >= 0), end - (closing >= 0));
    segment.size = transcript->text.size - segment.offset;
    if (!text_trim(
             text_slice(buffer_text(&transcript->text), segment.offset, transcript->text.size))
             .size) {
        buffer_truncate(&transcript->text, segment.offset);
        return;
    }
    if (!transcript->language) transcript->language = decoding->language;
    if (decoding->token_ends.size) segment.word_count = write_words(writer);
    buffer_append(&transcript->tokens, writer->tokens + first,
                  segment.token_count * sizeof(TokenLogprob));
    buffer_append(&transcript->segments, &segment, sizeof segment);
}

bool segments_append(Transcript *transcript, const Decoding *decoding, const Speech *speech,
                     const Tokenizer *tokenizer, Error *error) {
    const TokenLogprob *tokens = BUFFER_ITEMS(&decoding->tokens, TokenLogprob);
    size_t count = BUFFER_COUNT(&decoding->tokens, TokenLogprob);
    Writer writer = {transcript, decoding, tokens, speech, tokenizer};
    if (!detokenizer_create(&writer.detokenizer, (Stops){0}, error)) return false;
    count -= count && tokens[count - 1].token == speech->tokens.end;
    for (size_t first = 0, i = 0; i < count; i++) {
        bool closes = i > first && tokens[i].token >= speech->tokens.first_timestamp;
        if (!closes && i + 1 < count) continue;
        write_segment(&writer, first, i + 1);
        first = i + 1;
    }
    bool failed = writer.spans.failed || transcript->text.failed || transcript->tokens.failed ||
                  transcript->segments.failed || transcript->words.failed;
    buffer_free(&writer.spans);
    detokenizer_free(&writer.detokenizer);
    return !failed || error_memory(error);
}
