// A streamed answer reads the same whole as byte by byte.
#include <stdlib.h>

#include "server/commands/bench/reply.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool read_in_pieces(Text bytes, size_t piece_size, Query *query) {
    Reply reply;
    reply_start(&reply, query);
    Error error;
    bool ok = true;
    for (size_t at = 0; ok && at < bytes.size; at += piece_size) {
        ok = events_feed(&reply.events, text_slice(bytes, at, at + piece_size), &error);
    }
    ok = ok && reply_end(&reply, &error);
    reply_free(&reply);
    return ok;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Text bytes = {(const char *)data, size};
    Query whole = {.prompt_size = 8}, cut = whole;
    if (read_in_pieces(bytes, size, &whole) != read_in_pieces(bytes, 1, &cut) ||
        whole.generated_count != cut.generated_count || whole.cached_count != cut.cached_count ||
        whole.generated_count < 0 || whole.cached_count > whole.prompt_size) {
        abort();
    }
    return 0;
}
