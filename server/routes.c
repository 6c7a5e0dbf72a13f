#include "server/routes.h"

#include "base/common.h"
#include "server/api/anthropic.h"
#include "server/api/openai.h"
#include "server/api/responses.h"
#include "server/call.h"
#include "server/inspect.h"
#include "server/metrics.h"

// Parsed, an item of two bytes takes some two hundred.
enum { MAX_JSON_ITEMS = 1 << 20 };

typedef struct Route Route;

struct Route {
    const char *method;
    const char *path; // one that ends in a slash stands for all that is below it
    void (*handle)(const Routes *routes, const Route *route, Exchange *exchange);
    const Dialect *dialect; // of a route that generates
    Inspection *inspection;
    bool is_open; // needs no key
};

static void reply_with(Exchange *exchange, cJSON *tree) {
    Buffer body = {0};
    json_print(tree, &body);
    exchange_reply(exchange, STATUS_OK, &body);
}

static void handle_health(const Routes *routes, const Route *route, Exchange *exchange) {
    (void)routes, (void)route;
    cJSON *health = cJSON_CreateObject();
    cJSON_AddStringToObject(health, "status", "ok");
    reply_with(exchange, health);
}

static cJSON *describe_slot(const Slot *slot) {
    return openai_model(slot->name, slot->created, engine_info(slot->engine));
}

static void handle_models(const Routes *routes, const Route *route, Exchange *exchange) {
    (void)route;
    cJSON *list = cJSON_CreateObject();
    cJSON_AddStringToObject(list, "object", "list");
    api_append(cJSON_AddArrayToObject(list, "data"), describe_slot(routes->slot));
    reply_with(exchange, list);
}

// With a single model, any name will do.
static void handle_model(const Routes *routes, const Route *route, Exchange *exchange) {
    (void)route;
    reply_with(exchange, describe_slot(routes->slot));
}

static void handle_generate(const Routes *routes, const Route *route, Exchange *exchange) {
    call_start(routes->loop, routes->slot, route->dialect, exchange);
}

static void handle_inspect(const Routes *routes, const Route *route, Exchange *exchange) {
    inspect_start(routes->loop, routes->slot, route->inspection, exchange);
}

static void handle_properties(const Routes *routes, const Route *route, Exchange *exchange) {
    (void)route;
    reply_with(exchange, inspect_properties(routes->slot));
}

static void handle_metrics(const Routes *routes, const Route *route, Exchange *exchange) {
    (void)route;
    Buffer body = {0};
    metrics_write(routes->slot->engine, http_stats(routes->http), &body);
    exchange_add_header(exchange, "Content-Type", METRICS_CONTENT_TYPE);
    exchange_reply(exchange, STATUS_OK, &body);
}

static const Route ROUTES[] = {
    {"GET", "/health", handle_health, .is_open = true},
    {"GET", "/metrics", .handle = handle_metrics},
    {"GET", "/props", .handle = handle_properties},
    {"POST", "/apply-template", handle_inspect, .inspection = inspect_template},
    {"POST", "/tokenize", handle_inspect, .inspection = inspect_tokenize},
    {"POST", "/detokenize", handle_inspect, .inspection = inspect_detokenize},
    {"GET", "/v1/models", .handle = handle_models},
    {"GET", "/v1/models/", .handle = handle_model},
    {"POST", "/v1/chat/completions", handle_generate, .dialect = &OPENAI_CHAT},
    {"POST", "/v1/completions", handle_generate, .dialect = &OPENAI_COMPLETIONS},
    {"POST", "/v1/responses", handle_generate, .dialect = &OPENAI_RESPONSES},
    {"POST", "/v1/messages", handle_generate, .dialect = &ANTHROPIC_MESSAGES},
    {"POST", "/v1/messages/count_tokens", handle_generate, .dialect = &ANTHROPIC_COUNT},
};

static const Route *route_find(const char *path) {
    for (const Route *route = ROUTES; route < ROUTES + COUNT_OF(ROUTES); route++) {
        Text own = text_of(route->path);
        bool is_folder = text_ends_with(own, TEXT("/"));
        if (is_folder ? text_starts_with(text_of(path), own) : text_is(own, path)) return route;
    }
    return NULL;
}

static bool route_takes(const Route *route, const char *method) {
    return !strcmp(route->method, strcmp(method, "HEAD") ? method : "GET");
}

// ---- Refusing ----

static void refuse(Exchange *exchange, const ApiError *error) {
    const Route *route = route_find(exchange_request(exchange)->path);
    if (error->status == STATUS_UNAUTHORIZED)
        exchange_add_header(exchange, "WWW-Authenticate", "Bearer");
    if (error->status == STATUS_BUSY || error->status == STATUS_UNAVAILABLE)
        exchange_add_header(exchange, "Retry-After", "1");
    call_refuse(exchange, route && route->dialect ? route->dialect : &OPENAI_CHAT, error);
}

