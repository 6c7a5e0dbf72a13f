// What a caller asks of an engine, and what comes back. One thread at a time.
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "engine/media/picture.h"
#include "engine/requests/sampler_order.h"
#include "engine/text/line_limit.h"
#include "kernels/ops/sampling.h"

// A request that an engine has taken.
typedef struct Generation Generation;

// All zero changes nothing. They apply in this order, after the biases and before the sampling.
typedef struct {
    // Divides a positive logit, and multiplies a negative one, of each token among the last
    // `repetition_window` of prompt and answer. 1 is neutral too, and a window of 0 is all of them.
    float repetition;
    int repetition_window;
    float frequency; // taken from a token's logit for each time that it is in the answer
    float presence;  // taken once, if it is in the answer
} Penalties;

// DRY ("don't repeat yourself") penalizes a token that would go on with a repeat. If the last n
// tokens have come before, and n is at least `allowed_length`, the token that followed them then
// loses multiplier * base ^ (n - allowed_length).
typedef struct {
    float multiplier; // 0 turns it off
    float base;       // below 1 means DRY_DEFAULT_BASE
    int allowed_length;
    int window; // how many of the last tokens it searches; -1 is all, and 0 turns it off
    // No repeat reaches back over one of these, which have 1 to DRY_MAX_BREAKER_BYTES bytes.
    const Text *breakers;
    size_t breaker_count;
    bool has_breakers; // or else they are a line break, a colon, a quote and an asterisk
} Dry;

#define DRY_DEFAULT_BASE 1.75
enum { DRY_MAX_BREAKERS = 256, DRY_MAX_BREAKER_BYTES = 256 };

// The cuts that only the host makes; Sampling has the devices' own. All zero cuts nothing.
typedef struct {
    // Keeps the tokens whose surprise is nearest to the expected one, up to this probability.
    float typical_p;
    float top_n_sigma; // keeps the logits within so many standard deviations of the highest
    // XTC ("exclude top choices"): with this probability, it drops the tokens whose probability
    // reaches the threshold, but for the least likely of them.
    float xtc_probability, xtc_threshold;
    int min_keep; // typical, top-p, min-p and XTC leave at least so many tokens
} Cuts;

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

// A picture in a prompt. Its features take the place of the tokens in one or more ranges.
typedef struct {
    Picture picture;
    Layout layout;         // as tower_lay_out gives it
    const int32_t *starts; // of the ranges, each of which has tower_range_tokens
    int range_count;
} PromptPicture;

// Up to 30 seconds of sound, for a model that hears. The prompt is then the start token, after any
// text that came before. The engine adds the language and the task, and draws by Whisper's rules:
// of all that steers a draw, only the temperature and the seed count. Another try finds the sound
// encoded if it is submitted before the last one is released.
typedef struct {
    const float *spectrogram; // [SPEECH_FRAMES][mel_count], padded with silence; NULL for no sound
    int32_t language;         // its token, or 0 to have it detected
    bool translates;          // into English
    bool has_timestamps;      // its text comes in segments between timestamp tokens
    // For each Sample, the readout gets the row that drew it: [alignment head][SPEECH_POSITIONS]
    // scores of cross-attention, before the softmax.
    bool wants_scores;
} SoundWindow;

// The engine copies all that a request points to.
typedef struct {
    const int32_t *prompt;
    size_t prompt_size;
    int max_tokens; // negative: until the context is full; 0 only reads the prompt
    Sampling sampling;
    uint64_t seed;
    int choice; // which of several answers to one seed this is
    // NULL, or a generation, not yet released, of a request that differs only in prompt and choice.
    // Siblings share their copies, and count as one when a caller's places are divided.
    const Generation *sibling;
    const PromptPicture *pictures; // in order; they come before the prompt's last token
    size_t picture_count;
    SoundWindow sound;
    int adapter;          // which of the checkpoint's, counted from 1; 0 for none
    bool wants_readout;   // of the prompt, in place of an answer; `max_tokens` must be 0
    size_t second_part;   // where the second text starts, if the prompt is a pair
    size_t pooling_start; // the first token that the mean counts, or that is taken as the first
    Penalties penalties;
    Dry dry;
    Cuts cuts;
    SamplerOrder samplers;
    // With `sampling.logprobs`, a drawn token's Sample has the log probabilities that it was drawn
    // with, after all steering and samplers, and lists only tokens that could have been drawn.
    bool reports_final_probabilities;
    int min_tokens;        // no end token, stop token or stop string ends a shorter answer
    const Text *bad_words; // the answer never has their tokens, with or without a space before
    size_t bad_word_count;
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
    LineLimit lines; // it ends the answer with FINISH_LENGTH
    bool ignore_eos;
    bool score_prompt; // also report the log probability of each prompt token but the first
    uint64_t caller;   // who sent it; callers share the places and the prompt rows evenly
    int priority;      // among one caller's requests, the lower go first
    // If not 0, it goes on with work that began then, by clock_seconds. If a sleep has kept the
    // engine's requests since, it joins those, and asks for no wake.
    double work_start_seconds;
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
    size_t cached_count;                    // prompt tokens that came from the prefix cache
    size_t computed_count;                  // prompt tokens that are done, the cached ones included
    size_t generated_count;                 // tokens so far
    size_t drafted_count, kept_draft_count; // tokens that were guessed ahead, and those that held
    // By clock_seconds, and 0 until then: the first step that worked on it, its first and last
    // token.
    double start_seconds, first_token_seconds, last_token_seconds;
    // Of a sound, once `is_heard`: the token of its language, which is 0 for a model that knows
    // only English, and the probability that nobody speaks. That counts as news.
    bool is_heard;
    int32_t language;
    float silence_probability;
    FinishReason finish;
    int stop_index; // with FINISH_STOP: which of the request's stops ended it, or -1 for a token
    Error error;    // with FINISH_ERROR
} Progress;

// Copies a request's pictures, with their files, to `arena`. NULL if memory runs out.
const PromptPicture *request_keep_pictures(const Request *request, Arena *arena);

// Appends the buffers of `from`, empties them, and copies the rest.
void progress_move(Progress *to, Progress *from);
// Of what its buffers hold.
size_t progress_bytes(const Progress *progress);
void progress_free(Progress *progress);
