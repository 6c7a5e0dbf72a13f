// What every dialect of the API translates to and from: a Query in, and Events out.
//
//   body --Dialect.read--> Query --prompt_build--> the engine --answer_write--> Events --> Dialect
//
// Nothing under server/api knows HTTP or threads. A query lives in an arena, and any one
// thread at a time may work on a request.
#pragma once

#include "base/json.h"
#include "engine/engine.h"
#include "engine/text/turn/turn.h"
#include "server/api/defaults.h"
#include "server/api/picture_list.h"

typedef enum {
    STATUS_OK = 200,
    STATUS_NO_CONTENT = 204,
    STATUS_NOT_MODIFIED = 304,
    STATUS_MOVED = 307,
    STATUS_BAD_REQUEST = 400,
    STATUS_UNAUTHORIZED = 401,
    STATUS_FORBIDDEN = 403,
    STATUS_NOT_FOUND = 404,
    STATUS_WRONG_METHOD = 405,
    STATUS_TOO_LARGE = 413,
    STATUS_WRONG_ENCODING = 415,
    STATUS_BUSY = 429,
    STATUS_SERVER_ERROR = 500,
    STATUS_NOT_IMPLEMENTED = 501,
    STATUS_UNAVAILABLE = 503,
} Status;

// An Error as a client is told of it. Start from zeroes.
typedef struct {
    Status status;    // 0 while nothing has failed
    const char *code; // "context_length_exceeded"
    char param[96];   // the field at fault, as in "messages[2].role", or empty
    Error cause;
    // Of a prompt that is too long, or else 0. It may have more tokens than were counted.
    size_t prompt_count;
    int context_size;
} ApiError;

// ---- The query ----

enum {
    QUERY_MAX_CHOICES = 128,      // of all prompts together
    QUERY_MAX_LOGPROBS = 1 << 21, // of all choices together, with those of the likeliest tokens
};

typedef struct {
    Text name, text;
} InfillFile;

// What makes a prompt the prefix of a text whose middle is asked for.
typedef struct {
    Text suffix;
    const InfillFile *files; // other code, for the model to read first
    size_t file_count;
    const char *field; // to blame if the model cannot do this
} Infill;

// A prompt that is no conversation: token ids, or else text.
typedef struct {
    const int32_t *tokens;
    size_t token_count;
    Text text;
    const Infill *infill; // or NULL; never with `echo`
} RawPrompt;

typedef enum { THINKING_DEFAULT, THINKING_ON, THINKING_OFF } Thinking;

// A dialect receives it filled with the server's defaults, and changes what the body names.
typedef struct {
    int32_t vocabulary_size;    // which every token id in the body has to be below
    const Tokenizer *tokenizer; // or NULL, and then no field can give text in place of ids

    // A conversation, in OpenAI's chat shape. Each message has a `role` and a string `content`, and
    // may have `reasoning_content`, `tool_call_id`, or `tool_calls` with parsed `arguments`.
    const Json *messages;
    PictureList pictures; // whose markers are in the contents
    const Json *template_variables;
    bool add_generation_prompt;
    bool opens_new_turn; // even after a last message of the assistant's, which is else continued
    bool has_prefill;    // the answer goes on from text of the last message
    TurnRules rules;
    const Json *client_tools; // all of them as the client spells them, if its reply needs that
    // For /infill, `repeated` is the array of paths that its reply is to have.
    const Json *repeated;  // members of the body that its reply repeats, each printed as a string
    TurnPlan plan;         // prompt_build makes it from the rules
    Text reasoning_effort; // the client's word, or empty
    Thinking thinking;
    int thinking_budget; // in tokens; negative for no limit
    ThinkingPlace thinking_place;

    TokenList earlier_tokens; // which go before its prompt, as far as they fit
    Text go_template;         // in place of the model's template, or empty

    // Without a conversation, one or more prompts.
    const RawPrompt *prompts;
    size_t prompt_count; // 1 for a conversation

    Text requested_model; // the client's name for it, if its reply repeats that
    int choice_count;     // answers to each prompt
    Request request;      // but for the prompt, `choice`, the callbacks, and what `plan` decides
    bool has_max_tokens;  // the server's default for it was chosen, so it beats a dialect's
    bool stream, include_usage;
    bool echo;       // each answer starts with its prompt
    bool count_only; // nothing is generated: write_whole gets no choices, only the prompt's count

    bool reports_token_ids;   // choices and events have their `token_ids`
    bool has_n_probs;         // log probabilities were asked for in llama-server's way
    bool has_prompt_logprobs; // choices have their `prompt_samples`; never in a stream
    int prompt_top_count;     // the likeliest tokens that the reply lists for each of those
    bool timings_per_token;   // the reply's `usage` is kept up to date for each event
    bool is_verbose;          // the reply shows its prompt

    // For llama-server's own dialects.
    int slot_id;           // which the reply repeats
    size_t settings_bytes; // about how many each answer takes to repeat the request's settings
    bool sums_counts;      // each answer shows the whole reply's counts, and not its own

    bool truncates;     // a prompt that does not fit is cut, and not refused
    bool was_truncated; // prompt_build sets these two
    int context_size;
} Query;

