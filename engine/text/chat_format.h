// Says what was found in a chat template: how its model spells calls, thoughts and content. Any
// thread may call these.
#pragma once

#include "engine/text/chat.h"

// An object for /props, or NULL if memory runs out.
cJSON *chat_format_describe(const ChatTemplate *chat);
// Writes one line about the model of this name.
void chat_format_log(const ChatTemplate *chat, const char *name);
