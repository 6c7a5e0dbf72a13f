#include "engine/speech/transcription.h"

#include <stdlib.h>

#include "engine/speech/segments.h"
#include "engine/speech/window.h"

// With no more windows waiting for the encoder, other callers get their turn at it.
enum { MOST_UNHEARD = 2, MOST_WINDOWS = 32 };

struct Transcription {
    Decoder decoder;
    ClipReader reader;
    Window windows[MOST_WINDOWS]; // a ring of those that are not yet in the transcript
    size_t first_window, end_window;
    Transcript transcript;
};

static Window *window_at(Transcription *transcription, size_t index) {
    return &transcription->windows[index % MOST_WINDOWS];
}

static size_t spectrogram_bytes(const Engine *engine) {
    return sizeof(float) * SPEECH_FRAMES * engine_speech(engine)->mel_count;
}

// The user's words count as text that came before, which may take up to half of the context.
static bool make_prompt(Decoder *decoder, Error *error) {
    const SpeechTokens *special = &engine_speech(decoder->engine)->tokens;
    Text words = text_trim(decoder->options.prompt);
    Buffer *prompt = &decoder->prompt, text = {0}, origins = {0}, tokens = {0};
    bool ok = true;
    if (words.size) {
        buffer_append_text(&text, TEXT(" "));
        buffer_append_utf8(&text, words);
        uint8_t *from_user = text.failed ? NULL : buffer_extend(&origins, text.size);
        if (from_user) memset(from_user, ORIGIN_QUOTED, text.size);
        TokenizerInput input = {buffer_text(&text), .from_user = from_user};
        ok = from_user ? tokenizer_encode(decoder->tokenizer, &input, &tokens, error)
                       : error_memory(error);
        size_t most = (size_t)MAX(engine_info(decoder->engine)->context_size / 2 - 1, 0);
        buffer_drop_front(&tokens, tokens.size - MIN(tokens.size, most * sizeof(int32_t)));
        buffer_append(prompt, &special->previous, sizeof(int32_t));
        buffer_append_text(prompt, buffer_text(&tokens));
    }
    buffer_append(prompt, &special->start, sizeof(int32_t));
    buffer_free(&text);
    buffer_free(&origins);
    buffer_free(&tokens);
    return ok && (!prompt->failed || error_memory(error));
}

Transcription *transcription_create(Engine *engine, const Tokenizer *tokenizer,
                                    const TranscriptionOptions *options, Error *error) {
    Transcription *transcription = calloc(1, sizeof *transcription);
    if (!transcription) {
        error_memory(error);
        return NULL;
    }
    Decoder *decoder = &transcription->decoder;
    *decoder =
        (Decoder){engine, tokenizer, *options, .spectrogram = malloc(spectrogram_bytes(engine))};
    if ((decoder->spectrogram || error_memory(error)) && make_prompt(decoder, error) &&
        clip_reader_open(&transcription->reader, options->file, engine_speech(engine)->mel_count,
                         error))
        return transcription;
    transcription_free(transcription);
    return NULL;
}

// Moves the windows that are done, up to the first that is not, into the transcript.
static bool write_windows(Transcription *transcription, Error *error) {
    const Decoder *decoder = &transcription->decoder;
    Transcript *transcript = &transcription->transcript;
    transcript->language = decoder->options.language ?: transcript->language;
    for (; transcription->first_window < transcription->end_window; transcription->first_window++) {
        Window *window = window_at(transcription, transcription->first_window);
        if (!window_is_done(window)) break;
        for (size_t i = 0; i < BUFFER_COUNT(&window->results, Decoding); i++) {
            if (!segments_append(transcript, &BUFFER_ITEMS(&window->results, Decoding)[i],
                                 engine_speech(decoder->engine), decoder->tokenizer, error))
                return false;
        }
        transcript->prompt_token_count += window->prompt_token_count;
        transcript->generated_count += window->generated_count;
        transcript->done_seconds = window->clip.end_seconds;
        window_free(window);
    }
    return true;
}

// The rest of a window goes before new ones.
static bool submit_windows(Transcription *transcription, Error *error) {
    Decoder *decoder = &transcription->decoder;
    ClipReader *reader = &transcription->reader;
    int unheard_count = 0, live_count = 0;
    for (size_t i = transcription->first_window; i < transcription->end_window; i++) {
        const Window *window = window_at(transcription, i);
        unheard_count += window->generation && !window->progress.is_heard;
        live_count += window->generation != NULL;
    }
    // With half of the places, it soon has all the pages that it will ever take.
    int room = MIN(MOST_UNHEARD - unheard_count,
                   DIVIDE_UP(engine_info(decoder->engine)->parallel, 2) - live_count);
    size_t most = decoder_lacks_language(decoder) ? 1 : MOST_WINDOWS;
    for (size_t i = transcription->first_window; i < transcription->first_window + most && room > 0;
         i++) {
        Window *window = window_at(transcription, i);
        if (i == transcription->end_window) {
            if (reader->is_over) break;
            if (!clip_reader_next(reader, &window->clip, error)) return false;
            if (window_is_done(window)) {
                // Hours of silence must not hold the thread, so the next call goes on from here.
                decoder->options.base.notify(decoder->options.base.context);
                break;
            }
            transcription->end_window++;
        }
        if (window->generation || window_is_done(window)) continue;
        if (!window_submit(window, decoder, error)) return false;
        room--;
    }
    return true;
}

bool transcription_advance(Transcription *transcription, Error *error) {
    for (size_t i = transcription->first_window; i < transcription->end_window; i++) {
        Window *window = window_at(transcription, i);
        if (window->generation && !window_take(window, &transcription->decoder, error))
            return false;
    }
    if (!write_windows(transcription, error) || !submit_windows(transcription, error)) return false;
    if (transcription->first_window == transcription->end_window) {
        transcription->transcript.done_seconds = clip_reader_seconds(&transcription->reader);
        transcription->transcript.is_complete = transcription->reader.is_over;
    }
    return true;
}

const Transcript *transcription_transcript(const Transcription *transcription) {
    return &transcription->transcript;
}

size_t transcription_bytes(const Transcription *transcription) {
    const Transcript *transcript = &transcription->transcript;
    size_t bytes = sizeof *transcription + spectrogram_bytes(transcription->decoder.engine) +
                   transcription->reader.samples.capacity + transcription->reader.frames.capacity +
                   transcript->text.capacity + transcript->tokens.capacity +
                   transcript->segments.capacity + transcript->words.capacity;
    for (size_t i = 0; i < MOST_WINDOWS; i++) bytes += window_bytes(&transcription->windows[i]);
    return bytes;
}

void transcription_free(Transcription *transcription) {
    if (!transcription) return;
    for (size_t i = 0; i < MOST_WINDOWS; i++) window_free(&transcription->windows[i]);
    clip_reader_close(&transcription->reader);
    buffer_free(&transcription->decoder.prompt);
    free(transcription->decoder.spectrogram);
    buffer_free(&transcription->transcript.text);
    buffer_free(&transcription->transcript.tokens);
    buffer_free(&transcription->transcript.segments);
    buffer_free(&transcription->transcript.words);
    free(transcription);
}
