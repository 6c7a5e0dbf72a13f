// The words that teach tools to a model whose template has none. Small models are sensitive to
// each of them, so measure a change with tests/bench/tool_choice.py. Any thread may call these.
#pragma once

#include "engine/text/turn/turn.h"

// Appends the description of `tools`, and of how to call them, to a system message, which may be
// empty.
void generic_append_tools(Buffer *system, const Json *tools, const CallFormat *format);
// Appends a result in its block, which its text cannot close.
void generic_append_result(Buffer *out, Text result);
// Follows a turn's results. Without it, a small model repeats the block instead of answering.
Text generic_request_for_answer(void);
