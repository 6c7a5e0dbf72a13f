// The engine: requests in, tokens out. It holds one model on one device, and a thread that runs
// steps. This is the engine's public face; engine/requests/ has the values that cross it.
//
// The functions that create, wake, put to sleep and close an engine block, and only one of them may
// run at a time. Everything else may be called from any thread, and never waits for a step. The
// engine queues what it produces, so a slow reader holds nothing up.
#pragma once

#include "base/workers.h"
#include "engine/fit/plan.h"
#include "engine/load/checkpoint.h"
#include "engine/model/config/speech.h"
#include "engine/model/towers/tower.h"
#include "engine/requests/request.h"
#include "engine/requests/stats.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "kernels/device.h"

typedef struct Engine Engine;

typedef enum {
    SLEEP_NONE,
    SLEEP_KEEP_WEIGHTS, // level 1: the weights stay in host memory
    SLEEP_FREE_WEIGHTS, // level 2
} SleepLevel;

// Plans a model without reading its weights. The engine starts asleep. The checkpoint's tensors,
// `tokenizer` and `workers` must outlive it. Without a tokenizer the engine makes tokens but no
// text, and no token ends an answer.
Engine *engine_create(const Checkpoint *checkpoint, const Tokenizer *tokenizer, Workers *workers,
                      const EngineOptions *options, Error *error);
// An engine that is awake. If it never sleeps, the checkpoint may be closed once this returns.
Engine *engine_open(const Checkpoint *checkpoint, const Tokenizer *tokenizer, Workers *workers,
                    const EngineOptions *options, Error *error);
// Reads the weights, unless they were kept, and starts on the requests that wait. After a failure
// the engine sleeps on, at the same level unless its device has faulted. Weights that differ from
// those of the first wake are ERROR_UNAVAILABLE.
bool engine_wake(Engine *engine, Error *error);
// Holds new requests back until the next wake, lets the others finish or stall, and moves all pages
// to the store. It also takes an engine that sleeps to a deeper level. If the weights cannot be
// kept, the sleep is at level 2.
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
// NULL if the model reads only text.
const Tower *engine_tower(const Engine *engine);
// NULL unless the model hears. It then takes only requests with a sound.
const Speech *engine_speech(const Engine *engine);
// NULL without weights. Not during one of the calls that block.
Device *engine_device(const Engine *engine);
// They last as long as the engine.
const CacheLayer *engine_cache_layers(const Engine *engine, int *count);
// Whether the device has faulted since the last wake that succeeded. All requests have then ended
// with `fault`, and new ones are held back. The next sleep or wake closes the device.
bool engine_fault(Engine *engine, Error *fault);
EngineStats engine_stats(Engine *engine);
// Lists up to `most` requests, the running ones first, and returns how many.
size_t engine_list_requests(Engine *engine, RequestSummary *requests, size_t most);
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
// Whether one of a request's pictures is whole, so that a damaged one is refused before any answer
// starts. The first says at once if that is known. The second may ask the remote, and else decodes.
bool engine_knows_picture(Engine *engine, const Request *request, const Picture *picture);
bool engine_check_picture(Engine *engine, const Request *request, const Picture *picture,
                          Error *error);
// Has the engine put `tokens` into its cache when it has nothing else to do: the start of the
// prompt that is expected to follow `answered`, which has finished. They end before any picture
// that has moved. If they part from the answered tokens and `supersedes` is set, those pages may
// make room. This is only a hint: it wakes nothing, and a sleep drops it.
void engine_precompute(Engine *engine, const Generation *answered, TokenList tokens,
                       bool supersedes);
void generation_take(Generation *generation, Progress *progress);
// The host memory that it holds now, beside the pool: its tokens and tables, its grammar, and what
// waits for generation_take. What it shares with others counts by its part.
size_t generation_bytes(Generation *generation);
// Ends the caller's use of a generation. One that has not finished is cancelled within a step.
void generation_release(Generation *generation);
