#include "server/routes/routes.h"

#include "base/common.h"
#include "base/version.h"
#include "server/api/anthropic.h"
#include "server/api/llama.h"
#include "server/api/ollama.h"
#include "server/api/openai.h"
#include "server/api/responses.h"
#include "server/routes/controls.h"
#include "server/routes/downloads.h"
#include "server/routes/kinds.h"
#include "server/routes/listings.h"
#include "server/routes/llama_adapters.h"
#include "server/routes/llama_predict.h"
#include "server/routes/llama_saves.h"
#include "server/routes/llama_slots.h"
#include "server/routes/llama_streams.h"
#include "server/routes/metrics.h"
#include "server/routes/model_events.h"
#include "server/routes/ollama_listings.h"
#include "server/routes/reply.h"
#include "server/routes/status.h"
#include "server/routes/webui.h"

bool routes_refuse_for_stopping(ApiError *error) {
    return api_error_set(error, STATUS_UNAVAILABLE, "server_stopping", "the server is stopping");
}

static bool check_health(const Routes *routes, ApiError *error) {
    if (routes->is_leaving) return routes_refuse_for_stopping(error);
    if (routes->is_starting) {
        return api_error_set(error, STATUS_UNAVAILABLE, "model_loading",
                             "the model is still loading");
    }
    const Error *fault = slots_find_fault(routes->slots);
    if (fault)
        return api_error_set(error, STATUS_UNAVAILABLE, "device_fault", "%s", fault->message);
    return !slots_retry_if_all_failed(routes->slots) ||
           api_error_set(error, STATUS_UNAVAILABLE, "model_unavailable",
                         "no model can be loaded; /models says why");
}

static void handle_health(const Routes *routes, Exchange *exchange) {
    ApiError error;
    if (!check_health(routes, &error)) {
        reply_error(exchange, &OPENAI_CHAT, &error);
        return;
    }
    cJSON *health = cJSON_CreateObject();
    cJSON_AddStringToObject(health, "status", "ok");
    reply_json(exchange, health);
}

static void handle_version(const Routes *routes, Exchange *exchange) {
    (void)routes;
    cJSON *version = cJSON_CreateObject();
    cJSON_AddStringToObject(version, "version", PAGODA_VERSION);
    reply_json(exchange, version);
}

static void handle_status(const Routes *routes, Exchange *exchange) {
    Caller caller = access_identify(routes->guard, exchange);
    rescan_if_stale(routes->slots); // the web UI lists the models from this
    status_reply(routes->slots, exchange, &caller);
}

static void handle_models(const Routes *routes, Exchange *exchange) {
    if (exchange_query(exchange, "reload") &&
        access_identify(routes->guard, exchange).may_control && !routes->is_leaving)
        routes->reload(routes->context);
    listings_reply_models(routes->slots, exchange);
}

static void handle_chat(Calls *calls, Exchange *exchange, const Caller *caller) {
    if (!llama_streams_start(calls, exchange, caller))
        call_start(calls, exchange, caller, &OPENAI_CHAT, &GENERATION_CALL);
}

static void handle_metrics(const Routes *routes, Exchange *exchange) {
    Buffer body = {0};
    metrics_write(routes->calls, http_stats(routes->http), &body);
    exchange_add_header(exchange, "Content-Type", METRICS_CONTENT_TYPE);
    exchange_reply(exchange, STATUS_OK, &body);
}

bool routes_refuse_path(const char *path, ApiError *error) {
    return api_error_set(error, STATUS_NOT_FOUND, "unknown_url", "there is no route %.200s", path);
}

static void handle_webui(const Routes *routes, Exchange *exchange) {
    if (!routes->guard->settings->no_ui && webui_reply(exchange)) return;
    ApiError error;
    routes_refuse_path(exchange_request(exchange)->path, &error);
    reply_error(exchange, &OPENAI_CHAT, &error);
}

