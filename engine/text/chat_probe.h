// Finds a template's traits. Only chat.c calls this, before it shares the template.
#pragma once

#include "engine/text/chat.h"

// `source_with_tools` is that of the variant that renders tools. The traits' format lives in
// `arena`. Fails only for want of memory.
bool chat_probe(const ChatTemplate *chat, Text source_with_tools, const Tokenizer *tokenizer,
                Arena *arena, ChatTraits *traits, Error *error);
