#include "server/routes/routes.h"

#include <limits.h>
#include <stdio.h>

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
#include "server/routes/lookup.h"
#include "server/routes/metrics.h"
#include "server/routes/model_events.h"
#include "server/routes/ollama_listings.h"
#include "server/routes/reply.h"
#include "server/routes/rescanning.h"
#include "server/routes/status.h"
#include "server/routes/webui.h"

// Of the kinds of handler, a route has one.
typedef struct {
    const char *method;
    // One that ends in a slash, but for the root, stands for all that is below it. A star stands
    // for an id.
    const char *path;
    void (*of_server)(const Routes *routes, Exchange *exchange);
    void (*of_slots)(Slots *slots, Exchange *exchange);
    void (*of_caller)(Calls *calls, Exchange *exchange, const Caller *caller);
    const CallKind *of_model;
    LookupKind of_archive;
    const Dialect *dialect; // in whose shape it refuses, if not OpenAI's
    // ACCESS_MANAGE is for what changes the disk.
    enum { ACCESS_KEY, ACCESS_OPEN, ACCESS_ADMIN, ACCESS_MANAGE } access;
    bool rescans; // it lists or names models, so those on the disk are looked for first
} Route;

static bool refuse_for_stopping(ApiError *error) {
    return api_error_set(error, STATUS_UNAVAILABLE, "server_stopping", "the server is stopping");
}