void routes_refuse(void *context, Exchange *exchange, HttpExcess excess) {
    (void)context;
    ApiError error;
    if (excess == HTTP_BODY_TOO_LARGE) {
        api_error_set(&error, STATUS_TOO_LARGE, "request_too_large",
                      "the request's body is larger than the limit of %d bytes",
                      HTTP_MAX_BODY_BYTES);
    } else {
        api_error_set(&error, STATUS_BUSY, "server_busy",
                      "other requests fill the %d bytes that the server has for bodies",
                      HTTP_MAX_HELD_BYTES);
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
    exchange_add_header(exchange, "Access-Control-Allow-Methods", "GET, POST");
    exchange_add_header(exchange, "Access-Control-Max-Age", "600");
    exchange_reply(exchange, STATUS_NO_CONTENT, &(Buffer){0});
}

// A page can point its own name at 127.0.0.1, and is then of the same origin. It cannot know a key.
static bool check_host(const Routes *routes, Exchange *exchange, ApiError *error) {
    const char *host = exchange_header(exchange, "Host");
    if (!host || guard_has_keys(routes->guard) || !http_is_loopback(routes->http) ||
        guard_knows_host(routes->guard, host))
        return true;
    return api_error_set(error, STATUS_FORBIDDEN, "host_not_allowed",
                         "the server does not go by the name '%.200s'; add it to --allowed-hosts",
                         host);
}

// Browsers send some POSTs without asking first, so withholding the CORS headers is not enough.
static bool check_origin(const Routes *routes, Exchange *exchange, ApiError *error) {
    const char *origin = exchange_header(exchange, "Origin");
    if (routes->slot->settings->cors_origins) exchange_add_header(exchange, "Vary", "Origin");
    if (!origin || !*origin) return true;
    if (guard_knows_origin(routes->guard, origin)) {
        exchange_add_header(exchange, "Access-Control-Allow-Origin", origin);
        exchange_add_header(exchange, "Access-Control-Expose-Headers", "Retry-After, X-Request-Id");
        return true;
    }
    if (guard_is_same_origin(origin, exchange_header(exchange, "Host")) ||
        (guard_has_keys(routes->guard) && !is_preflight(exchange)))
        return true;
    return api_error_set(error, STATUS_FORBIDDEN, "origin_not_allowed",
                         "pages from '%.200s' may not call the server; add it to --cors-origins",
                         origin);
}

static bool check_key(const Routes *routes, const Route *route, Exchange *exchange,
                      ApiError *error) {
    if (!guard_has_keys(routes->guard) || (route && route->is_open) ||
        guard_knows_key(routes->guard, exchange_header(exchange, "Authorization"),
                        exchange_header(exchange, "X-Api-Key")))
        return true;
    return api_error_set(error, STATUS_UNAUTHORIZED, "invalid_api_key",
                         "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'");
}

static bool check_route(const Routes *routes, const Route *route, Exchange *exchange,
                        ApiError *error) {
    const HttpRequest *request = exchange_request(exchange);
    if (!route) {
        return api_error_set(error, STATUS_NOT_FOUND, "unknown_url", "there is no route %.200s",
                             request->path);
    }
    if (!route_takes(route, request->method)) {
        exchange_add_header(exchange, "Allow", route->method);
        return api_error_set(error, STATUS_WRONG_METHOD, "method_not_allowed",
                             "%s takes %s, not %.20s", route->path, route->method, request->method);
    }
    return routes->slot->state == SLOT_READY ||
           api_error_set(error, STATUS_UNAVAILABLE, "model_loading", "the model is still loading");
}

void routes_admit(void *context, Exchange *exchange) {
    const Routes *routes = context;
    const Route *route = route_find(exchange_request(exchange)->path);
    ApiError error;
    bool ok = check_host(routes, exchange, &error) && check_origin(routes, exchange, &error);
    if (ok && is_preflight(exchange)) {
        handle_preflight(exchange); // which carries no key
    } else if (!ok || !check_key(routes, route, exchange, &error) ||
               !check_route(routes, route, exchange, &error)) {
        refuse(exchange, &error);
    }
}

// ---- With the body ----

static bool check_queue(const Routes *routes, ApiError *error) {
    int limit = engine_info(routes->slot->engine)->parallel + routes->slot->settings->max_queue;
    return http_stats(routes->http)->held_count < (size_t)limit ||
           api_error_set(error, STATUS_BUSY, "queue_full",
                         "the queue is full: %d requests are running or waiting", limit);
}

// Each item follows a comma or an opening bracket. Those in strings count too, because some strings
// are parsed in their turn, as a tool call's arguments are.
static bool check_items(Text body, ApiError *error) {
    size_t count = 0;
    for (size_t i = 0; i < body.size; i++)
        count += (body.data[i] == ',') | (body.data[i] == '[') | (body.data[i] == '{');
    return count <= MAX_JSON_ITEMS ||
           api_error_set(error, STATUS_TOO_LARGE, "request_too_large",
                         "the body has %zu commas and opening brackets, and the limit is %d", count,
                         MAX_JSON_ITEMS);
}

void routes_handle(void *context, Exchange *exchange) {
    const Routes *routes = context;
    const HttpRequest *request = exchange_request(exchange);
    const Route *route = route_find(request->path);
    ApiError error;
    if (!route) return;
    if (route_takes(route, "GET") ||
        (check_queue(routes, &error) && check_items(buffer_text(&request->body), &error))) {
        route->handle(routes, route, exchange);
    } else {
        refuse(exchange, &error);
    }
}