static const Route ROUTES[] = {
    {"GET", "/", .of_server = handle_webui, .access = ACCESS_OPEN},
    {"GET", "/ui/", .of_server = handle_webui, .access = ACCESS_OPEN},
    {"GET", "/status", .of_server = handle_status},
    {"GET", "/v1/health", .of_server = handle_health, .access = ACCESS_OPEN},
    {"GET", "/version", .of_server = handle_version},
    {"GET", "/metrics", .of_server = handle_metrics},
    {"GET", "/props", .of_slots = listings_reply_properties, .rescans = true},
    {"GET", "/is_sleeping", .of_slots = listings_reply_is_sleeping},
    {"GET", "/models", .of_server = handle_models, .rescans = true},
    {"POST", "/models", .of_server = downloads_add_model, .access = ACCESS_MANAGE},
    {"DELETE", "/models", .of_server = downloads_remove_model, .access = ACCESS_MANAGE},
    {"GET", "/models/sse", .of_server = model_events_listen},
    {"GET", "/v1/models", .of_slots = listings_reply_models, .rescans = true},
    {"GET", "/v1/models/", .of_slots = listings_reply_model, .rescans = true},
    {"POST", "/sleep", .of_slots = controls_sleep, .access = ACCESS_ADMIN},
    {"POST", "/wake_up", .of_slots = controls_wake, .access = ACCESS_ADMIN},
    {"POST", "/models/load", .of_slots = controls_load, .access = ACCESS_ADMIN, .rescans = true},
    {"POST", "/models/unload", .of_server = downloads_unload, .access = ACCESS_ADMIN},
    {"POST", "/apply-template", .of_model = &TEMPLATE_CALL},
    {"POST", "/tokenize", .of_model = &TOKENIZE_CALL},
    {"POST", "/detokenize", .of_model = &DETOKENIZE_CALL},
    {"POST", "/v1/chat/completions", .of_caller = handle_chat},
    {"GET", "/v1/stream", .of_caller = llama_streams_read},
    {"DELETE", "/v1/stream", .of_caller = llama_streams_cancel},
    {"POST", "/predict", .of_caller = llama_predict_start, .dialect = &LLAMA_COMPLETION},
    {"POST", "/v1/chat/completions/input_tokens", .of_model = &GENERATION_CALL,
     .dialect = &OPENAI_CHAT_COUNT},
    {"POST", "/v1/completions", .of_model = &GENERATION_CALL, .dialect = &OPENAI_COMPLETIONS},
    {"POST", "/infill", .of_model = &GENERATION_CALL, .dialect = &LLAMA_INFILL},
    {"POST", "/completion", .of_model = &GENERATION_CALL, .dialect = &LLAMA_COMPLETION},
    {"POST", "/embedding", .of_model = &LLAMA_EMBEDDING_CALL, .dialect = &LLAMA_COMPLETION},
    {"GET", "/slots", .of_caller = llama_slots_list, .dialect = &LLAMA_COMPLETION},
    {"POST", "/slots/*", .of_caller = llama_saves_start, .dialect = &LLAMA_COMPLETION,
     .access = ACCESS_ADMIN},
    {"GET", "/lora-adapters", .of_slots = llama_adapters_list, .dialect = &LLAMA_COMPLETION},
    {"POST", "/lora-adapters", .of_slots = llama_adapters_set, .dialect = &LLAMA_COMPLETION,
     .access = ACCESS_ADMIN},
    {"POST", "/v1/responses", .of_model = &GENERATION_CALL, .dialect = &OPENAI_RESPONSES},
    {"POST", "/v1/responses/input_tokens", .of_model = &GENERATION_CALL,
     .dialect = &OPENAI_INPUT_TOKENS},
    {"GET", "/v1/responses/*", .of_archive = LOOKUP_GET},
    {"DELETE", "/v1/responses/*", .of_archive = LOOKUP_DELETE},
    {"POST", "/v1/responses/*/cancel", .of_archive = LOOKUP_CANCEL},
    {"GET", "/v1/responses/*/input_items", .of_archive = LOOKUP_LIST_INPUTS},
    {"POST", "/v1/messages", .of_model = &GENERATION_CALL, .dialect = &ANTHROPIC_MESSAGES},
    {"POST", "/v1/messages/count_tokens", .of_model = &GENERATION_CALL,
     .dialect = &ANTHROPIC_COUNT},
    {"POST", "/embeddings", .of_model = &UNVERSIONED_EMBEDDING_CALL},
    {"POST", "/v1/embeddings", .of_model = &EMBEDDING_CALL},
    {"POST", "/v1/rerank", .of_model = &RERANK_CALL},
    {"POST", "/v1/reranking", .of_model = &RERANK_CALL},
    {"POST", "/v2/rerank", .of_model = &RERANK_V2_CALL},
    {"POST", "/v1/score", .of_model = &SCORE_CALL},
    {"POST", "/v1/audio/transcriptions", .of_model = &TRANSCRIPTION_CALL},
    {"POST", "/v1/audio/translations", .of_model = &TRANSLATION_CALL},
    {"GET", "/api/version", .of_slots = ollama_reply_version, .dialect = &OLLAMA_CHAT},
    {"GET", "/api/tags", .of_slots = ollama_reply_tags, .dialect = &OLLAMA_CHAT, .rescans = true},
    {"GET", "/api/ps", .of_slots = ollama_reply_running, .dialect = &OLLAMA_CHAT},
    {"POST", "/api/pull", .of_server = downloads_pull, .dialect = &OLLAMA_CHAT,
     .access = ACCESS_MANAGE},
    {"DELETE", "/api/delete", .of_server = downloads_delete, .dialect = &OLLAMA_CHAT,
     .access = ACCESS_MANAGE},
    {"POST", "/api/show", .of_model = &OLLAMA_SHOW_CALL, .dialect = &OLLAMA_CHAT},
    {"POST", "/api/chat", .of_model = &OLLAMA_CALL, .dialect = &OLLAMA_CHAT},
    {"POST", "/api/generate", .of_model = &OLLAMA_CALL, .dialect = &OLLAMA_GENERATE},
    {"POST", "/api/embed", .of_model = &OLLAMA_EMBED_CALL, .dialect = &OLLAMA_CHAT},
    {"POST", "/api/embeddings", .of_model = &OLLAMA_EMBEDDINGS_CALL, .dialect = &OLLAMA_CHAT},
};

