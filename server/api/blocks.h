// An answer as a list of blocks: its reasoning, its text, and each of its calls, in that order.
// Anthropic calls them content blocks, and the Responses API output items. A stream opens each,
// adds to it and closes it before the next.
//
// A block borrows from the reply's only choice. One thread at a time may work on a reply.
#pragma once

#include "server/api/api.h"

typedef enum { BLOCK_REASONING, BLOCK_TEXT, BLOCK_CALL } BlockKind;

typedef struct {
    BlockKind kind;
    size_t index;
    Text text;            // so far; of a call, its arguments
    const ToolCall *call; // with BLOCK_CALL
} Block;

size_t blocks_count(const Reply *reply);
Block blocks_get(const Reply *reply, size_t index);

typedef struct {
    void (*open)(const Reply *reply, const Block *block, Buffer *out);
    void (*add)(const Reply *reply, const Block *block, Text text, Buffer *out);
    void (*close)(const Reply *reply, const Block *block, Buffer *out);
} BlockWriter;

// Writes what one of a choice's events does to the blocks. `opened_count` starts at 0.
void blocks_write(const BlockWriter *writer, const Reply *reply, const Event *event,
                  size_t *opened_count, Buffer *out);

// In these dialects every object has a `type`, and that of an event is also its name in the stream.
cJSON *blocks_create_typed(const char *type);
// Deletes `event`.
void blocks_write_sse(cJSON *event, Buffer *out);
