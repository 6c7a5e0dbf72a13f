// Learns what a chat template needs by rendering small conversations with it, so that no model has
// to be known by name. Only chat.c calls this, while it loads the template.
#pragma once

#include "engine/text/chat.h"

// Fills all of `traits` but the format. Fails only if memory runs out.
bool chat_probe(const ChatTemplate *chat, ChatTraits *traits, Error *error);