// ---- The reply ----

typedef struct {
    Sample sample;
    bool has_logprob; // an echoed prompt's first token has none
    size_t offset;    // in characters, from the start of the answer
} ScoredToken;

typedef struct {
    char id[48];
    Buffer name;
    Buffer arguments; // JSON text
} ToolCall;

typedef enum {
    ENDING_NONE,
    ENDING_STOP,       // by an end token or a stop token
    ENDING_STOP_TEXT,  // by a stop string
    ENDING_TOOL_CALLS, // by either, after calls
    ENDING_LENGTH,
} Ending;

// Of a choice, or of the whole reply. There a prompt counts once, however many answers it has.
typedef struct {
    size_t prompt_count, cached_count;
    size_t generated_count, reasoning_count; // the second is part of the first
    size_t drafted_count, kept_draft_count;  // likewise
    double prompt_seconds;                   // until the first token
    double generation_seconds;               // from the first token to the last
} Usage;

// One answer, as far as its events have gone: it already holds the event that is being written.
typedef struct {
    Buffer reasoning, content;
    Buffer calls;  // ToolCall
    Buffer tokens; // ScoredToken, if log probabilities were asked for and nothing is streamed
    Ending ending;
    Text stop;   // with ENDING_STOP_TEXT
    Usage usage; // but for `reasoning_count`
    TokenList prompt;
    Buffer prompt_samples; // a Sample for each of its tokens but the first, if the query asks
    Buffer token_ids;      // int32_t, with the end token, if the query asks
} Choice;

// Why a long prompt has missed the cache: where it parts from an earlier one of its caller.
typedef struct {
    enum { MISS_NONE, MISS_NO_PARTING, MISS_IN_MESSAGE, MISS_IN_TOOL, MISS_IN_TEXT } kind;
    size_t index;      // of the message or tool
    const char *field; // of the message
    // In characters of the prompt, from the start of that field, of the tool's name, or of the
    // text. It is negative in what the template writes before those.
    int64_t offset;
    size_t shared_count; // the tokens that both prompts start with
} CacheMiss;

typedef struct {
    const Query *query;
    const Tokenizer *tokenizer;
    const char *model;
    int64_t created;      // Unix time
    double start_seconds; // when the request came, by clock_seconds
    char id[48];

    Choice *choices; // by prompt, and then by answer
    size_t choice_count;
    Usage usage;    // `prompt_count` is known from the start, and the rest at the end
    CacheMiss miss; // from the first token on
    void *state;    // the dialect's own, `state_size` bytes that start as zeroes
} Reply;

// A stream opens with EVENT_START, and closes with EVENT_END or EVENT_ERROR. The events between
// belong to one choice each. Its reasoning comes first, then its text, and then each call with its
// arguments. Only an EVENT_TEXT that is empty may come anywhere.
typedef enum {
    EVENT_START,
    EVENT_PROGRESS,  // through the prompt, if request.report_prompt is set
    EVENT_REASONING, // more reasoning
    EVENT_TEXT,      // more content; empty only if there are `tokens` or `token_ids`
    EVENT_CALL,      // a tool call begins: its id and name are whole
    EVENT_ARGUMENTS, // more of its arguments
    EVENT_FINISH,    // the choice has its `ending`
    EVENT_END,       // all have, and the reply has its `usage`
    EVENT_ERROR,
} EventKind;

typedef struct {
    size_t total_count, cached_count, done_count;
    double seconds;
} PromptProgress;

