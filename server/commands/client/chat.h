// A conversation with one model: its messages, its options, and the streaming of each answer to
// the terminal. A chat owns its memory, and borrows the connection and the name. For the main
// thread.
#pragma once

#include "config/settings.h"
#include "server/commands/client/connection.h"

typedef struct {
    Connection *connection;
    const char *model; // NULL for a server's only one
    bool is_verbose, hides_thinking;
    Buffer system;   // the system prompt
    cJSON *messages; // the user's and the model's, in turn
    cJSON *options;  // further fields of each request
} Chat;

// Takes the flags that concern requests. Close the chat even if this fails.
bool chat_open(Chat *chat, const Settings *settings, Error *error);
void chat_close(Chat *chat);

// Takes over `value`. NULL leaves the field to the server again.
void chat_set_option(Chat *chat, const char *field, cJSON *value);
// `format` is "json", or a JSON schema.
bool chat_set_format(Chat *chat, Text format, Error *error);
void chat_clear(Chat *chat);
// Prints the answer to standard output as it comes. If it is cut short, the conversation keeps what
// has come; if nothing has, it forgets the prompt. Old messages make room for new ones.
bool chat_ask(Chat *chat, Text prompt, Error *error);
