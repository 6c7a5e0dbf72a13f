#include "server/routes/dispatch.h"

#include <limits.h>
#include <stdio.h>

#include "server/api/form.h"
#include "server/api/ollama.h"
#include "server/api/openai.h"
#include "server/routes/reply.h"
#include "server/routes/rescanning.h"

// ---- Refusing ----

static const Dialect *route_dialect(const Route *route) {
    return route && route->dialect ? route->dialect : &OPENAI_CHAT;
}

static bool route_takes_audio(const Route *route) {
    return route && route->of_model && route->of_model->takes_audio;
}

static void refuse(Exchange *exchange, const ApiError *error) {
    const HttpRequest *request = exchange_request(exchange);
    bool is_ollamas = text_starts_with(text_of(request->path), TEXT("/api/"));
    reply_error(exchange, is_ollamas ? &OLLAMA_CHAT : route_dialect(routes_find(request, NULL)),
                error);
}

void dispatch_refuse(void *context, Exchange *exchange, HttpExcess excess, size_t wanted_bytes) {
    const Routes *routes = context;
    bool is_audio = route_takes_audio(routes_find(exchange_request(exchange), NULL));
    ApiError error;
    if (excess == HTTP_BODY_TOO_LARGE) {
        api_error_set(&error, STATUS_TOO_LARGE, "request_too_large",
                      "the request's body is larger than the limit of %zu bytes",
                      is_audio ? HTTP_MAX_UPLOAD_BYTES : HTTP_MAX_BODY_BYTES);
    } else {
        calls_refuse(routes->calls, is_audio ? LIMIT_AUDIO : LIMIT_MEMORY, wanted_bytes, &error);
    }
    refuse(exchange, &error);
}

// ---- Before the body ----

// A path that has no route needs a key too.
static bool check_key(const Guard *guard, const Route *route, const Caller *caller,
                      ApiError *error) {
    return access_check_key(guard, route ? route->access : ACCESS_KEY, route ? route->path : "",
                            caller, error);
}

static bool check_route(const Routes *routes, const Route *route, Exchange *exchange,
                        ApiError *error) {
    const HttpRequest *request = exchange_request(exchange);
    if (!route) return routes_refuse_path(request->path, error);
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
    return !routes->is_draining || routes_refuse_for_stopping(error);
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

// The larger limits of an upload are only for a request that has passed all other checks.
static bool admit_upload(const Routes *routes, Exchange *exchange, ApiError *error) {
    if (!form_read_boundary(exchange_header(exchange, "Content-Type"), &(FormBoundary){0}, error))
        return false;
    calls_size_audio_memory(routes->calls);
    exchange_expect_upload(exchange);
    return true;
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

void dispatch_admit(void *context, Exchange *exchange) {
    const Routes *routes = context;
    if (!take_prefix(routes, exchange)) return;
    const Route *route = routes_find(exchange_request(exchange), NULL);
    Caller caller = access_identify(routes->guard, exchange);
    exchange_set_caller(exchange, caller_id(&caller));
    ApiError error;
    bool ok = access_check_site(routes->guard, exchange, &error);
    if (ok && access_answer_preflight(exchange)) return; // which carries no key
    if (!ok || !check_key(routes->guard, route, &caller, &error) ||
        !check_route(routes, route, exchange, &error) || !check_encoding(exchange, &error) ||
        (route_takes_audio(route) && !admit_upload(routes, exchange, &error)))
        refuse(exchange, &error);
}

// ---- With the body ----

static void dispatch_to_handler(void *context, Exchange *exchange) {
    const Routes *routes = context;
    const HttpRequest *request = exchange_request(exchange);
    Text id = TEXT("");
    const Route *route = routes_find(request, &id);
    ApiError error;
    if (!route) return;
    // Again, since a reload may have taken the key away while the body came.
    Caller caller = access_identify(routes->guard, exchange);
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

void dispatch_handle(void *context, Exchange *exchange) {
    const Routes *routes = context;
    const Route *route = routes_find(exchange_request(exchange), NULL);
    if (route && route->rescans) {
        rescanning_start(routes->slots, exchange, dispatch_to_handler, context);
    } else {
        dispatch_to_handler(context, exchange);
    }
}
