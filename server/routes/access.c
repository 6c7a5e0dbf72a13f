#include "server/routes/access.h"

Caller access_identify(const Guard *guard, const Exchange *exchange) {
    Caller caller = guard_identify(guard, exchange_header(exchange, "Authorization"),
                                   exchange_header(exchange, "X-Api-Key"));
    caller.address_hash = exchange_address_hash(exchange);
    caller.may_manage =
        caller.is_admin || (!guard_has_keys(guard, KEY_API) && !guard_has_keys(guard, KEY_ADMIN) &&
                            exchange_is_local(exchange));
    return caller;
}

// ---- Web pages ----

static bool is_preflight(Exchange *exchange) {
    return !strcmp(exchange_request(exchange)->method, "OPTIONS") &&
           exchange_header(exchange, "Origin") &&
           exchange_header(exchange, "Access-Control-Request-Method");
}

bool access_answer_preflight(Exchange *exchange) {
    if (!is_preflight(exchange)) return false;
    const char *names = exchange_header(exchange, "Access-Control-Request-Headers");
    if (names && *names) exchange_add_header(exchange, "Access-Control-Allow-Headers", names);
    exchange_add_header(exchange, "Access-Control-Allow-Methods", "GET, POST, DELETE");
    exchange_add_header(exchange, "Access-Control-Max-Age", "600");
    exchange_reply(exchange, STATUS_OK, &(Buffer){0});
    return true;
}

// A page can point its own name at any address that its browser reaches, and is then of the same
// origin. It cannot know a key.
static bool check_host(const Guard *guard, Exchange *exchange, ApiError *error) {
    const char *host = exchange_header(exchange, "Host");
    if (!host || guard_has_keys(guard, KEY_API) || guard_knows_host(guard, host)) return true;
    return api_error_set(error, STATUS_FORBIDDEN, "host_not_allowed",
                         "the server does not go by the name '%.200s'; add it to --allowed-hosts",
                         host);
}

// Browsers send some POSTs without asking first, so withholding the CORS headers is not enough.
static bool check_origin(const Guard *guard, Exchange *exchange, ApiError *error) {
    const char *origin = exchange_header(exchange, "Origin");
    if (guard->settings->cors_origins) exchange_add_header(exchange, "Vary", "Origin");
    if (!origin || !*origin) return true;
    if (guard_knows_origin(guard, origin)) {
        exchange_add_header(exchange, "Access-Control-Allow-Origin", origin);
        exchange_add_header(exchange, "Access-Control-Expose-Headers", "Retry-After, X-Request-Id");
        return true;
    }
    if (guard_is_same_origin(origin, exchange_header(exchange, "Host")) ||
        (guard_has_keys(guard, KEY_API) && !is_preflight(exchange)))
        return true;
    return api_error_set(error, STATUS_FORBIDDEN, "origin_not_allowed",
                         "pages from '%.200s' may not call the server; add it to --cors-origins",
                         origin);
}

bool access_check_site(const Guard *guard, Exchange *exchange, ApiError *error) {
    return check_host(guard, exchange, error) && check_origin(guard, exchange, error);
}

// ---- Keys ----

// An admin key opens every route.
bool access_check_key(const Guard *guard, Access access, const char *path, const Caller *caller,
                      ApiError *error) {
    if (access == ACCESS_OPEN) return true;
    if (access == ACCESS_ADMIN && !caller->may_control) {
        return api_error_set(error, caller->has_key ? STATUS_FORBIDDEN : STATUS_UNAUTHORIZED,
                             "invalid_api_key", "%s needs the admin key%s", path,
                             guard_has_keys(guard, KEY_ADMIN)
                                 ? ""
                                 : ", since there are several API keys; set one with --admin-key");
    }
    if (access == ACCESS_MANAGE && !caller->may_manage) {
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
