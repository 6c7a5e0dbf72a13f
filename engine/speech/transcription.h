// Turns a recording into text. It cuts the sound into windows at pauses, has the engine decode them
// side by side, tries again those that go wrong, and hands out the results in order. The result
// depends only on the recording and the options, and not on when windows finish.
//
// One thread at a time. The engine, the tokenizer and the file must outlive it.
#pragma once

#include "engine/engine.h"

typedef struct {
    Text file;
    int32_t language; // its token, or 0 to have it detected
    bool translates;
    Text prompt;       // words and style that every window starts from
    float temperature; // of a window's first try
    // Without either, a segment is a whole window.
    bool wants_segment_times, wants_word_times;
    // What each window's request starts from: its caller, priority, seed, salt and `notify`.
    Request base;
} TranscriptionOptions;

typedef struct {
    size_t offset, size; // in the transcript's `text`
    double start_seconds, end_seconds;
    float probability;
} Word;

typedef struct {
    size_t offset, size;             // in the transcript's `text`
    size_t first_token, token_count; // in its `tokens`
    size_t first_word, word_count;   // in its `words`
    double start_seconds, end_seconds;
    // Of its window.
    double window_seconds; // where that starts
    float temperature, mean_logprob, compression_ratio, silence_probability;
} Segment;

// All that is final so far. The buffers only grow.
typedef struct {
    Buffer text;      // whole UTF-8; a segment starts with a space where the model wrote one
    Buffer tokens;    // a TokenLogprob for each of the segments' tokens
    Buffer segments;  // of Segment
    Buffer words;     // of Word
    int32_t language; // as in Progress
    double done_seconds;
    size_t prompt_token_count, generated_count; // of all tries
    bool is_complete;
} Transcript;

typedef struct Transcription Transcription;

// Submits nothing yet.
Transcription *transcription_create(Engine *engine, const Tokenizer *tokenizer,
                                    const TranscriptionOptions *options, Error *error);
// Takes the engine's news, and reads and submits what windows it may. It never waits for the
// engine, but computes for some milliseconds, so it is not for an event loop. Call it once at the
// start, and then after each `notify`, until the transcript is complete or this fails.
bool transcription_advance(Transcription *transcription, Error *error);
const Transcript *transcription_transcript(const Transcription *transcription);
// The host memory that it holds now, beside the file.
size_t transcription_bytes(const Transcription *transcription);
// Cancels what is under way. `notify` is not called once this has returned.
void transcription_free(Transcription *transcription);
