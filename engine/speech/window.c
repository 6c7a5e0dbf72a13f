#include "engine/speech/window.h"

#include "engine/speech/alignment.h"

enum { TEMPERATURE_STEPS = 5 };              // from 0 to 1
enum { LEAST_UNSURE_TRIES = 3 };             // fewer were all hot, and so unlikely by chance
enum { LEAST_REST_FRAMES = FRAME_RATE / 4 }; // less than this is only the echo of a word

static float try_temperature(const Decoder *decoder, int try_count) {
    return decoder->options.temperature + (float)try_count / TEMPERATURE_STEPS;
}

static bool has_timestamps(const Window *window, const Decoder *decoder) {
    return decoder->options.wants_segment_times || decoder->options.wants_word_times ||
           window->needs_timestamps;
}

bool window_submit(Window *window, Decoder *decoder, Error *error) {
    const TranscriptionOptions *options = &decoder->options;
    const Clip *clip = &window->clip;
    spectrogram_make_window(BUFFER_ITEMS(&clip->frames, float), BUFFER_COUNT(&clip->frames, float),
                            engine_speech(decoder->engine)->mel_count, decoder->spectrogram);
    window->current = (Decoding){frame_seconds(clip->first_frame), clip->end_seconds,
                                 try_temperature(decoder, window->try_count), options->translates};
    Request request = options->base;
    request.prompt = BUFFER_ITEMS(&decoder->prompt, int32_t);
    request.prompt_size = BUFFER_COUNT(&decoder->prompt, int32_t);
    request.max_tokens = -1;
    request.sampling = (Sampling){window->current.temperature, .top_p = 1};
    uint64_t state = random_next(&request.seed) + (clip->first_frame << 8) + window->try_count;
    request.seed = random_next(&state);
    request.sound = (SoundWindow){decoder->spectrogram, options->language, options->translates,
                                  has_timestamps(window, decoder), options->wants_word_times};
    window->prompt_token_count += request.prompt_size;
    window->generation = engine_submit(decoder->engine, &request, error);
    return window->generation;
}

static bool align(Decoding *decoding, const Speech *speech, size_t frame_count, Error *error) {
    size_t count = BUFFER_COUNT(&decoding->tokens, TokenLogprob);
    int *ends = buffer_extend(&decoding->token_ends, count * sizeof *ends);
    if (!ends) return error_memory(error);
    bool ok = alignment_find_ends(BUFFER_ITEMS(&decoding->scores, float), (int)count,
                                  speech->alignment_head_count,
                                  (int)(frame_count / POSITION_FRAMES), ends, error);
    buffer_free(&decoding->scores);
    return ok;
}

// Makes the best try a result, and takes what that covers off the clip.
static bool accept_best(Window *window, const Speech *speech, Error *error) {
    Decoding *best = &window->best;
    Clip *clip = &window->clip;
    if (best->scores.size && !align(best, speech, clip->end_frame - clip->first_frame, error))
        return false;
    size_t count = decoding_find_resume(best, speech), frame_count = SPEECH_FRAMES;
    if (count) {
        int32_t timestamp = BUFFER_ITEMS(&best->tokens, TokenLogprob)[count - 1].token;
        frame_count = (size_t)(timestamp - speech->tokens.first_timestamp) * POSITION_FRAMES;
    }
    clip->first_frame += frame_count;
    if (clip->first_frame + LEAST_REST_FRAMES < clip->speech_end_frame) {
        buffer_drop_front(&clip->frames, frame_count * speech->mel_count * sizeof(float));
        buffer_truncate(&best->tokens, count * sizeof(TokenLogprob));
        // The last word may be stretched over all the rest, whose own words would get no time.
        const int *ends = BUFFER_ITEMS(&best->token_ends, int);
        if (ends && (size_t)ends[count - 2] * POSITION_FRAMES > frame_count + LEAST_REST_FRAMES)
            best->end_seconds = frame_seconds(clip->first_frame);
    } else {
        buffer_free(&clip->frames);
    }
    buffer_append(&window->results, best, sizeof *best);
    if (window->results.failed) return error_memory(error);
    *best = (Decoding){0};
    window->try_count = 0;
    return true;
}

// Without timestamps Whisper now and then ends after a few words, as where the speaker changes.
// Speech has 3 or 4 tokens a second.
static bool is_too_short(const Window *window) {
    enum { LEAST_JUDGED_SECONDS = 12 };
    double seconds = window->clip.speech_seconds;
    size_t token_count = BUFFER_COUNT(&window->current.tokens, TokenLogprob);
    return seconds >= LEAST_JUDGED_SECONDS && (double)token_count < 1.5 * seconds;
}

