// Turns a conversation into a prompt with the model's own Jinja chat template.
//
// A template never changes once loaded: any number of threads may render with it at once.
#pragma once

#include "engine/load/checkpoint.h"
#include "engine/text/effort.h"
#include "engine/text/turn/turn.h"

typedef struct ChatTemplate ChatTemplate;

typedef struct {
    const Json *messages;  // an array of objects, as the template is to see them
    const Json *tools;     // an array, or NULL
    const Json *variables; // an object of further template variables, or NULL
    bool add_generation_prompt;
    size_t step_limit; // 0 for the usual one
} ChatInput;

// The caller starts from zeroes and frees both.
typedef struct {
    Buffer text;
    Buffer from_user; // an Origin for each byte of `text`
} ChatPrompt;

// Kimi's id of a call, from the tool's name and the call's number in the conversation.
#define NAMED_ID "functions.%.*s:%zu"

enum { CHAT_MAX_MARKERS = 64 };

// What a template shows of a conversation and how it wants to be given it, as found at load by
// rendering small ones.
typedef struct {
    TurnFormat format;
    bool shows_system;             // at the start
    bool forgets_system;           // unless the last message is the user's
    bool shows_late_system;        // in its place
    bool shows_repeated_roles;     // and does not insist that user and assistant take turns
    bool hides_calls_with_content; // unless that is null
    bool shows_tools, shows_calls, shows_parallel_calls, shows_results;
    bool wants_argument_text; // and not an object
    bool wants_null_content;  // beside calls, and not an empty string
    bool wants_short_ids;     // nine letters and digits
    bool wants_named_ids;     // as in NAMED_ID, since it shows a call's id in place of its name
    // Earlier thinking is read from this member of a message, or from a part of its content, as in
    // {"type": "thinking", "thinking": ...}, or not at all.
    const char *reasoning_key;
    bool wants_thinking_part;
    // What it does with content beside calls.
    bool refuses_content_with_thought;
    bool shows_content_late;     // after the results, where it ends the turn
    const char *thinking_switch; // the variable that turns thinking on and off, or NULL
    // It writes the marker that opens a thought without being given one. One that only knows the
    // markers, to strip them perhaps, may belong to a model that never thinks.
    bool expects_thinking;
    EffortSet efforts; // that it takes as `reasoning_effort`; empty if it takes any word
    // The markers that it writes which are added tokens, but no control tokens. Its source may not
    // spell them as tags: some are built from parts, and some have no brackets.
    Text markers[CHAT_MAX_MARKERS];
    size_t marker_count;
} ChatTraits;

// Which template to load. All zero is the checkpoint's own.
typedef struct {
    const char *path;   // of a file
    const char *typed;  // Jinja, or a name from named_templates.h
    bool prefers_named; // to the checkpoint's own, if one resembles that
} ChatChoice;

// If the choice is the checkpoint's own and it has none, fails with ERROR_NOT_FOUND. `bos` and
// `eos` become bos_token and eos_token. The tokenizer tells which markers are tokens, and is not
// kept.
ChatTemplate *chat_template_load(const Checkpoint *checkpoint, ChatChoice choice, Text bos,
                                 Text eos, const Tokenizer *tokenizer, Error *error);
void chat_template_free(ChatTemplate *chat);
// About what it takes of memory; 0 for NULL.
size_t chat_template_bytes(const ChatTemplate *chat);

Text chat_template_source(const ChatTemplate *chat);
const ChatTraits *chat_template_traits(const ChatTemplate *chat);
// The format in which the model is asked to call tools: the template's own, or the generic one.
const CallFormat *chat_template_calls(const ChatTemplate *chat);
// Whether its calls are written by a prelude, as in call_prelude.h.
bool chat_template_has_prelude(const ChatTemplate *chat);
// Whether the template's source names `role`, as in "developer".
bool chat_template_knows_role(const ChatTemplate *chat, const char *role);
// What the template itself refuses, with raise_exception, is ERROR_INVALID with its message.
bool chat_template_render(const ChatTemplate *chat, const ChatInput *input, ChatPrompt *prompt,
                          Error *error);
