// The engine: requests in, tokens out. It holds one model on one device, and a thread that runs
// steps.
//
// The functions that create, wake, put to sleep and close an engine block, and only one of them may
// run at a time. Everything else may be called from any thread, and never waits for a step. The
// engine queues what it produces, so a slow reader holds nothing up.
#pragma once

#include "base/buffer.h"
#include "base/meter.h"
#include "base/workers.h"
#include "engine/fit/shares.h"
#include "engine/kv/remote.h"
#include "engine/kv/store.h"
#include "engine/load/checkpoint.h"
#include "engine/model/cache_types.h"
#include "engine/model/readout.h"
#include "engine/text/tokenizer.h"
#include "kernels/profile.h"
#include "kernels/sampling.h"

typedef struct Engine Engine;
typedef struct Generation Generation;

enum { ENGINE_DEFAULT_PARALLEL = 64 };

// What other models claim of a place.
typedef struct {
    uint64_t pinned_bytes; // which this one may have only if it cannot fit without
    int sharer_count;      // how many may be awake at once in the rest, this one included
} Claims;

// What is asked of a model's placement. All zero leaves it to the fit.
typedef struct {
    bool limits_layers;
    int card_layer_count;         // then at most so many last layers are on cards
    int host_expert_layer_count;  // at least so many first layers have their experts on the host
    double split[MAX_SHARES - 1]; // each device's part of the layers that are not on the host
    // The most that the model may use of a card, by the card's index. The last goes for the rest.
    uint64_t card_limits_bytes[MAX_SHARES - 1];
    int card_limit_count;
    bool is_strict; // no more leaves the cards than is said here, even if it then does not fit
} PlacementWish;

// Zero, or NULL, picks the default.
typedef struct {
    // As device_open takes it, or several with commas between. "auto" is the CPU if no card helps.
    const char *device;
    PlacementWish placement;
    const char *quantize;   // the format that float weights are given on load
    const char *pooling;    // as readout_read takes it
    int context_size;       // the longest sequence; by default the model's own limit
    int parallel;           // the most sequences that run at once
    int batch_rows;         // the most tokens in one step
    size_t kv_memory_bytes; // the page pool
    CacheChoice cache;      // what pages keep; by default f16
    bool no_prefix_cache;   // never start from another request's pages
    bool speculates;        // computes guessed tokens beside streams, which changes only the speed
    uint64_t memory_bytes;  // what models may use of the host's; by default all that is free
    uint64_t spare_bytes;   // more of it, which this one may have only if it cannot fit without
    uint64_t card_limit_bytes; // the most that they may use of any card
    Claims claims[PLACE_COUNT];
    Store *store;   // where pages go when they leave the device; it must outlive the engine
    Remote *remote; // where they are shared, if there is a store too; the same goes for it
    Meter *meter;   // follows each reading of the weights; and for it
    // Called on any thread when engine_fault has news. It must be quick, and not call the engine.
    void (*on_fault)(void *context);
    void (*on_turn_end)(void *context); // likewise, when engine_turn_is_over becomes true
    void *context;
} EngineOptions;

// The memory of a place, when the model was planned.
typedef struct {
    uint64_t place_bytes;  // what all models may use there
    uint64_t shared_bytes; // what it was planned to share of that, with `sharer_count - 1` others
    int sharer_count;
} Budget;

typedef struct {
    const char *architecture;     // "llama"
    char device[16 * MAX_SHARES]; // "cpu:avx2", or the shares' with commas between
    Placement placement;
    int layer_count;
    const char *format; // the format of most weight bytes
    int context_size, trained_context_size, parallel;
    int32_t vocabulary_size;
    uint64_t parameter_count, weight_bytes, work_bytes;
    size_t page_count, page_bytes;
    size_t least_page_count; // for one longest sequence
    bool forgets;            // it has windows or a recurrence, so a hit cannot end just anywhere
    bool generates;          // tokens
    bool is_encoder;         // it computes each prompt whole, in one step, and keeps no pages
    Readout readout;
    int adapter_count;
    double kv_bits;              // for each key or value, on average
    Budget budgets[PLACE_COUNT]; // for the places of its shares
} EngineInfo;

// The most that an engine holds of a place while it is awake, or of all if that is negative.
static inline uint64_t engine_awake_bytes(const EngineInfo *info, int place) {
    return footprint_bytes(placement_footprint(&info->placement, place), info->page_count);
}

static inline bool engine_is_in(const EngineInfo *info, int place) {
    return engine_awake_bytes(info, place) > 0;
}

typedef enum {
    SLEEP_NONE,
    SLEEP_KEEP_WEIGHTS, // level 1: the weights stay in host memory
    SLEEP_FREE_WEIGHTS, // level 2
} SleepLevel;

// Bucket i counts the times up to HISTOGRAM_FIRST_SECONDS * 2^i that no earlier bucket has, and the
// last one all that are left.
#define HISTOGRAM_FIRST_SECONDS 0.001
enum { HISTOGRAM_BUCKETS = 21 };

