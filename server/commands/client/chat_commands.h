// The commands that a user types in a chat, such as /clear. They answer on standard error. For the
// main thread.
#pragma once

#include "server/commands/client/chat.h"

// True for "/set system ...", and false for a message such as "/etc/hosts is missing".
bool chat_commands_match(Text line);
// False for the command that ends the chat.
bool chat_commands_run(Chat *chat, Text line);
