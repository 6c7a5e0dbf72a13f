// The target that is an OpenAI-compatible server.
#include "server/commands/bench/target.h"

#include <stdlib.h>

#include "server/commands/bench/reply.h"
#include "server/commands/client/connection.h"

enum {
    // A server may be silent while it reads a prompt: so long, and a second for each few tokens.
    SILENCE_TIMEOUT_SECONDS = 600,
    SLOWEST_TOKENS_PER_SECOND = 5,
    // An answer that never ends is cut off after this much, and this much more for each token.
    ANSWER_LIMIT_BYTES = 16 << 20,
    TOKEN_LIMIT_BYTES = 4 << 10,
};

#define MODELS_PATH "/v1/models"
#define COMPLETIONS_PATH "/v1/completions"

typedef struct {
    Target target;
    Connection connection;
} Endpoint;

typedef struct {
    Transfer transfer;
    Reply reply;
} Completion;

static bool completion_start(Completion *completion, Endpoint *endpoint, Query *query,
                             Error *error) {
    reply_start(&completion->reply, query);
    completion->transfer = (Transfer){
        COMPLETIONS_PATH, &completion->reply.events,
        .silence_seconds = SILENCE_TIMEOUT_SECONDS + query->prompt_size / SLOWEST_TOKENS_PER_SECOND,
        .limit_bytes = ANSWER_LIMIT_BYTES + (size_t)query->max_tokens * TOKEN_LIMIT_BYTES};
    cJSON *body = connection_name_model(endpoint->target.model);
    if (!body) return error_memory(error);
    json_add(body, TEXT("prompt"), cJSON_CreateIntArray(query->prompt, query->prompt_size));
    cJSON_AddNumberToObject(body, "max_tokens", query->max_tokens);
    cJSON_AddNumberToObject(body, "temperature", 0);
    cJSON_AddTrueToObject(body, "ignore_eos");
    cJSON_AddTrueToObject(body, "stream");
    cJSON_AddTrueToObject(cJSON_AddObjectToObject(body, "stream_options"), "include_usage");
    return transfer_start(&completion->transfer, &endpoint->connection, body, error);
}

static bool endpoint_run(Target *target, Query *queries, int query_count, Profile *profile,
                         Error *error) {
    (void)profile;
    Endpoint *endpoint = (Endpoint *)target;
    Completion *completions = calloc((size_t)query_count, sizeof *completions);
    if (!completions) return error_memory(error);
    bool ok = true;
    for (int i = 0; ok && i < query_count; i++)
        ok = completion_start(&completions[i], endpoint, &queries[i], error);
    ok = ok && connection_wait(&endpoint->connection, error);
    for (int i = 0; i < query_count; i++) {
        ok = ok && reply_end(&completions[i].reply, error);
        transfer_free(&completions[i].transfer, &endpoint->connection);
        reply_free(&completions[i].reply);
    }
    free(completions);
    return ok || error_prefix(error, "%s" COMPLETIONS_PATH, endpoint->connection.url);
}

static bool endpoint_find_model(Endpoint *endpoint, Error *error) {
    Connection *connection = &endpoint->connection;
    const Json *listing = NULL;
    Transfer transfer = {MODELS_PATH, .silence_seconds = SILENCE_TIMEOUT_SECONDS};
    if (!connection_ask(connection, transfer, NULL, &listing, error) &&
        connection->status != HTTP_OK)
        return error_prefix(error, "%s" MODELS_PATH, connection->url);
    const Json *models = json_get(listing, "data");
    bool has_one = json_is(models, JSON_ARRAY) && models->count;
    Text name = json_text(has_one ? json_get(models->items, "id") : NULL);
    endpoint->target.model = name.data;
    return name.size ||
           error_set(error, ERROR_NOT_FOUND,
                     "%s" MODELS_PATH " lists no model; name one with --alias", connection->url);
}

static void endpoint_close(Target *target) {
    connection_close(&((Endpoint *)target)->connection);
    free(target);
}

Target *endpoint_open(const Settings *settings, Error *error) {
    Endpoint *endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint) {
        error_memory(error);
        return NULL;
    }
    endpoint->target =
        (Target){.model = settings->alias, .run = endpoint_run, .close = endpoint_close};
    if (connection_open(&endpoint->connection, settings->url, settings->api_key, error) &&
        (settings->alias || endpoint_find_model(endpoint, error)))
        return &endpoint->target;
    endpoint_close(&endpoint->target);
    return NULL;
}
