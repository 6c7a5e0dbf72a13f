// Takes one clip through the engine until all of it is text. A try that is bad is made again at a
// higher temperature, and where the model stops early, the rest of the clip gets tries of its own.
// One thread at a time.
#pragma once

#include "engine/speech/clips.h"
#include "engine/speech/decoding.h"
#include "engine/speech/transcription.h"

// What the windows of a recording share.
typedef struct {
    Engine *engine;
    const Tokenizer *tokenizer;
    TranscriptionOptions options; // the first good try with a sentence fills in `language`
    Buffer prompt;                // of int32_t
    float *spectrogram;           // scratch
} Decoder;

// Start from zeroes and a clip, which it takes over.
typedef struct {
    Clip clip;              // what is still to be decoded; without frames once it is done
    int try_count;          // of that, so far
    bool needs_timestamps;  // since its text without them was too long or too short
    Generation *generation; // NULL between tries
    Progress progress;
    Decoding current, best;
    Buffer results; // a Decoding for each part that is done
    size_t prompt_token_count, generated_count;
} Window;

// Starts the next try.
bool window_submit(Window *window, Decoder *decoder, Error *error);
// Takes the news of the try that is under way, and ends it if it is over. It may start the next.
bool window_take(Window *window, Decoder *decoder, Error *error);
size_t window_bytes(const Window *window);
// Cancels its try, and leaves it as zeroes.
void window_free(Window *window);

static inline bool window_is_done(const Window *window) {
    return !window->clip.frames.size;
}

// Whether a window has yet to tell what the language is.
static inline bool decoder_lacks_language(const Decoder *decoder) {
    return !decoder->options.language && engine_speech(decoder->engine)->language_count;
}
