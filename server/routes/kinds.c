#include "server/routes/kinds.h"

#include "server/api/presets.h"
#include "server/routes/pictures.h"

bool call_check_not_speech(Call *call) {
    if (!engine_speech(call->model->engine)) return true;
    Error cause;
    error_set(&cause, ERROR_UNSUPPORTED, "the model '%s' is for /v1/audio/transcriptions",
              call->entry->name);
    return api_error_from(&call->error, &cause, "model");
}

bool call_check_purpose(Call *call, ReadoutKind kind) {
    static const char *const ROUTES[] = {
        [READOUT_EMBEDDING] = "/v1/embeddings",
        [READOUT_SCORE] = "/v1/rerank",
        [READOUT_TOKEN_VECTORS] = "/embedding, since --pooling none gives a vector for each token"};
    const EngineInfo *info = engine_info(call->model->engine);
    const Readout *readout = &info->readout;
    if (!call_check_not_speech(call)) return false;
    if (kind ? readout->kind == kind : info->generates) return true;
    Error cause;
    if (readout->kind) {
        error_set(&cause, ERROR_UNSUPPORTED, "the model '%s' is for %s", call->entry->name,
                  ROUTES[readout->kind]);
    } else {
        error_set(&cause, ERROR_UNSUPPORTED, "the model '%s' is not for %s: %s", call->entry->name,
                  ROUTES[kind],
                  kind == READOUT_SCORE ? "that takes a cross-encoder, or --pooling rank for a "
                                          "decoder that answers yes or no"
                                        : readout->obstacle.message);
    }
    return api_error_from(&call->error, &cause, "model");
}

// A key's salt is:  0xff | the key's digest | the request's own salt
// No UTF-8 holds 0xff, so a client without a key cannot spell it either.
bool call_keep_salt(Call *call, Text *cache_salt) {
    const Caller *caller = &call->caller;
    Buffer salt = {0};
    if (caller->has_key && !call->catalog->settings.share_cache) {
        buffer_append_text(&salt, TEXT("\xff"));
        buffer_append(&salt, &caller->digest, sizeof caller->digest);
    }
    buffer_append_text(&salt, *cache_salt);
    const char *copy = salt.failed ? NULL : arena_copy(&call->arena, buffer_text(&salt));
    *cache_salt = (Text){copy, salt.size};
    buffer_free(&salt);
    return copy || api_error_memory(&call->error);
}

bool call_read_query(Call *call, const Json *body, Arena *scratch, uint64_t seed, Query *query) {
    *query = query_create(&call->defaults, seed, engine_info(call->model->engine)->vocabulary_size);
    query->tokenizer = call->model->tokenizer;
    if (engine_tower(call->model->engine)) query->pictures.arena = scratch;
    return query_read(query, call->dialect, body, scratch, &call->error) &&
           presets_apply(call->entry, query, scratch, &call->error) &&
           pictures_load(call, query, scratch);
}
