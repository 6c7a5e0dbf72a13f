// What Ollama gives to a Go template, in Jinja: its fields, its functions, and the frame that calls
// it for a conversation. It is for go_template.c, on any thread.
#pragma once

#include "base/buffer.h"

// The fields that decide how a template is called.
typedef struct {
    bool messages, response, think, think_level;
} GoUses;

// A call is `open`, the first argument, `after_first`, the others with `between`, and `close`.
typedef struct {
    const char *name;
    int least_count, most_count; // of arguments; a most of 0 is no limit
    const char *open, *after_first, *between, *close;
} GoFunction;

// The key under which a field such as "ToolCalls" is found, or NULL. Notes it in `uses`.
const char *go_frame_key(Text field, GoUses *uses);
const GoFunction *go_frame_function(Text name);
void go_frame_write_call(const GoFunction *function, const char **arguments, int count,
                         Buffer *out);
// `body` has the root's value in `v.s0`, and may use `show` and `is_last`.
void go_frame_write(Text body, GoUses uses, Buffer *out);
