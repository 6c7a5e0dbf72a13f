// The queues between an engine's callers and its thread. Requests and commands go in, and each
// generation's progress, its `news`, comes out. Each function takes and releases the one lock, and
// none waits for a step.
#pragma once

#include <pthread.h>

#include "engine/generation/forecast.h"
#include "engine/requests/stats.h"

typedef STAILQ_HEAD(, Generation) GenerationQueue; // by `passed`
typedef TAILQ_HEAD(, Generation) GenerationList;   // by `link`

// What the loop is to do.
typedef struct {
    enum { ENGINE_ASLEEP, ENGINE_AWAKE, ENGINE_DRAINING } phase;
    bool pausing, closing;
    uint64_t abort_below; // generations with lower numbers are to end with `abort_error`
    Error abort_error;
    Error fault; // of the device, which then gets no more work; it stays until a wake succeeds
    Profile *profile;
} LoopCommands;

typedef struct Inbox {
    void (*on_fault)(void *context), (*on_turn_end)(void *context);
    void *context;

    pthread_mutex_t lock; // for what follows
    pthread_cond_t changed, fell_asleep;
    bool has_changed; // since the loop last took its commands
    LoopCommands commands;
    GenerationList lists[GENERATION_FINISHED], cancelled; // the first by state
    size_t counts[GENERATION_FINISHED];
    ForecastList forecasts;
    uint64_t submitted_count;
    double kept_seconds; // when all requests were paused, or 0 if there was a wake since
    int turn_steps_left;
    bool turn_is_over;
    EngineStats stats; // without the generations that the loop does not have
} Inbox;

void inbox_init(Inbox *inbox, const EngineOptions *options);

// ---- For any thread. Most do as their namesakes in engine.h say. ----

void inbox_submit(Inbox *inbox, Generation *generation);
void inbox_take_news(Generation *generation, Progress *progress);
void inbox_release(Generation *generation);
void inbox_submit_forecast(Inbox *inbox, Forecast *forecast);

void inbox_wake(Inbox *inbox);
// Waits until the loop has fallen asleep. False if it slept already.
bool inbox_sleep(Inbox *inbox);
void inbox_pause(Inbox *inbox, bool with_held);
void inbox_abort(Inbox *inbox, const Error *error);
void inbox_close(Inbox *inbox);
void inbox_set_profile(Inbox *inbox, Profile *profile);
void inbox_start_turn(Inbox *inbox, int step_count);
// If `error` is the device's first fault, ends all requests and starts a sleep.
void inbox_note_fault(Inbox *inbox, const Error *error);
// Has the loop look around again.
void inbox_nudge(Inbox *inbox);

bool inbox_turn_is_over(Inbox *inbox);
bool inbox_fault(Inbox *inbox, Error *fault);
EngineStats inbox_stats(Inbox *inbox);
size_t inbox_list_requests(Inbox *inbox, RequestSummary *requests, size_t most);

// ---- For the loop ----

// The generations and forecasts that have arrived are the loop's from now on, and those that were
// cancelled are its to free. An abort is handed over once, with all that it concerns.
void inbox_take_commands(Inbox *inbox, LoopCommands *commands, GenerationQueue *arrived,
                         GenerationQueue *cancelled, ForecastList *forecasts);
bool inbox_has_changed(Inbox *inbox);
// Until something has changed, or for at most so long if that is not 0.
void inbox_wait(Inbox *inbox, double seconds);

// What the loop has done since its last delivery.
typedef struct {
    // Those with new `progress`. One that is not scheduled, and awaits no publication, is the
    // loop's no more: it has finished or stalled.
    GenerationQueue generations;
    EngineStats stats;   // the counts are to be added, and the rest is as of now
    int turn_step_count; // the steps that count towards a turn
    bool is_asleep;      // the loop has just fallen asleep
} Delivery;

// Hands all of it out at one moment, and empties it.
void inbox_deliver(Inbox *inbox, Delivery *delivery);
// Calls its `inspect_logits`, unless it has been released.
void inbox_show_logits(Generation *generation, const float *logits);
