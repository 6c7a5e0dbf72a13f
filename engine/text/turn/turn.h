// One turn of the assistant: optional thinking, content, and tool calls, as a model spells them.
//
//   what a template renders --derive.h--> TurnFormat
//   TurnFormat, TurnRules and TurnStart --turn_plan--> TurnPlan: a grammar, and how to read
//   the answer's text --TurnParser--> TurnPieces
//
// A format's strings belong to its chat template. A plan lives in its request's arena, and borrows
// the rules' JSON, the format and the tokenizer, so the model must stay open while it is used. It
// never changes, so parsers on any threads may share it. One thread at a time may use a parser.
#pragma once

#include "base/json.h"
#include "engine/text/tokenizer/tokenizer.h"

typedef enum {
    TOOL_CHOICE_AUTO,
    TOOL_CHOICE_NONE,
    TOOL_CHOICE_REQUIRED,
    TOOL_CHOICE_NAMED,
} ToolChoice;

typedef enum {
    RESPONSE_TEXT,
    RESPONSE_JSON_OBJECT,
    RESPONSE_JSON_SCHEMA,
    RESPONSE_GBNF,
} ResponseFormat;

// What a request asks of the turn. All zero is free text.
typedef struct {
    // NULL, or an array that is not empty, of {"type": "function", "function": {"name": ...,
    // "description": ..., "parameters": ..., "strict": ...}}, in which each name is a string.
    const Json *tools;
    ToolChoice tool_choice;
    Text tool_name; // with TOOL_CHOICE_NAMED
    bool parallel;  // there may be more than one call

    ResponseFormat response; // of the content
    const Json *schema;      // with RESPONSE_JSON_SCHEMA
    Text gbnf;               // with RESPONSE_GBNF
} TurnRules;

typedef struct CallFormat CallFormat;

typedef struct {
    Text open, close;      // all are empty if the model does not think
    Text opening, closing; // the same with the blanks that templates put around them
    // Only in the Harmony format, where each part of an answer is a message: the content's header.
    // `close` then ends any message, and `closing` goes as far as the next one's header.
    Text content_opening;
    bool close_ends_prompts; // as in Solar, where it also ends the user's message
    bool is_built_in;        // and not derived from what the template renders
} ThinkingMarkers;

static inline bool turn_has_headers(const ThinkingMarkers *markers) {
    return markers->content_opening.size > 0;
}

typedef struct {
    const CallFormat *calls; // NULL if the template shows none that can be read
    ThinkingMarkers thinking;
    Text content_open, content_close; // that the template puts around content; mostly empty
} TurnFormat;

// Hermes's, in which a model is asked to call tools that its template does not show.
const CallFormat *turn_generic_calls(void);
// Appends a call of TOOL with one PARAMETER, whose value is the string VALUE.
void turn_append_example_call(Buffer *out, const CallFormat *format);
// How the format spells arguments: "json", "tagged" or "delimited".
const char *turn_syntax_name(const CallFormat *format);
// Appends a call in the generic format.
void turn_append_generic_call(Buffer *out, Text name, const Json *arguments);
// Appends `json` on one line, with the blanks that templates write.
void turn_append_json(Buffer *out, const Json *json);

typedef enum { THINKING_NEVER, THINKING_MAY_OPEN, THINKING_IS_OPEN } ThinkingStart;

// Where the prompt leaves the model.
typedef struct {
    ThinkingStart thinking;
    // So the blanks that come first are no part of the answer. In the Harmony format, if thinking
    // is over, a header comes next; otherwise the content has begun.
    bool after_marker;
    bool has_budget; // so a thought may be closed for the model
    Text prefill;    // the content so far, which the plan borrows
} TurnStart;

// By the end of what a template has rendered.
TurnStart turn_start(const ThinkingMarkers *markers, Text prompt);

// All zero reads the whole answer as content, untouched.
typedef struct {
    // For the engine.
    Text grammar;        // GBNF, or empty
    Text grammar_prefix; // the start of its match, which the prompt ends with
    const int32_t *spelled_tokens;
    size_t spelled_token_count;

    // For the parser.
    const Tokenizer *tokenizer;
    TurnFormat format; // `calls` is NULL if no call is to be read
    ThinkingStart thinking;
    bool after_marker;
    TurnRules rules;
} TurnPlan;

static inline bool turn_may_call(const TurnRules *rules) {
    return rules->tools && rules->tool_choice != TOOL_CHOICE_NONE;
}

// On failure `*field` is "tools", "tool_choice" or "response_format".
bool turn_plan(TurnPlan *plan, TurnFormat format, const TurnRules *rules, TurnStart start,
               const Tokenizer *tokenizer, Arena *arena, const char **field, Error *error);

typedef enum { TURN_REASONING, TURN_CONTENT, TURN_CALL, TURN_ARGUMENTS } TurnPieceKind;

// Pieces come in this order: reasoning, content, and then each call followed by its arguments. A
// call that is cut short before its arguments start is no call, and comes as content.
typedef struct {
    TurnPieceKind kind;
    // Whole characters, never empty. With TURN_CALL the tool's name. The TURN_ARGUMENTS of one
    // call, joined, are a JSON object, or the start of one if the answer was cut short.
    Text text;
    Text id; // with TURN_CALL, if the model wrote one; otherwise empty
} TurnPiece;

typedef struct TurnParser TurnParser;
// The piece is valid only during the call.
typedef void TurnSink(void *context, const TurnPiece *piece);

// NULL if memory runs out. The plan must outlive the parser.
TurnParser *turn_parser_create(const TurnPlan *plan);
void turn_parser_free(TurnParser *parser);
// Says, before the last feed, that a limit ended the answer. A call at the end of a thought is then
// no call: the model might have gone on to think better of it.
void turn_parser_mark_cut(TurnParser *parser);
// Takes the next whole characters of the answer, and gives `sink` all that is certain by now.
// `is_last` releases whatever was held back. False if memory ran out.
bool turn_parser_feed(TurnParser *parser, Text text, bool is_last, TurnSink *sink, void *context);
