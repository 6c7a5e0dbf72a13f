#include "server/routes/reply.h"

void reply_json(Exchange *exchange, cJSON *tree) {
    Buffer body = {0};
    json_print(tree, &body);
    exchange_reply(exchange, STATUS_OK, &body);
}

void reply_success(Exchange *exchange) {
    cJSON *reply = cJSON_CreateObject();
    cJSON_AddTrueToObject(reply, "success");
    reply_json(exchange, reply);
}

void reply_error(Exchange *exchange, const Dialect *dialect, const ApiError *error) {
    if (error->status == STATUS_UNAUTHORIZED)
        exchange_add_header(exchange, "WWW-Authenticate", "Bearer");
    if (error->status == STATUS_BUSY || error->status == STATUS_UNAVAILABLE)
        exchange_add_header(exchange, "Retry-After", "1");
    Buffer body = {0};
    dialect->write_error(error, &body);
    // The message stays out of the log, because it may quote the request.
    exchange_note(exchange, "%s%s%s", error->code, *error->param ? " in " : "", error->param);
    exchange_reply(exchange, error->status, &body);
}

void reply_keep_alive(Exchange *exchange, const Dialect *dialect) {
    Buffer comment = {0};
    buffer_append_text(&comment, dialect->streams_lines ? TEXT(" ") : TEXT(": keep-alive\n\n"));
    exchange_stream(exchange, &comment, false);
}

void reply_out_of_memory(Exchange *exchange, const Dialect *dialect) {
    ApiError error;
    api_error_memory(&error);
    reply_error(exchange, dialect, &error);
}
