// Learns a TurnFormat from a chat template. The template renders small samples in which each text
// is a word that no template has, a mark. What stands between the marks is the format's markup:
//
//   <|assistant|><think>THOUGHT_PROBE</think><call>name_probe_a(key_probe_b='VALUE_PROBE')</call>
//
// A format of calls counts only if its grammar and its parser read the samples back. One thread at
// a time may derive with an arena.
#pragma once

#include "engine/text/turn/turn.h"

#define MARK_THOUGHT "THOUGHT_PROBE"
#define MARK_CONTENT "ANSWER_PROBE"
// Call 0 is of the tool MARK_TOOL "a" and has the id MARK_ID "a", and so on.
#define MARK_TOOL "name_probe_"
#define MARK_ID "IDPROBEx"

typedef enum {
    SAMPLE_LAST,          // the assistant's message ends the conversation
    SAMPLE_BEFORE_USER,   // the user answers it
    SAMPLE_BEFORE_RESULT, // the first call's result follows it
    SAMPLE_PROMPT,        // there is the generation prompt in its place
    SAMPLE_ABSENT,        // there is nothing in its place
} SamplePlace;

// The user's message and then one of the assistant.
typedef struct {
    SamplePlace place;
    const char *content; // or NULL
    bool has_thought;    // MARK_THOUGHT
    bool turns_thinking_off;
    int call_count;
    const char *arguments; // of each call, as JSON with the blanks of turn_append_json
} TurnSample;

typedef struct {
    // All that the template writes after the words of the user's first message. It is empty if the
    // template refuses the sample, and must last until turn_derive returns.
    Text (*render)(void *context, const TurnSample *sample);
    void *context;
    Text source, source_with_tools; // of the template's two variants, which may be the same
    bool has_short_ids;
} TurnSampler;

// What cannot be found stays empty. The format lives in `arena`. Fails only for want of memory.
bool turn_derive(TurnFormat *format, const TurnSampler *samples, const Tokenizer *tokenizer,
                 Arena *arena, Error *error);