typedef struct {
    uint64_t counts[HISTOGRAM_BUCKETS];
    double sum_seconds;
} Histogram;

typedef struct {
    size_t running_count, waiting_count;
    size_t held_count;    // those of the waiting that came during a sleep, and need a wake
    size_t stalled_count; // neither running nor waiting: they go on once they are read
    size_t used_page_count, cached_page_count; // the rest are free
    size_t shared_page_count;                  // those of the used that several requests hold
    uint64_t step_count, preemption_count;
    uint64_t ahead_step_count;     // those that were submitted while another was under way
    uint64_t computed_token_count; // rows that went through the model
    uint64_t prompt_token_count, cached_token_count; // of all prompts, and of those the cache's
    uint64_t generated_token_count;
    uint64_t drafted_token_count, kept_draft_count; // rows for guesses, and those that were right
    Histogram first_token;                          // seconds from engine_submit
    Histogram token_gap;                            // seconds between two tokens of an answer
} EngineStats;

// How far a request has come. The counts are of tokens, as in Progress.
typedef struct {
    uint64_t number; // in the order of arrival, from 0
    bool is_running;
    double submit_seconds; // by clock_seconds
    size_t prompt_count, cached_count, computed_count, generated_count;
    uint64_t caller; // as in its Request
} RequestGlance;

// All zero changes nothing. They apply in this order, after the biases and before the sampling.
typedef struct {
    // Divides a positive logit, and multiplies a negative one, of each token among the last
    // `repetition_window` of prompt and answer. 1 is neutral too, and a window of 0 is all of them.
    float repetition;
    int repetition_window;
    float frequency; // taken from a token's logit for each time that it is in the answer
    float presence;  // taken once, if it is in the answer
} Penalties;

typedef struct {
    int32_t token;
    float bias; // added to its logit; -INFINITY bans the token
} TokenBias;

// Thinking: the text between `open` and `close`, at the start of an answer. No stop string applies
// to it, or to the blanks around it. After `budget` tokens of it the engine writes `close` itself,
// and the answer goes on. With an empty `close` there is no thinking.
typedef struct {
    Text open, close;
    Text closing;       // if not empty, written instead: `close` with the blanks around it
    bool starts_open;   // the prompt ends inside it
    bool starts_closed; // or just after it
    bool has_headers;   // the answer is Harmony messages, and `close` ends each
    int budget;         // negative for no limit
} ThinkingLimit;

// The engine copies all that a request points to.
typedef struct {
    const int32_t *prompt;
    size_t prompt_size;
    int max_tokens; // negative: until the context is full; 0 only reads the prompt
    Sampling sampling;
    uint64_t seed;
    int choice; // which of several answers to one seed this is
    // NULL, or a generation, not yet released, of a request that differs only in prompt and choice.
    // Siblings share their copies, and count as one when places and time are divided.
    const Generation *sibling;
    int adapter;        // which of the checkpoint's, counted from 1; 0 for none
    bool wants_readout; // of the prompt, in place of an answer; `max_tokens` must be 0
    size_t second_part; // where the second text starts, if the prompt is a pair
    Penalties penalties;
    const TokenBias *biases;
    size_t bias_count;
    // GBNF that the answer has to follow, or empty. While the grammar does not let the answer end,
    // stop strings and stop tokens do not end it either, so FINISH_STOP means that it is whole.
    Text grammar;
    Text grammar_prefix; // the start of the grammar's match, which the answer goes on from
    bool stops_anywhere; // stop strings apply after all, whatever the grammar says
    ThinkingLimit thinking;
    const int32_t *stop_tokens; // these end the answer as an end token does
    size_t stop_token_count;
    const int32_t *spelled_tokens; // control tokens that are to appear in the text all the same
    size_t spelled_token_count;
    const Text *stops;
    size_t stop_count;
    bool ignore_eos;
    bool score_prompt; // also report the log probability of each prompt token but the first
    uint64_t caller;   // who sent it; callers share the places and the prompt rows evenly
    int priority;      // among one caller's requests, the lower go first
    // If not 0, a generation stalls while more than this waits for generation_take: it gives up its
    // place, and the next take queues it again.
    size_t unread_limit_bytes;
    Text cache_salt;  // requests with different salts share no pages
    bool skips_cache; // no later request will have its salt, so its pages stay on the device
    // If not 0, a later prompt is likely to part from this one after so many tokens. What it needs
    // to resume there is kept in the cache, however long ago it was computed.
    size_t turn_start;
    bool waits_for_store; // it ends only once its pages are in the remote, or cannot get there
    bool report_prompt;   // each step through the prompt counts as news
    // Called on the engine's thread when generation_take has news. It must be quick, and must not
    // call the engine. It is not called once generation_release has returned.
    void (*notify)(void *context);
    // If set, called on the engine's thread with the logits behind each Sample, in order.
    void (*inspect_logits)(void *context, const float *logits);
    void *context;
} Request;

