// Who has sent a request, and whether its host, origin and key let it in. It keeps nothing. For the
// loop's thread.
#pragma once

#include "server/api/api.h"
#include "server/http/guard.h"
#include "server/http/http.h"

// What a route asks of its caller.
typedef enum {
    ACCESS_KEY, // an API key, if the server has any
    ACCESS_OPEN,
    ACCESS_ADMIN,  // `may_control`
    ACCESS_MANAGE, // `may_manage`
} Access;

Caller access_identify(const Guard *guard, const Exchange *exchange);
// Checks Host and Origin, and adds the reply's CORS headers.
bool access_check_site(const Guard *guard, Exchange *exchange, ApiError *error);
// False, with nothing done, unless the request is a browser's preflight.
bool access_answer_preflight(Exchange *exchange);
// `path` is for the error.
bool access_check_key(const Guard *guard, Access access, const char *path, const Caller *caller,
                      ApiError *error);
