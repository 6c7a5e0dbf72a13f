#include <math.h>

#include "engine/speech/languages.h"
#include "server/api/audio.h"
#include "server/api/openai.h"
#include "server/api/subtitles.h"

enum { SEEKS_PER_SECOND = 100 }; // a segment's `seek` counts frames of the spectrogram

// ---- Parts ----

static Text text_at(const Transcript *transcript, size_t offset, size_t size) {
    return text_slice(buffer_text(&transcript->text), offset, offset + size);
}

// It only grows as the transcript does, so a stream's deltas add up to it.
static Text whole_text(const Transcript *transcript) {
    return text_trim(buffer_text(&transcript->text));
}

static void add_seconds(cJSON *object, const char *key, double seconds) {
    cJSON_AddNumberToObject(object, key, round(seconds * 1000) / 1000);
}

// Of the tokens from `first` on, without the timestamps.
static void add_logprobs(cJSON *object, const AudioQuery *query, const Transcript *transcript,
                         size_t first) {
    if (!query->lists_logprobs) return;
    cJSON *list = cJSON_AddArrayToObject(object, "logprobs");
    Buffer scratch = {0};
    for (size_t i = first; i < BUFFER_COUNT(&transcript->tokens, TokenLogprob); i++) {
        TokenLogprob scored = BUFFER_ITEMS(&transcript->tokens, TokenLogprob)[i];
        if (scored.token < query->speech->tokens.end)
            api_append(list, openai_create_heard_token(query->tokenizer, scored, &scratch));
    }
    buffer_free(&scratch);
}

static cJSON *create_segment(const Transcript *transcript, size_t index) {
    const Segment *segment = &BUFFER_ITEMS(&transcript->segments, Segment)[index];
    cJSON *object = cJSON_CreateObject();
    cJSON_AddNumberToObject(object, "id", (double)index);
    cJSON_AddNumberToObject(object, "seek", round(segment->window_seconds * SEEKS_PER_SECOND));
    add_seconds(object, "start", segment->start_seconds);
    add_seconds(object, "end", segment->end_seconds);
    json_add_text(object, "text", text_at(transcript, segment->offset, segment->size));
    cJSON *ids = cJSON_AddArrayToObject(object, "tokens");
    const TokenLogprob *tokens = BUFFER_ITEMS(&transcript->tokens, TokenLogprob);
    for (size_t i = 0; i < segment->token_count; i++)
        api_append(ids, cJSON_CreateNumber(tokens[segment->first_token + i].token));
    api_add_float(object, "temperature", segment->temperature);
    api_add_float(object, "avg_logprob", segment->mean_logprob);
    api_add_float(object, "compression_ratio", segment->compression_ratio);
    api_add_float(object, "no_speech_prob", segment->silence_probability);
    return object;
}

static cJSON *create_word(const Transcript *transcript, size_t index) {
    const Word *word = &BUFFER_ITEMS(&transcript->words, Word)[index];
    cJSON *object = cJSON_CreateObject();
    json_add_text(object, "word", text_trim(text_at(transcript, word->offset, word->size)));
    add_seconds(object, "start", word->start_seconds);
    add_seconds(object, "end", word->end_seconds);
    api_add_float(object, "probability", word->probability);
    return object;
}

// A translation's `language` is that of its text.
static void add_details(cJSON *reply, const AudioQuery *query, const Transcript *transcript) {
    bool translates = query->options.translates;
    cJSON_AddStringToObject(reply, "task", translates ? "translate" : "transcribe");
    cJSON_AddStringToObject(reply, "language",
                            language_of(query->speech, translates ? 0 : transcript->language).name);
    add_seconds(reply, "duration", query->seconds);
    cJSON *segments = query->lists_segments ? cJSON_AddArrayToObject(reply, "segments") : NULL;
    for (size_t i = 0; segments && i < BUFFER_COUNT(&transcript->segments, Segment); i++)
        api_append(segments, create_segment(transcript, i));
    cJSON *words = query->options.wants_word_times ? cJSON_AddArrayToObject(reply, "words") : NULL;
    for (size_t i = 0; words && i < BUFFER_COUNT(&transcript->words, Word); i++)
        api_append(words, create_word(transcript, i));
}

