// OpenAI's /v1/audio/transcriptions and /v1/audio/translations. audio_request.c reads their fields,
// and audio_reply.c writes a transcript. One thread at a time.
#pragma once

#include "engine/speech/transcription.h"
#include "server/api/fields.h"

typedef enum { AUDIO_JSON, AUDIO_TEXT, AUDIO_SRT, AUDIO_VTT, AUDIO_VERBOSE_JSON } AudioFormat;

typedef struct {
    // Its maker fills these, and the file, the task and the default seed of `options`.
    const Speech *speech;
    const Tokenizer *tokenizer;
    double seconds; // of the recording

    TranscriptionOptions options;
    AudioFormat format;
    bool streams, lists_segments, lists_logprobs;

    // How far a stream has come.
    size_t sent_text_bytes, sent_token_count;
    double sent_seconds;
} AudioQuery;

// The prompt is kept in `arena`. The salt still borrows from the body.
bool audio_read(AudioQuery *query, const Fields *body, Arena *arena);

// NULL for JSON.
const char *audio_content_type(AudioFormat format);
// A stream's first event, which tells the recording's length.
void audio_write_start(const AudioQuery *query, Buffer *out);
// Appends a stream's next events, or the whole reply once the transcript is complete.
void audio_write(AudioQuery *query, const Transcript *transcript, Buffer *out);
