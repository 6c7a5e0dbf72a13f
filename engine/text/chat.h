// Turns a conversation into a prompt with the model's own Jinja chat template.
//
// A template never changes once loaded: any number of threads may render with it at once.
#pragma once

#include "engine/load/checkpoint.h"

typedef struct ChatTemplate ChatTemplate;

typedef struct {
    const Json *messages;  // an array of objects, as the template is to see them
    const Json *tools;     // an array, or NULL
    const Json *variables; // an object of further template variables, or NULL
    bool add_generation_prompt;
} ChatInput;

// The caller starts from zeroes and frees both.
typedef struct {
    Buffer text;
    Buffer from_user; // one byte for each byte of `text`, non-zero if it came from the ChatInput
} ChatPrompt;

// Loads the file at `override_path` or, if that is NULL, the checkpoint's own template. If the
// model has none, fails with ERROR_NOT_FOUND. `bos` and `eos` become bos_token and eos_token.
ChatTemplate *chat_template_load(const Checkpoint *checkpoint, const char *override_path, Text bos,
                                 Text eos, Error *error);
void chat_template_free(ChatTemplate *chat);

// Whether the template's source names `role`, as in "developer".
bool chat_template_knows_role(const ChatTemplate *chat, const char *role);
// What the template itself refuses, with raise_exception, is ERROR_INVALID with its message.
bool chat_template_render(const ChatTemplate *chat, const ChatInput *input, ChatPrompt *prompt,
                          Error *error);
