// What the parts of turn_derive share. For this folder only.
//
// Cutting at a mark that is not there gives MISSING, and cutting that gives MISSING again, so a
// chain of cuts needs one check.
#pragma once

#include "engine/text/turn/derive.h"
#include "engine/text/turn/formats.h"

enum { MAX_MARKUP_BYTES = 256, MAX_MARKER_BYTES = 64 };

// The keys are in the order of the alphabet, since some templates sort them.
#define MARK_NUMBER_KEY "key_probe_a"
#define MARK_TEXT_KEY "key_probe_b"
#define MARK_LIST_KEY "key_probe_c"
#define MARK_NUMBER "73579"
#define MARK_TEXT "VALUE_PROBE"
#define MARK_TEXT_END "END_PROBE"
// What a template may escape in a string, or quote it for.
#define ODD_TEXT "<&\"x\\y'z\n"

#define NO_ARGUMENTS "{}"
#define TEXT_ARGUMENT "{\"" MARK_TEXT_KEY "\": \"" MARK_TEXT "\"}"
#define ODD_ARGUMENT "{\"" MARK_TEXT_KEY "\": \"" MARK_TEXT "<&\\\"x\\\\y'z\\n" MARK_TEXT_END "\"}"
#define NUMBER_ARGUMENT "{\"" MARK_NUMBER_KEY "\": " MARK_NUMBER "}"
#define TWO_ARGUMENTS                                                                              \
    "{\"" MARK_NUMBER_KEY "\": " MARK_NUMBER ", \"" MARK_TEXT_KEY "\": \"" MARK_TEXT "\"}"
#define LIST_ARGUMENT "{\"" MARK_LIST_KEY "\": [true, null, \"x\", {\"y\": 1.5}]}"

#define MISSING ((Text){NULL, 0})

typedef struct {
    const TurnSampler *sampler;
    const Tokenizer *tokenizer;
    Arena *arena;
    TurnFormat *format; // as far as it is known
    Text prompt;        // the generation prompt with thinking on; MISSING if there is none
    Text answer;        // a sample with only content
    bool failed;        // for want of memory
} Deriver;

// ---- In marks.c ----

Text render_sample(const Deriver *deriver, TurnSample sample);
Text render_calls(const Deriver *deriver, int count, const char *arguments);
// A copy that lasts as long as the format. It is empty for MISSING.
char *keep_markup(Deriver *deriver, Text text);

Text cut_before(Text text, const char *mark);
Text cut_after(Text text, const char *mark);
Text cut_between(Text text, const char *first, const char *second);
// These give MISSING unless `text` starts, or ends, with `part`.
Text without_start(Text text, Text part);
Text without_end(Text text, Text part);
Text without_blanks(Text text);

// A marker is a control token, or a word in brackets such as <call> or [CALL]. These give the one
// at that end of `text`, or an empty text.
Text first_marker(Deriver *deriver, Text text);
Text last_marker(Deriver *deriver, Text text);
// The start that both have, short of any marker in which they part.
Text shared_start(Deriver *deriver, Text text, Text other);
// All of `text` that comes before a token that ends an answer.
Text before_end_token(Deriver *deriver, Text text);

// How much of `lead`, a sample up to a mark, stands before the model's own first word.
size_t header_size(Deriver *deriver, Text lead);
// Takes the markers of an empty thought off the start, and blanks too.
Text skip_empty_thought(const Deriver *deriver, Text text);
// Takes the end of the turn off `tail`, the end of a sample. Unless `content_close` is NULL, it
// gets what only an answer with content has before that end.
Text before_turn_end(Deriver *deriver, Text tail, Text *content_close);

// ---- The steps ----

// These fill in the deriver's format, and the second needs the first's markers.
void derive_thinking(Deriver *deriver);
void derive_calls(Deriver *deriver);

// What an argument syntax finds around the arguments in a sample of TEXT_ARGUMENT.
typedef struct {
    Text after_name;  // up to the arguments
    Text after_value; // the rest of the arguments
} ArgumentEdges;

// Fills in what `format` says of arguments. False if the samples do not have this syntax.
bool derive_arguments(Deriver *deriver, ArgumentSyntax syntax, CallFormat *format,
                      ArgumentEdges *edges);
// Whether the format's grammar allows the samples' calls, and its parser reads them back.
bool verify_calls(Deriver *deriver, const CallFormat *format);
