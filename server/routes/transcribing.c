// The calls that turn a recording into text.
#include "engine/media/sound.h"
#include "server/api/audio.h"
#include "server/routes/kinds.h"

// A meeting takes many seconds to check, for which no dictation and no window should wait.
enum { MAX_SHORT_SECONDS = 120, MAX_SHORT_BYTES = 32 << 20 };

typedef struct {
    AudioQuery query;
    Transcription *transcription; // NULL if the request is refused
} Transcribing;

// ---- Preparing ----

static bool transcribing_check_model(Call *call) {
    if (engine_speech(call->model->engine)) return true;
    Error cause;
    error_set(&cause, ERROR_UNSUPPORTED,
              "the model '%s' is not for audio: that takes one such as Whisper", call->entry->name);
    return api_error_from(&call->error, &cause, "model");
}

// A file's size says little about its length. One that proves long starts again in the other lane.
static bool transcribing_check_file(Call *call, AudioQuery *query) {
    Text file = query->options.file;
    if (!call_has_reached(call, file.size > MAX_SHORT_BYTES ? LANE_LONG_SOUND : LANE_SOUND))
        return false;
    int most_seconds = call->catalog->settings.audio_seconds;
    bool is_trial = call->job.lane == LANE_SOUND && most_seconds > MAX_SHORT_SECONDS;
    Error cause;
    if (sound_measure(file, is_trial ? MAX_SHORT_SECONDS : most_seconds, &query->seconds, &cause))
        return true;
    if (is_trial && query->seconds > MAX_SHORT_SECONDS)
        return call_has_reached(call, LANE_LONG_SOUND);
    Error error = cause;
    if (cause.kind == ERROR_INVALID) error_set(&error, ERROR_INVALID, "the file %s", cause.message);
    return api_error_from(&call->error, &error, "file");
}

static void transcribing_prepare(Call *call, const Json *body, Arena *scratch) {
    (void)scratch;
    const OpenModel *model = call->model;
    if (!transcribing_check_model(call)) return;
    Transcribing *state = call->state = ARENA_NEW(&call->arena, Transcribing, 1);
    if (!state) {
        api_error_memory(&call->error);
        return;
    }
    AudioQuery *query = &state->query;
    TranscriptionOptions *options = &query->options;
    *query = (AudioQuery){engine_speech(model->engine), model->tokenizer};
    *options =
        (TranscriptionOptions){call->form.file, .translates = call->kind == &TRANSLATION_CALL,
                               .base.seed = call->defaults.request.seed};
    options->base.work_start_seconds = clock_seconds();
    call_sign_request(call, &options->base);
    if (!audio_read(query, &(Fields){body, &call->error}, &call->arena) ||
        !call_keep_salt(call, &options->base.cache_salt) || !transcribing_check_file(call, query))
        return;
    Error cause;
    state->transcription = transcription_create(model->engine, model->tokenizer, options, &cause);
    if (!state->transcription) api_error_from(&call->error, &cause, "");
    call->streams = query->streams;
    call->content_type = audio_content_type(query->format);
    call->generation_count = 1;
}

// ---- Answering ----

static void transcribing_advance(Call *call) {
    Transcribing *state = call->state;
    Error cause;
    if (!transcription_advance(state->transcription, &cause)) {
        api_error_from(&call->error, &cause, "");
        return;
    }
    const Transcript *transcript = transcription_transcript(state->transcription);
    audio_write(&state->query, transcript, &call->output);
    call->is_complete = transcript->is_complete;
}

static void transcribing_write_event(Call *call, const Event *event) {
    const Transcribing *state = call->state;
    if (event->kind == EVENT_START) {
        audio_write_start(&state->query, &call->output);
    } else {
        call->dialect->write_event(NULL, event, &call->output); // an error, which needs no reply
    }
}

static size_t transcribing_held_bytes(const void *context) {
    const Transcribing *state = context;
    return state->transcription ? transcription_bytes(state->transcription) : 0;
}

static void transcribing_describe(const void *context, Buffer *note) {
    const Transcribing *state = context;
    if (!state->transcription) return;
    const Transcript *transcript = transcription_transcript(state->transcription);
    buffer_printf(note, "%.1f of %.1f s of audio, %zu tokens generated", transcript->done_seconds,
                  state->query.seconds, transcript->generated_count);
}

static void transcribing_free(void *context) {
    transcription_free(((Transcribing *)context)->transcription);
}

static void transcribing_after_answer(Call *call) {
    const Transcribing *state = call->state;
    call->calls->transcribed_seconds += state->query.seconds;
}

// The two differ only in their addresses.
#define AUDIO_CALL                                                                                 \
    {                                                                                              \
        .prepare = transcribing_prepare, .limit = LIMIT_QUEUE, .advance = transcribing_advance,    \
        .write_event = transcribing_write_event, .held_bytes = transcribing_held_bytes,            \
        .describe = transcribing_describe, .free = transcribing_free,                              \
        .after_answer = transcribing_after_answer, .takes_audio = true                             \
    }

const CallKind TRANSCRIPTION_CALL = AUDIO_CALL;
const CallKind TRANSLATION_CALL = AUDIO_CALL;
