#include "server/routes.h"

#include <nettle/memops.h>
#include <nettle/sha2.h>
#include <strings.h>

#include "base/common.h"
#include "server/api/openai.h"
#include "server/call.h"

typedef struct Route Route;

struct Route {
    const char *method;
    const char *path; // one that ends in a slash stands for all that is below it
    void (*handle)(const Routes *routes, const Route *route, Exchange *exchange);
    const Dialect *dialect; // of a route that generates
    bool is_open;           // needs no key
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

static const Route ROUTES[] = {
    {"GET", "/health", handle_health, .is_open = true},
    {"GET", "/v1/models", .handle = handle_models},
    {"GET", "/v1/models/", .handle = handle_model},
    {"POST", "/v1/chat/completions", handle_generate, .dialect = &OPENAI_CHAT},
    {"POST", "/v1/completions", handle_generate, .dialect = &OPENAI_COMPLETIONS},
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

// Comparing digests gives away neither the key's bytes nor its length.
static bool keys_match(const char *given, const char *expected) {
    const char *keys[] = {given, expected};
    uint8_t digests[COUNT_OF(keys)][SHA256_DIGEST_SIZE];
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        struct sha256_ctx hash;
        sha256_init(&hash);
        sha256_update(&hash, strlen(keys[i]), (const uint8_t *)keys[i]);
        sha256_digest(&hash, SHA256_DIGEST_SIZE, digests[i]);
    }
    return memeql_sec(digests[0], digests[1], SHA256_DIGEST_SIZE);
}

static bool routes_let_in(const Routes *routes, const Exchange *exchange) {
    static const char scheme[] = "Bearer ";
    if (!routes->api_key) return true;
    const char *header = exchange_header(exchange, "Authorization");
    if (!header || strncasecmp(header, scheme, strlen(scheme))) return false;
    const char *key = header + strlen(scheme);
    return keys_match(key + strspn(key, " "), routes->api_key);
}

void routes_admit(void *context, Exchange *exchange) {
    const Routes *routes = context;
    const HttpRequest *request = exchange_request(exchange);
    const Route *route = route_find(request->path);
    const char *header = NULL, *header_value = NULL;
    ApiError error = {0};

    if (!(route && route->is_open) && !routes_let_in(routes, exchange)) {
        api_error_set(&error, STATUS_UNAUTHORIZED, "invalid_api_key",
                      "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'");
        header = "WWW-Authenticate", header_value = "Bearer";
    } else if (!route) {
        api_error_set(&error, STATUS_NOT_FOUND, "unknown_url", "there is no route %.200s",
                      request->path);
    } else if (!route_takes(route, request->method)) {
        api_error_set(&error, STATUS_WRONG_METHOD, "method_not_allowed", "%s takes %s, not %.20s",
                      route->path, route->method, request->method);
        header = "Allow", header_value = route->method;
    } else if (request->too_large) {
        api_error_set(&error, STATUS_TOO_LARGE, "request_too_large",
                      "the request's body is larger than the limit of %d bytes",
                      HTTP_MAX_BODY_BYTES);
    } else if (routes->slot->state != SLOT_READY) {
        api_error_set(&error, STATUS_UNAVAILABLE, "model_loading", "the model is still loading");
        header = "Retry-After", header_value = "1";
    } else {
        return;
    }
    call_refuse(exchange, route && route->dialect ? route->dialect : &OPENAI_CHAT, &error);
    if (header) exchange_add_header(exchange, header, header_value);
}

void routes_handle(void *context, Exchange *exchange) {
    const Route *route = route_find(exchange_request(exchange)->path);
    if (route) route->handle(context, route, exchange);
}
