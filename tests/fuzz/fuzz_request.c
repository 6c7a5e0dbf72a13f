// Any body, in each dialect, gives either a query within the engine's limits or an error that is
// itself valid JSON.
#include <stdlib.h>

#include "base/common.h"
#include "server/api/openai.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool query_is_sound(const Query *query) {
    const Request *request = &query->request;
    const Sampling *sampling = &request->sampling;
    bool ok = sampling->temperature >= 0 && sampling->top_k >= 0 && sampling->top_p >= 0 &&
              sampling->top_p <= 1 && sampling->min_p >= 0 && sampling->min_p <= 1 &&
              sampling->top_count >= 0 && sampling->top_count <= SAMPLE_MAX_TOP &&
              (request->max_tokens || request->score_prompt);
    for (size_t i = 0; i < request->stop_count; i++) ok &= request->stops[i].size > 0;
    for (size_t i = 0; i < query->token_count; i++) ok &= query->tokens[i] >= 0;
    for (size_t i = 0; query->messages && i < query->messages->count; i++) {
        const Json *message = &query->messages->items[i];
        ok &= json_is(json_get(message, "role"), JSON_STRING) &&
              json_is(json_get(message, "content"), JSON_STRING);
    }
    return ok;
}

static bool error_is_sound(const Dialect *dialect, const ApiError *error, Arena *arena) {
    Buffer body = {0};
    Error ignored;
    dialect->write_error(error, &body);
    const Json *reply = json_get(json_parse(arena, buffer_text(&body), &ignored), "error");
    buffer_free(&body);
    return error->status == STATUS_BAD_REQUEST && json_text(json_get(reply, "message")).size;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const Dialect *const dialects[] = {&OPENAI_CHAT, &OPENAI_COMPLETIONS};
    for (size_t i = 0; i < COUNT_OF(dialects); i++) {
        Arena arena = {0};
        Query query = {0};
        ApiError error = {0};
        bool ok = query_read(&query, dialects[i], (Text){(const char *)data, size}, &arena, &error);
        if (!(ok ? query_is_sound(&query) : error_is_sound(dialects[i], &error, &arena))) abort();
        arena_free(&arena);
    }
    return 0;
}