typedef struct {
    EventKind kind;
    size_t choice;             // an index into the reply's `choices`
    Text text;                 // EVENT_REASONING, EVENT_TEXT, EVENT_ARGUMENTS: whole characters
    const ScoredToken *tokens; // EVENT_TEXT, if log probabilities were asked for
    size_t token_count;
    const ToolCall *call; // EVENT_CALL, EVENT_ARGUMENTS: the choice's last one
    size_t call_index;
    PromptProgress progress; // EVENT_PROGRESS
    const ApiError *error;   // EVENT_ERROR
    TokenList token_ids;     // EVENT_TEXT: those generated since the last one, if the query asks
} Event;

typedef struct {
    const char *id_prefix, *call_id_prefix; // "chatcmpl-", "call_"
    size_t state_size;
    // `body` is an object.
    bool (*read)(const Json *body, Arena *arena, Query *query, ApiError *error);
    // Appends what a stream has for one Event.
    void (*write_event)(const Reply *reply, const Event *event, Buffer *out);
    // Appends a reply that is not streamed, once all of its choices have ended.
    void (*write_whole)(const Reply *reply, Buffer *out);
    void (*write_error)(const ApiError *error, Buffer *out);
    // It follows the query's `thinking_place`, and so takes reasoning and text in any order.
    bool has_thinking_place;
    bool streams_lines; // of JSON, in place of server-sent events
} Dialect;

// These return false, like error_set. api_error_from picks status and code by the kind of cause.
bool api_error_set(ApiError *error, Status status, const char *code, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
bool api_error_from(ApiError *error, const Error *cause, const char *param);
bool api_error_memory(ApiError *error);
// After api_error_from. It does nothing unless the cause is a full context.
bool api_error_add_counts(ApiError *error, const Error *cause, size_t prompt_count,
                          int context_size);

// An object, or NULL.
const Json *api_parse_body(Text body, Arena *arena, ApiError *error);

// A call's arguments are JSON inside a string on the wire, and templates expect the object itself.
// Those that a model once got wrong stay the string that they are.
Json api_parse_arguments(const Json *spelled, Arena *arena, ApiError *error);

// What a body that names nothing would ask for. It borrows from `defaults`, and has `seed` unless
// they fix one.
Query query_create(const Defaults *defaults, uint64_t seed, int32_t vocabulary_size);
bool query_read(Query *query, const Dialect *dialect, const Json *body, Arena *arena,
                ApiError *error);
// Once its prompts are built: copies what the engine and the reply need to `arena`, and forgets the
// rest, so that the body and the arena that it was read in can go. A conversation's `messages` are
// then empty. The request's salt is left to the caller. False if memory runs out.
bool query_keep(Query *query, Arena *arena);
// Holds a reply with log probabilities to QUERY_MAX_LOGPROBS of them, by lowering the limit on its
// answers' tokens. Refuses it if the `prompt_count` tokens that it scores leave no room.
bool query_limit_logprobs(Query *query, size_t prompt_count, ApiError *error);
// The field to blame for a prompt, or a grammar, that is refused.
const char *query_prompt_field(const Query *query);
const char *query_grammar_field(const Query *query);

// Makes `object` a copy of itself in which `key` is `value`. Members that are null are left out.
bool api_set_member(Arena *arena, Json *object, const char *key, Json value, ApiError *error);
// An array or object in the arena, whose `count` items are the caller's to fill, or NULL.
Json *api_create_list(Arena *arena, JsonKind kind, size_t count, Json **items, ApiError *error);
// An array in the arena of copies of `given`, which are the caller's to change, or NULL.
Json *api_copy_list(Arena *arena, const Json *given, size_t count, Json **items, ApiError *error);
// Points `*json`, unless it is NULL, at a copy that borrows nothing. False if memory runs out.
bool api_keep_json(Arena *arena, const Json **json);
// Whether a message's role is one of `roles`, as in "system|developer".
bool api_has_role(const Json *message, const char *roles);
// Appends `item`, or deletes it if that fails.
void api_append(cJSON *array, cJSON *item);
// Through six digits, so that 0.7 is not shown as 0.699999988.
void api_add_float(cJSON *object, const char *key, float value);
// All of a choice's content and tokens, as one event.
Event api_choice_event(const Reply *reply, size_t index);
// Appends one server-sent event, and deletes `data`. `name` may be NULL.
void api_write_sse(const char *name, cJSON *data, Buffer *out);
