// Turns what the engine has produced for each choice into Events, and has a dialect write them. One
// thread at a time.
#pragma once

#include "server/api/api.h"

// The engine's side of one choice.
typedef struct {
    const int32_t *prompt;
    size_t prompt_size;
    Progress progress; // the caller fills it with generation_take

    TurnParser *parser;
    bool has_begun;        // the first text is out, or the echo
    size_t next_offset;    // in characters
    size_t reported_count; // of the prompt's tokens
    size_t sent_id_count;  // of the choice's `token_ids`
    bool may_think;        // the marker that closes thinking has not come yet
    size_t thinking_count; // the tokens until it does
    Buffer thinking_tail;  // their last few bytes
    bool has_thought;      // there was text in them
    bool is_thought_open; // the content has a thought's opening marker, and not yet its closing one
} Strand;

// The caller fills the first group, the reply up to its id, and leaves the rest zero.
typedef struct {
    const Dialect *dialect;
    Reply reply;
    uint64_t id_state; // random bits, for the ids of tool calls

    Strand *strands; // one for each of the reply's choices
} Answer;

// `prompts` has the int32_t tokens of each of the query's prompts, and must outlive the answer, as
// must the arena. False if memory runs out. Either way, call answer_free.
bool answer_open(Answer *answer, const Buffer *prompts, Arena *arena);
void answer_free(Answer *answer);

// Why a choice has failed, or NULL.
const Error *answer_failure(const Answer *answer);
// Whether the engine is done with every choice.
bool answer_is_complete(const Answer *answer);
Usage answer_usage(const Answer *answer);
// How many tokens answer_write would work through.
size_t answer_sample_count(const Answer *answer);
// About how many bytes it would write; never 0.
size_t answer_write_bytes(const Answer *answer);
// The memory of its choices, beside the arena's.
size_t answer_held_bytes(const Answer *answer);
// Writes a stream's news, or the whole reply once it is complete, and empties the buffers of each
// `progress`. No choice may have failed.
void answer_write(Answer *answer, Buffer *out);
