// What every dialect of the API translates to and from: a Query in, and Events out.
//
//   body --Dialect.read--> Query --prompt_build--> the engine --answer_write--> Events --> Dialect
//
// Nothing under server/api knows HTTP or threads. A query lives in its request's arena, and any one
// thread at a time may work on a request.
#pragma once

#include "base/json.h"
#include "engine/engine.h"

typedef enum {
    STATUS_OK = 200,
    STATUS_BAD_REQUEST = 400,
    STATUS_UNAUTHORIZED = 401,
    STATUS_NOT_FOUND = 404,
    STATUS_WRONG_METHOD = 405,
    STATUS_TOO_LARGE = 413,
    STATUS_SERVER_ERROR = 500,
    STATUS_UNAVAILABLE = 503,
} Status;

// An Error as a client is told of it. Start from zeroes.
typedef struct {
    Status status;    // 0 while nothing has failed
    const char *code; // "context_length_exceeded"
    char param[96];   // the field at fault, as in "messages[2].role", or empty
    Error cause;
} ApiError;

typedef struct {
    // The prompt is a conversation, or else token ids, or else text.
    const Json *messages; // as a chat template is to see them
    const Json *template_variables;
    bool add_generation_prompt;
    const int32_t *tokens;
    size_t token_count;
    Text text;

    Request request; // a dialect fills all but the prompt and the callbacks
    bool stream, include_usage;
    bool echo; // the answer starts with the prompt
} Query;

// What all parts of one reply have in common.
typedef struct {
    const Query *query;
    const Tokenizer *tokenizer;
    const char *model;
    int64_t created; // Unix time
    char id[48];
} Reply;

typedef struct {
    Sample sample;
    bool has_logprob; // an echoed prompt's first token has none
    size_t offset;    // in characters, from the start of the answer
} ScoredToken;

typedef struct {
    size_t prompt_count, cached_count, generated_count;
    double prompt_seconds;     // until the first token
    double generation_seconds; // from the first token to the last
} Usage;

// An answer is EVENT_START, any number of EVENT_TEXT, and then one of the last two.
typedef enum { EVENT_START, EVENT_TEXT, EVENT_FINISH, EVENT_ERROR } EventKind;

typedef struct {
    EventKind kind;
    Text text;                 // EVENT_TEXT: whole characters
    const ScoredToken *tokens; // EVENT_TEXT, if log probabilities were asked for
    size_t token_count;
    FinishReason finish;   // EVENT_FINISH
    Usage usage;           // EVENT_FINISH
    const ApiError *error; // EVENT_ERROR
} Event;

typedef struct {
    const char *id_prefix;
    // `body` is an object. The query's seed is a random one, to keep if the body names none.
    bool (*read)(const Json *body, Arena *arena, Query *query, ApiError *error);
    // Appends the server-sent events for one Event.
    void (*write_event)(const Reply *reply, const Event *event, Buffer *out);
    // Appends a reply that is not streamed, from all of its text and its EVENT_FINISH.
    void (*write_whole)(const Reply *reply, const Event *text, const Event *finish, Buffer *out);
    void (*write_error)(const ApiError *error, Buffer *out);
} Dialect;

// These return false, like error_set. api_error_from picks status and code by the kind of cause.
bool api_error_set(ApiError *error, Status status, const char *code, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
bool api_error_from(ApiError *error, const Error *cause, const char *param);
bool api_error_memory(ApiError *error);

bool query_read(Query *query, const Dialect *dialect, Text body, Arena *arena, ApiError *error);
// The field to blame for a prompt that is refused.
const char *query_prompt_field(const Query *query);

// Makes `object` a copy of itself in which `key` is `value`. Members that are null are left out.
bool api_set_member(Arena *arena, Json *object, const char *key, Json value, ApiError *error);
// Appends `item`, or deletes it if that fails.
void api_append(cJSON *array, cJSON *item);