typedef enum { FINISH_NONE, FINISH_STOP, FINISH_LENGTH, FINISH_ERROR } FinishReason;

// What a generation has produced. Start from zeroes, and free with progress_free.
typedef struct {
    // generation_take appends to these four; the caller may empty them between calls.
    Buffer text;    // whole UTF-8, without control tokens or any part of a stop string
    Buffer samples; // a Sample for each generated token, the one that ended the answer included
    Buffer prompt_samples; // with `score_prompt`, a Sample for each prompt token but the first
    Buffer readout;        // with `wants_readout`, its floats, neither normalized nor squashed
    // It overwrites the rest.
    size_t cached_count;    // prompt tokens that came from the prefix cache
    size_t computed_count;  // prompt tokens that are done, the cached ones included
    size_t generated_count; // tokens so far
    // By clock_seconds, and 0 until then: the first step that worked on it, its first and last
    // token.
    double start_seconds, first_token_seconds, last_token_seconds;
    FinishReason finish;
    int stop_index; // with FINISH_STOP: which of the request's stops ended it, or -1 for a token
    Error error;    // with FINISH_ERROR
} Progress;

// Plans a model without reading its weights. The engine starts asleep. The checkpoint's tensors,
// `tokenizer` and `workers` must outlive it. Without a tokenizer the engine makes tokens but no
// text, and no token ends an answer.
Engine *engine_create(const Checkpoint *checkpoint, const Tokenizer *tokenizer, Workers *workers,
                      const EngineOptions *options, Error *error);
// An engine that is awake. If it never sleeps, the checkpoint may be closed once this returns.
Engine *engine_open(const Checkpoint *checkpoint, const Tokenizer *tokenizer, Workers *workers,
                    const EngineOptions *options, Error *error);
// Reads the weights, unless they were kept, and starts on the requests that wait. After a failure
// the engine sleeps on, at the same level unless its device has faulted.
bool engine_wake(Engine *engine, Error *error);
// Holds new requests back until the next wake, lets the others finish, and moves all pages to the
// store. It also takes an engine that sleeps to a deeper level. If the weights cannot be kept, the
// sleep is at level 2.
void engine_sleep(Engine *engine, SleepLevel level);
// The level of an engine that sleeps. Not during one of the calls that block.
SleepLevel engine_sleep_level(const Engine *engine);
// The sleep that is under way, or the next one, waits for no request: they go on after the wake.
// `with_held`, those that wait for a wake already stop counting as held, like the others.
void engine_pause(Engine *engine, bool with_held);
// Starts a turn, for models that share memory by time. It is over after `step_count` steps, not
// counting those that repeat what a sleep has lost, so every turn gets its requests further. The
// engine then goes on as before, until it is paused. 0 is a turn without end.
void engine_start_turn(Engine *engine, int step_count);
bool engine_turn_is_over(Engine *engine);
// Ends all requests with `error`, within a step.
void engine_abort(Engine *engine, const Error *error);
// Every generation must have been released.
void engine_close(Engine *engine);

const EngineInfo *engine_info(const Engine *engine);
// They last as long as the engine.
const CacheLayer *engine_cache_layers(const Engine *engine, int *count);
// Whether the device has faulted since the last wake that succeeded. All requests have then ended
// with `fault`, and new ones are held back. The next sleep or wake closes the device.
bool engine_fault(Engine *engine, Error *fault);
EngineStats engine_stats(Engine *engine);
// Lists up to `most` requests, the running ones first, and returns how many.
size_t engine_glance(Engine *engine, RequestGlance *requests, size_t most);
// Adds what only grows: the counts of steps and tokens, and the histograms.
void engine_stats_add_counts(EngineStats *sum, const EngineStats *part);
// Steps add to `profile`, which is one for each share, from now on; NULL stops that. Call it, and
// read them, while idle.
void engine_profile(Engine *engine, Profile *profile);

// Queues a request. A prompt that leaves no room for one more token is ERROR_CONTEXT_FULL; an empty
// one, a token id outside the vocabulary or a faulty grammar is ERROR_INVALID. Requests with equal
// prompts that are submitted together compute them once.
Generation *engine_submit(Engine *engine, const Request *request, Error *error);
// Whether a grammar compiles, so that a caller can tell its faults from the prompt's. What it
// compiles is kept for engine_submit.
bool engine_check_grammar(Engine *engine, Text grammar, Error *error);
void generation_take(Generation *generation, Progress *progress);
// The host memory that it holds now, beside the pool: its tokens and tables, its grammar, and what
// waits for generation_take. What it shares with others counts by its part.
size_t generation_bytes(Generation *generation);
// Ends the caller's use of a generation. One that has not finished is cancelled within a step.
void generation_release(Generation *generation);
void progress_free(Progress *progress);