static bool end_try(Window *window, Decoder *decoder, Error *error) {
    Decoding *current = &window->current;
    current->scores = window->progress.readout;
    window->progress.readout = (Buffer){0};
    window->generated_count += BUFFER_COUNT(&current->tokens, TokenLogprob);
    bool is_too_long = !current->is_cut_short && window->progress.finish == FINISH_LENGTH;
    progress_free(&window->progress);
    window->progress = (Progress){0};
    if (!decoding_finish(current, error)) return false;

    Outcome outcome = decoding_judge(current);
    // Only a whole try tells, since what is made up for music often starts as a likely sentence.
    if (outcome == OUTCOME_GOOD && decoding_has_sentence(current) &&
        decoder_lacks_language(decoder))
        decoder->options.language = current->language;
    if (outcome == OUTCOME_SILENT) {
        buffer_free(&window->clip.frames);
        return true;
    }
    if (!has_timestamps(window, decoder) &&
        (is_too_long || (outcome == OUTCOME_GOOD && is_too_short(window)))) {
        window->needs_timestamps = true;
        decoding_free(current);
        return true;
    }
    if (outcome == OUTCOME_GOOD || !window->try_count ||
        decoding_is_better(current, &window->best)) {
        Decoding worse = window->best;
        window->best = *current;
        *current = worse;
    }
    decoding_free(current);
    bool may_retry = try_temperature(decoder, ++window->try_count) <= 1 + FLT_EPSILON;
    if (outcome == OUTCOME_BAD && may_retry) return true;
    // A word that no try is sure of was a noise. Nothing else tells so with large-v3-turbo, whose
    // probability of silence is always 0.
    if (outcome == OUTCOME_BAD && window->try_count >= LEAST_UNSURE_TRIES &&
        decoding_is_fragment(&window->best)) {
        buffer_free(&window->clip.frames);
        return true;
    }
    return accept_best(window, engine_speech(decoder->engine), error);
}

// Another try starts before the last is released, so that its sound stays encoded.
static bool move_on(Window *window, Decoder *decoder, Error *error) {
    Generation *last = window->generation;
    window->generation = NULL;
    size_t first_frame = window->clip.first_frame;
    bool ok = end_try(window, decoder, error);
    if (ok && !window_is_done(window) && window->clip.first_frame == first_frame)
        ok = window_submit(window, decoder, error);
    generation_release(last);
    return ok;
}

bool window_take(Window *window, Decoder *decoder, Error *error) {
    Progress *progress = &window->progress;
    generation_take(window->generation, progress);
    if (progress->finish == FINISH_ERROR) {
        *error = progress->error;
        return false;
    }
    if (progress->samples.failed || progress->readout.failed) return error_memory(error);
    window->current.language = progress->language;
    window->current.silence_probability = progress->silence_probability;
    for (size_t i = 0; i < BUFFER_COUNT(&progress->samples, Sample); i++) {
        const Sample *sample = &BUFFER_ITEMS(&progress->samples, Sample)[i];
        decoding_add(&window->current, engine_speech(decoder->engine), decoder->tokenizer,
                     (TokenLogprob){sample->token, sample->logprob});
    }
    buffer_truncate(&progress->samples, 0);
    return !(progress->finish || window->current.is_cut_short) || move_on(window, decoder, error);
}

size_t window_bytes(const Window *window) {
    size_t bytes = window->clip.frames.capacity + progress_bytes(&window->progress) +
                   decoding_bytes(&window->current) + decoding_bytes(&window->best);
    for (size_t i = 0; i < BUFFER_COUNT(&window->results, Decoding); i++)
        bytes += decoding_bytes(&BUFFER_ITEMS(&window->results, Decoding)[i]);
    return bytes + (window->generation ? generation_bytes(window->generation) : 0);
}

void window_free(Window *window) {
    if (window->generation) generation_release(window->generation);
    progress_free(&window->progress);
    buffer_free(&window->clip.frames);
    decoding_free(&window->current);
    decoding_free(&window->best);
    for (size_t i = 0; i < BUFFER_COUNT(&window->results, Decoding); i++)
        decoding_free(&BUFFER_ITEMS(&window->results, Decoding)[i]);
    buffer_free(&window->results);
    *window = (Window){0};
}