// Sets `id` to what a star stands for.
static bool path_matches(Text own, Text path, Text *id) {
    if (!memchr(own.data, '*', own.size)) return text_equal(path, own);
    Text start = text_take_until(&own, '*');
    if (path.size <= start.size + own.size || !text_starts_with(path, start) ||
        !text_ends_with(path, own))
        return false;
    *id = text_slice(path, start.size, path.size - own.size);
    return !memchr(id->data, '/', id->size);
}

// A request may leave out a route's "/v1". It may not add one, or a proxy that passes on only those
// paths would open the other routes too.
static bool route_matches(const Route *route, Text path, Text *id) {
    Text own = text_of(route->path), version = TEXT("/v1");
    if (own.size > 1 && text_ends_with(own, TEXT("/"))) return text_starts_with(path, own);
    return path_matches(own, path, id) ||
           (text_starts_with(own, version) &&
            path_matches(text_slice(own, version.size, own.size), path, id));
}

bool route_takes(const Route *route, const char *method) {
    return !strcmp(route->method, strcmp(method, "HEAD") ? method : "GET");
}

const Route *route_sibling(const Route *route) {
    return route + 1 < ROUTES + COUNT_OF(ROUTES) && !strcmp(route[1].path, route->path) ? route + 1
                                                                                        : NULL;
}

const Route *routes_find(const HttpRequest *request, Text *id) {
    for (const Route *first = ROUTES; first < ROUTES + COUNT_OF(ROUTES); first++) {
        if (!route_matches(first, text_of(request->path), id ?: &(Text){0})) continue;
        const Route *route = first;
        while (route && !route_takes(route, request->method)) route = route_sibling(route);
        return route ?: first;
    }
    return NULL;
}
