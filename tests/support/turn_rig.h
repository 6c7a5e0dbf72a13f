// Takes a chat request to its prompt and plan, and tries answers against them, with no model. It
// uses the small tokenizer, from one thread.
#pragma once

#include "server/api/prompt.h"

// Start from zeroes, and free it whether or not it opened.
typedef struct {
    Arena arena;
    Prompter prompter;
    Query query;
    Buffer tokens; // int32_t
    ApiError error;
} TurnRig;

// Before all else, gives the tokenizer more control tokens, as small_tokenizer_create_with does.
void turn_rig_add_markers(char *const *markers, int count);
ChatTemplate *turn_rig_load_template(const char *path, Error *error);
// `body` is an object.
bool turn_rig_open(TurnRig *rig, const ChatTemplate *chat, const Json *body);
void turn_rig_free(TurnRig *rig);

// Whether the plan's grammar takes `answer` as a whole one. Sets `error` if the grammar is refused.
bool turn_rig_allows(const TurnRig *rig, Text answer, Error *error);
// The same, with a control token wherever one is spelled. The plan must have the engine spell each.
bool turn_rig_allows_tokens(const TurnRig *rig, Text answer, Error *error);
// Appends what the parser makes of the UTF-8 `answer`: a JSON array with [kind, text, id] for each
// run of pieces. Cuts it into feeds of up to `most_bytes`, drawn from `seed`; with 0, not at all.
void turn_rig_read(const TurnRig *rig, Text answer, size_t most_bytes, uint64_t seed, Buffer *out);
// Whether several ways to cut `answer` all give what it gives uncut.
bool turn_rig_reads_alike(const TurnRig *rig, Text answer);
// Whether each way to cut it in two does.
bool turn_rig_reads_halves_alike(const TurnRig *rig, Text answer);
