// A call: one request to a model, from its body to its last byte.
//
//   a job      the loop          a job      the loop   a job     the loop, or a job if it is long
//   name ----> wait for model -> prepare -> admit ---> submit -> take, write, send; and again
//
// Only the `prepare` step has the parsed body. What differs between routes is their CallKind. A
// response that is stored has one more job between `write` and `send`, which saves it. A
// transcription submits requests as it goes, so one job, `advance`, stands for submit, take and
// write.
//
// A call frees itself. It ends at once, whatever it is doing, if its client leaves or if it loses
// its share of a limit. One in the background has a Task in place of a client. For the loop's
// thread, except that a job has the call's second half to itself.
#pragma once

#include "server/api/form.h"
#include "server/api/inputs.h"
#include "server/http/caller.h"
#include "server/http/http.h"
#include "server/routes/calls.h"
#include "server/routes/recording.h"

enum { CALL_MAX_TEXT_BYTES = 16 << 20 }; // of a body, apart from its pictures

typedef struct Call Call;

// A function that fails sets the call's error. A kind that generates nothing has only `prepare`.
typedef struct {
    // In a job. Keeps what it needs in the call's arena and `state`, since `scratch` is freed with
    // the body. Either it sets `generation_count`, or it writes the whole reply to `output`.
    void (*prepare)(Call *call, const Json *body, Arena *scratch);
    Limit limit; // which its generations count against
    // In a job: a generation's request, but for what the call itself knows.
    Request (*request)(const Call *call, size_t index);
    // Takes the engine's news. Returns about how many bytes `write` would make of it, or 0 if there
    // is nothing to write yet.
    size_t (*take)(Call *call);
    // Maybe in a job. Appends to `output`, and sets `is_complete` after the last byte.
    void (*write)(Call *call);
    size_t write_factor; // the memory that it takes for each byte that it makes
    // Only for a stream: appends an event that is not the engine's to `output`.
    void (*write_event)(Call *call, const Event *event);
    // These get a `state` that is not NULL.
    size_t (*held_bytes)(const void *state);           // beside the arena's
    void (*describe)(const void *state, Buffer *note); // for the log
    void (*free)(void *state);
    void (*after_answer)(Call *call); // NULL, or for when it has sent the whole of one
    const char *model_alias;          // NULL, or another field that may name the model
    const InputsRoute *inputs_route;  // of a kind that makes readouts
    // NULL, or in place of `request`, `take` and `write`. In a job: at the start, and after each
    // news. Its `generation_count` is only its places in the queue.
    void (*advance)(Call *call);
    bool takes_audio; // its body is a form with a recording, and it counts against LIMIT_AUDIO
} CallKind;

// What gets a call's reply in place of a client, until the call is complete or abandoned. With
// STATUS_OK it finds the next bytes in the call's `output`; with another, only its `error`.
typedef struct {
    void (*take)(void *context, Call *call, Status status);
    void *context;
} Sink;

typedef enum {
    CALL_NAMING,
    CALL_RESCANNING,
    CALL_OPENING,
    CALL_PREPARING,
    CALL_SUBMITTING,
    CALL_RUNNING
} CallStage;

struct Call {
    Calls *calls;
    const Dialect *dialect; // in whose shape it is refused
    double start_seconds;
    Caller caller;
    Catalog *catalog; // retained
    Slot *slot;
    const OpenModel *model; // once it is the slot's user

    Exchange *exchange; // NULL once the client has left, and in the background
    Task *task;         // in the background
    Sink sink;          // or zeroes
    bool is_abandoned;  // by its client or its task
    CallStage stage;
    Claim claims[LIMIT_COUNT];
    // Why it must end: a claim was refused, another request has taken one, or an abort has come.
    ApiError loss;
    Waiter waiter;
    bool is_listed; // `waiter` is on its slot's list
    RescanWaiter rescan;
    bool may_rescan; // once, for a model that the catalog lacks or that is about to be opened
    Job job;
    bool has_job;
    bool is_blocked;       // its client has yet to read what was streamed
    uint64_t abort_count;  // the slot's, when it was submitted
    atomic_bool has_begun; // the engine has had news for it
    atomic_bool is_due;    // it has news that `advance` has yet to take
    size_t parse_bytes;    // what it may take to prepare the body
    uv_async_t news;       // from the engine, or from whoever else moves it on
    uv_timer_t keepalive;  // of a stream that has nothing to say

    // The second half.
    const CallKind *kind; // which `prepare` may replace, before it has a state
    Buffer body;          // until it is prepared
    Form form;            // of audio, whose fields become the body
    const CatalogEntry *entry;
    int adapter;               // as a Request counts it
    double keep_alive_seconds; // NAN if the request names none, or its caller may not set it
    bool keeps_model;          // for that time, though it has no generation
    Defaults defaults;
    Arena arena;
    void *state; // the kind's own
    Generation **generations;
    size_t generation_count;
    const char *prompt_field; // to blame for a prompt that the engine refuses, or NULL
    const char *content_type; // of a whole reply that is not JSON, or NULL
    bool streams, is_complete;
    Buffer output;
    Recording recording;
    ApiError error;
};

// Takes the exchange's body, and replies in the end.
void call_start(Calls *calls, Exchange *exchange, const Caller *caller, const Dialect *dialect,
                const CallKind *kind);
// The same in two steps, between which a call without a client gets its body, and its task or sink.
Call *call_create(Calls *calls, const Caller *caller, const Dialect *dialect, const CallKind *kind);
void call_begin(Call *call);
// It ends soon, and says nothing more.
void call_abandon(Call *call);
// Adds what the call knows: the adapter, the caller and whom to notify.
void call_sign_request(Call *call, Request *request);
// In a job. If that is in an earlier lane, this fails, and the job starts again in `lane`.
bool call_has_reached(Call *call, Lane lane);
// For a body with too much text. Sets the call's error, and returns false.
bool call_refuse_size(Call *call);