// OpenAI gives Whisper's usage in seconds, but a stream's in tokens.
static void add_usage(cJSON *reply, const AudioQuery *query, const Transcript *transcript) {
    cJSON *usage = cJSON_AddObjectToObject(reply, "usage");
    cJSON_AddStringToObject(usage, "type", query->streams ? "tokens" : "duration");
    if (!query->streams) {
        cJSON_AddNumberToObject(usage, "seconds", ceil(query->seconds));
        return;
    }
    double input = (double)transcript->prompt_token_count,
           output = (double)transcript->generated_count;
    cJSON_AddNumberToObject(usage, "input_tokens", input);
    cJSON_AddNumberToObject(usage, "output_tokens", output);
    cJSON_AddNumberToObject(usage, "total_tokens", input + output);
}

static cJSON *create_result(const AudioQuery *query, const Transcript *transcript) {
    cJSON *reply = cJSON_CreateObject();
    if (query->streams) cJSON_AddStringToObject(reply, "type", "transcript.text.done");
    json_add_text(reply, "text", whole_text(transcript));
    if (query->format == AUDIO_VERBOSE_JSON) add_details(reply, query, transcript);
    add_logprobs(reply, query, transcript, 0);
    add_usage(reply, query, transcript);
    return reply;
}

// ---- Streams ----

static cJSON *create_delta(const AudioQuery *query, Text text) {
    cJSON *event = cJSON_CreateObject();
    cJSON_AddStringToObject(event, "type", "transcript.text.delta");
    json_add_text(event, "delta", text);
    cJSON *progress = cJSON_AddObjectToObject(event, "progress");
    add_seconds(progress, "seconds", query->sent_seconds);
    add_seconds(progress, "duration", query->seconds);
    return event;
}

void audio_write_start(const AudioQuery *query, Buffer *out) {
    api_write_sse(NULL, create_delta(query, TEXT("")), out);
}

static void write_events(AudioQuery *query, const Transcript *transcript, Buffer *out) {
    Text text = whole_text(transcript);
    double seconds =
        transcript->is_complete ? query->seconds : fmin(transcript->done_seconds, query->seconds);
    if (text.size > query->sent_text_bytes || seconds > query->sent_seconds) {
        query->sent_seconds = seconds;
        cJSON *event = create_delta(query, text_slice(text, query->sent_text_bytes, text.size));
        add_logprobs(event, query, transcript, query->sent_token_count);
        api_write_sse(NULL, event, out);
        query->sent_text_bytes = text.size;
        query->sent_token_count = BUFFER_COUNT(&transcript->tokens, TokenLogprob);
    }
    if (!transcript->is_complete) return;
    api_write_sse(NULL, create_result(query, transcript), out);
    buffer_append_text(out, TEXT("data: [DONE]\n\n"));
}

// ---- Replies ----

const char *audio_content_type(AudioFormat format) {
    if (format == AUDIO_VTT) return "text/vtt; charset=utf-8";
    return format == AUDIO_TEXT || format == AUDIO_SRT ? "text/plain; charset=utf-8" : NULL;
}

static void write_whole(const AudioQuery *query, const Transcript *transcript, Buffer *out) {
    switch (query->format) {
    case AUDIO_JSON:
    case AUDIO_VERBOSE_JSON: json_print(create_result(query, transcript), out); break;
    case AUDIO_SRT: subtitles_write_srt(transcript, out); break;
    case AUDIO_VTT: subtitles_write_vtt(transcript, out); break;
    case AUDIO_TEXT:
        buffer_append_text(out, whole_text(transcript));
        buffer_append_text(out, TEXT("\n"));
    }
}

void audio_write(AudioQuery *query, const Transcript *transcript, Buffer *out) {
    if (query->streams) {
        write_events(query, transcript, out);
    } else if (transcript->is_complete) {
        write_whole(query, transcript, out);
    }
}
