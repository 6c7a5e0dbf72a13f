// The call for Ollama's /api/chat and /api/generate. It generates, unless its body has nothing to
// answer: that is how Ollama's clients load a model, or unload it with a `keep_alive` of 0.
#include "server/api/keep_alive.h"
#include "server/api/ollama.h"
#include "server/routes/kinds.h"

typedef struct {
    Text model;
    Progress progress;
} Loading;

static void loading_write_reason(Call *call, const char *reason) {
    const Loading *state = call->state;
    ollama_write_empty(call->dialect, state->model, reason, &call->output);
    call->is_complete = true;
}

// The call's `keep_alive` then puts the model to sleep, as soon as it has no other user.
static void loading_prepare(Call *call, const Json *body, Arena *scratch) {
    (void)scratch;
    Loading *state = call->state = ARENA_NEW(&call->arena, Loading, 1);
    if (state) state->model = json_text(json_get(body, "model"));
    if (!state || !arena_keep(&call->arena, &state->model)) {
        api_error_memory(&call->error);
    } else if (keep_alive_read(&(Fields){body, &call->error}) != 0) {
        call->generation_count = 1;
        call_check_not_speech(call);
    } else if (call->caller.may_control) {
        call->keeps_model = true;
        loading_write_reason(call, "unload");
    } else {
        api_error_set(&call->error, STATUS_FORBIDDEN, "invalid_api_key",
                      "unloading a model needs the admin key");
    }
}

// The smallest request wakes the model, and waits for its turn like any other.
static Request loading_request(const Call *call, size_t index) {
    (void)index;
    static const int32_t prompt[] = {0};
    return (Request){prompt, 1, .wants_readout = !engine_info(call->model->engine)->generates};
}

static size_t loading_take(Call *call) {
    Progress *progress = &((Loading *)call->state)->progress;
    generation_take(call->generations[0], progress);
    if (progress->finish == FINISH_ERROR) api_error_from(&call->error, &progress->error, "");
    return progress->finish != FINISH_NONE;
}

static void loading_write(Call *call) {
    loading_write_reason(call, "load");
}

static size_t loading_held_bytes(const void *state) {
    return progress_bytes(&((const Loading *)state)->progress);
}

static void loading_describe(const void *state, Buffer *note) {
    (void)state;
    buffer_printf(note, "no prompt");
}

static void loading_free(void *state) {
    progress_free(&((Loading *)state)->progress);
}

static const CallKind LOADING_CALL = {
    loading_prepare,  LIMIT_QUEUE,   loading_request,
    loading_take,     loading_write, .held_bytes = loading_held_bytes,
    loading_describe, loading_free,
};

static void ollama_prepare(Call *call, const Json *body, Arena *scratch) {
    call->kind = ollama_is_empty(call->dialect, body) ? &LOADING_CALL : &GENERATION_CALL;
    call->kind->prepare(call, body, scratch);
}

const CallKind OLLAMA_CALL = {ollama_prepare};
