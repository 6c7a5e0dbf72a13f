// Whole replies, for the loop's thread.
#pragma once

#include "server/api/api.h"
#include "server/http/http.h"

// Deletes `tree`.
void reply_json(Exchange *exchange, cJSON *tree);
// {"success": true}
void reply_success(Exchange *exchange);
// In the dialect's shape, with the headers that its status calls for.
void reply_error(Exchange *exchange, const Dialect *dialect, const ApiError *error);
// For a stream that has long been quiet: a comment, or a blank before its next line of JSON.
void reply_keep_alive(Exchange *exchange, const Dialect *dialect);
void reply_out_of_memory(Exchange *exchange, const Dialect *dialect);