static bool check_health(const Routes *routes, ApiError *error) {
    if (routes->is_leaving) return refuse_for_stopping(error);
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

static Caller identify(const Routes *routes, const Exchange *exchange) {
    Caller caller = guard_identify(routes->guard, exchange_header(exchange, "Authorization"),
                                   exchange_header(exchange, "X-Api-Key"));
    caller.address_hash = exchange_address_hash(exchange);
    caller.may_manage = caller.is_admin ||
                        (!guard_has_keys(routes->guard, KEY_API) &&
                         !guard_has_keys(routes->guard, KEY_ADMIN) && exchange_is_local(exchange));
    return caller;
}

static void handle_status(const Routes *routes, Exchange *exchange) {
    Caller caller = identify(routes, exchange);
    rescan_if_stale(routes->slots); // the web UI lists the models from this
    status_reply(routes->slots, exchange, &caller);
}

static void handle_models(const Routes *routes, Exchange *exchange) {
    if (exchange_query(exchange, "reload") && identify(routes, exchange).may_control &&
        !routes->is_leaving)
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

static bool lack_route(const char *path, ApiError *error) {
    return api_error_set(error, STATUS_NOT_FOUND, "unknown_url", "there is no route %.200s", path);
}

static void handle_webui(const Routes *routes, Exchange *exchange) {
    if (!routes->guard->settings->no_ui && webui_reply(exchange)) return;
    ApiError error;
    lack_route(exchange_request(exchange)->path, &error);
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

static bool route_takes(const Route *route, const char *method) {
    return !strcmp(route->method, strcmp(method, "HEAD") ? method : "GET");
}

// The rows of one path follow each other. NULL after the last.
static const Route *route_sibling(const Route *route) {
    return route + 1 < ROUTES + COUNT_OF(ROUTES) && !strcmp(route[1].path, route->path) ? route + 1
                                                                                        : NULL;
}

// The row for the request's method, or else the first of its path. `id` may be NULL.
static const Route *route_find(const HttpRequest *request, Text *id) {
    for (const Route *first = ROUTES; first < ROUTES + COUNT_OF(ROUTES); first++) {
        if (!route_matches(first, text_of(request->path), id ?: &(Text){0})) continue;
        const Route *route = first;
        while (route && !route_takes(route, request->method)) route = route_sibling(route);
        return route ?: first;
    }
    return NULL;
}

// ---- Refusing ----

static const Dialect *route_dialect(const Route *route) {
    return route && route->dialect ? route->dialect : &OPENAI_CHAT;
}

static void refuse(Exchange *exchange, const ApiError *error) {
    const HttpRequest *request = exchange_request(exchange);
    bool is_ollamas = text_starts_with(text_of(request->path), TEXT("/api/"));
    reply_error(exchange, is_ollamas ? &OLLAMA_CHAT : route_dialect(route_find(request, NULL)),
                error);
}

void routes_refuse(void *context, Exchange *exchange, HttpExcess excess, size_t wanted_bytes) {
    const Routes *routes = context;
    ApiError error;
    if (excess == HTTP_BODY_TOO_LARGE) {
        api_error_set(&error, STATUS_TOO_LARGE, "request_too_large",
                      "the request's body is larger than the limit of %d bytes",
                      HTTP_MAX_BODY_BYTES);
    } else {
        calls_refuse(routes->calls, LIMIT_MEMORY, wanted_bytes, &error);
    }
    refuse(exchange, &error);
}

// ---- Before the body ----

static bool is_preflight(Exchange *exchange) {
    return !strcmp(exchange_request(exchange)->method, "OPTIONS") &&
           exchange_header(exchange, "Origin") &&
           exchange_header(exchange, "Access-Control-Request-Method");
}

static void handle_preflight(Exchange *exchange) {
    const char *names = exchange_header(exchange, "Access-Control-Request-Headers");
    if (names && *names) exchange_add_header(exchange, "Access-Control-Allow-Headers", names);
    exchange_add_header(exchange, "Access-Control-Allow-Methods", "GET, POST, DELETE");
    exchange_add_header(exchange, "Access-Control-Max-Age", "600");
    exchange_reply(exchange, STATUS_OK, &(Buffer){0});
}

// A page can point its own name at any address that its browser reaches, and is then of the same
// origin. It cannot know a key.
static bool check_host(const Routes *routes, Exchange *exchange, ApiError *error) {
    const char *host = exchange_header(exchange, "Host");
    if (!host || guard_has_keys(routes->guard, KEY_API) || guard_knows_host(routes->guard, host))
        return true;
    return api_error_set(error, STATUS_FORBIDDEN, "host_not_allowed",
                         "the server does not go by the name '%.200s'; add it to --allowed-hosts",
                         host);
}

// Browsers send some POSTs without asking first, so withholding the CORS headers is not enough.
static bool check_origin(const Routes *routes, Exchange *exchange, ApiError *error) {
    const char *origin = exchange_header(exchange, "Origin");
    if (routes->guard->settings->cors_origins) exchange_add_header(exchange, "Vary", "Origin");
    if (!origin || !*origin) return true;
    if (guard_knows_origin(routes->guard, origin)) {
        exchange_add_header(exchange, "Access-Control-Allow-Origin", origin);
        exchange_add_header(exchange, "Access-Control-Expose-Headers", "Retry-After, X-Request-Id");
        return true;
    }
    if (guard_is_same_origin(origin, exchange_header(exchange, "Host")) ||
        (guard_has_keys(routes->guard, KEY_API) && !is_preflight(exchange)))
        return true;
    return api_error_set(error, STATUS_FORBIDDEN, "origin_not_allowed",
                         "pages from '%.200s' may not call the server; add it to --cors-origins",
                         origin);
}

// An admin key opens every route.
static bool check_key(const Guard *guard, const Route *route, const Caller *caller,
                      ApiError *error) {
    if (route && route->access == ACCESS_OPEN) return true;
    if (route && route->access == ACCESS_ADMIN && !caller->may_control) {
        return api_error_set(error, caller->has_key ? STATUS_FORBIDDEN : STATUS_UNAUTHORIZED,
                             "invalid_api_key", "%s needs the admin key%s", route->path,
                             guard_has_keys(guard, KEY_ADMIN)
                                 ? ""
                                 : ", since there are several API keys; set one with --admin-key");
    }
    if (route && route->access == ACCESS_MANAGE && !caller->may_manage) {
        bool is_known = caller->has_key || !guard_has_keys(guard, KEY_API);
        bool has_admin = guard_has_keys(guard, KEY_ADMIN);
        return api_error_set(error,
                             caller->has_key || (is_known && !has_admin) ? STATUS_FORBIDDEN
                                                                         : STATUS_UNAUTHORIZED,
                             "invalid_api_key", "pulling and deleting models need the admin key%s",
                             has_admin ? ""
                                       : ", or a caller on loopback and a server without keys; "
                                         "set one with --admin-key");
    }
    return caller->has_key || !guard_has_keys(guard, KEY_API) ||
           api_error_set(error, STATUS_UNAUTHORIZED, "invalid_api_key",
                         "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'");
}

static bool check_route(const Routes *routes, const Route *route, Exchange *exchange,
                        ApiError *error) {
    const HttpRequest *request = exchange_request(exchange);
    if (!route) return lack_route(request->path, error);
    if (!route_takes(route, request->method)) {
        char methods[32] = "";
        for (const Route *row = route; row; row = route_sibling(row)) {
            size_t size = strlen(methods);
            snprintf(methods + size, sizeof methods - size, "%s%s", size ? ", " : "", row->method);
        }
        exchange_add_header(exchange, "Allow", methods);
        return api_error_set(error, STATUS_WRONG_METHOD, "method_not_allowed",
                             "%.200s takes %s, not %.20s", request->path, methods, request->method);
    }
    return !routes->is_draining || refuse_for_stopping(error);
}

static bool check_encoding(Exchange *exchange, ApiError *error) {
    if (exchange_has_unknown_framing(exchange)) {
        return api_error_set(error, STATUS_NOT_IMPLEMENTED, "unsupported_encoding",
                             "'Transfer-Encoding: %.80s' is not supported; only chunked is",
                             exchange_header(exchange, "Transfer-Encoding"));
    }
    const char *coding = exchange_header(exchange, "Content-Encoding") ?: "";
    bool has_body = !strcmp(exchange_request(exchange)->method, "POST");
    if (!has_body || !*coding ||
        text_equal_in_any_case(text_trim(text_of(coding)), TEXT("identity")))
        return true;
    exchange_add_header(exchange, "Accept-Encoding", "identity");
    return api_error_set(error, STATUS_WRONG_ENCODING, "unsupported_encoding",
                         "'Content-Encoding: %.80s' is not supported; send the body uncompressed",
                         coding);
}

// Takes --api-prefix off the request's path, or else replies.
static bool take_prefix(const Routes *routes, Exchange *exchange) {
    const char *prefix = routes->guard->settings->api_prefix ?: "";
    HttpRequest *request = exchange_request(exchange);
    bool has_prefix = text_starts_with(text_of(request->path), text_of(prefix));
    const char *rest = has_prefix ? request->path + strlen(prefix) : request->path;
    if (!*prefix || (has_prefix && *rest == '/')) {
        request->path = rest;
        return true;
    }
    if (has_prefix && !*rest) { // the web UI's addresses are relative to a folder
        char location[PATH_MAX];
        snprintf(location, sizeof location, "%s/", prefix);
        exchange_add_header(exchange, "Location", location);
        exchange_reply(exchange, STATUS_MOVED, &(Buffer){0});
        return false;
    }
    ApiError error;
    api_error_set(&error, STATUS_NOT_FOUND, "unknown_url",
                  "there is no route %.200s; all start with %.100s/", request->path, prefix);
    refuse(exchange, &error);
    return false;
}

void routes_admit(void *context, Exchange *exchange) {
    const Routes *routes = context;
    if (!take_prefix(routes, exchange)) return;
    const Route *route = route_find(exchange_request(exchange), NULL);
    Caller caller = identify(routes, exchange);
    exchange_set_caller(exchange, caller_id(&caller));
    ApiError error;
    bool ok = check_host(routes, exchange, &error) && check_origin(routes, exchange, &error);
    if (ok && is_preflight(exchange)) {
        handle_preflight(exchange); // which carries no key
    } else if (!ok || !check_key(routes->guard, route, &caller, &error) ||
               !check_route(routes, route, exchange, &error) || !check_encoding(exchange, &error)) {
        refuse(exchange, &error);
    }
}

// ---- With the body ----

static void routes_dispatch(void *context, Exchange *exchange) {
    const Routes *routes = context;
    const HttpRequest *request = exchange_request(exchange);
    Text id = TEXT("");
    const Route *route = route_find(request, &id);
    ApiError error;
    if (!route) return;
    // Again, since a reload may have taken the key away while the body came.
    Caller caller = identify(routes, exchange);
    if (!check_key(routes->guard, route, &caller, &error)) {
        refuse(exchange, &error);
        return;
    }
    if (route->of_server) {
        route->of_server(routes, exchange);
    } else if (route->of_slots) {
        route->of_slots(routes->slots, exchange);
    } else if (route->of_caller) {
        route->of_caller(routes->calls, exchange, &caller);
    } else if (route->of_archive) {
        lookup_start(routes->calls, exchange, &caller, route->of_archive, id);
    } else {
        call_start(routes->calls, exchange, &caller, route_dialect(route), route->of_model);
    }
}

void routes_handle(void *context, Exchange *exchange) {
    const Routes *routes = context;
    const Route *route = route_find(exchange_request(exchange), NULL);
    if (route && route->rescans) {
        rescanning_start(routes->slots, exchange, routes_dispatch, context);
    } else {
        routes_dispatch(context, exchange);
    }
}
