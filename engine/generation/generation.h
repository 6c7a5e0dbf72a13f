// A request inside the engine: its validation, its tokens and how it ends. It takes no lock.
//
// It is created on any thread. While the loop has it, only the engine's thread uses it, except for
// the fields that the inbox's lock guards.
#pragma once

#include "engine/drafts/grammar_drafter.h"
#include "engine/drafts/guesses.h"
#include "engine/drafts/ngram_drafter.h"
#include "engine/fit/plan.h"
#include "engine/generation/request_group.h"
#include "engine/model/model.h"
#include "engine/sampling/chain.h"

// What generations know of their model. Only the counts change once the engine is open.
typedef struct {
    const EngineInfo *info;
    const Model *model;
    const Cache *cache; // for its shape
    Vocabulary vocabulary;
    bool no_prefix_cache, speculates;
    DraftOptions drafts;
    atomic_uint_fast64_t request_count, decode_count; // the second of pictures
} ServedModel;

typedef enum {
    GENERATION_HELD,    // until a wake
    GENERATION_ARRIVED, // for the loop to take
    GENERATION_TAKEN,   // the loop has it
    GENERATION_STALLED, // until its news are taken
    GENERATION_FINISHED,
} GenerationState;

struct Generation {
    Sequence sequence; // first, so that the scheduler's pointer is the generation's
    const ServedModel *served;
    RequestGroup *group;
    PageName root;   // that its sequence was created with
    Request request; // without what it pointed to
    double submit_seconds;
    uint64_t number; // in the order of arrival
    Steering steering;
    Chain chain;
    NgramDrafter ngram_drafter;     // if the engine speculates
    GrammarDrafter grammar_drafter; // and if there is a grammar too
    Guesses guesses;                // of the learned drafter
    Tally ngram_tally;
    Detokenizer detokenizer;
    Progress progress;
    PageName *picture_names; // for each picture, and after those for each range
    PageName salt;           // of those: the request's, whatever its adapter
    size_t sound_bytes;      // of its request's spectrogram, which is its own copy
    bool has_started;
    atomic_size_t own_bytes, unread_bytes;

    // The loop's.
    bool is_scheduled;
    bool is_parked;                  // until its pictures can be named
    int kept_draft_count;            // of the step that is being handed out
    bool has_ngram_draft;            // in that step
    bool awaits_publication;         // its end is held back until then
    bool wants_notice;               // with the next delivery
    STAILQ_ENTRY(Generation) passed; // in a list that goes between the inbox and the loop
    LIST_ENTRY(Generation) claim;    // among the listener's, if it has a sound
    bool is_outgoing;                // that list is the next delivery

    // The inbox's, under its lock.
    struct Inbox *inbox;
    GenerationState state;
    bool released, is_running;
    Progress news; // moved from `progress` after each step, and on to the caller
    TAILQ_ENTRY(Generation) link;
};

// As engine_submit says.
Generation *generation_create(ServedModel *served, const Request *request, Error *error);
void generation_free(Generation *generation);

// Brings `own_bytes` up to date.
void generation_measure(Generation *generation);
// As generation_bytes says, for any thread.
size_t generation_held_bytes(const Generation *generation);

// Before the first step, and with the sample for each wanted position. Either may set
// `progress.finish`.
void generation_start(Generation *generation);
void generation_accept(Generation *generation, int position, const Sample *sample, double seconds);
// In its place, for a request that wants a readout. No step may be under way.
void generation_read_out(Generation *generation, Device *device, int position, int output,
                         double seconds);

// For a token that was drawn. False if it is none, which fails the generation.
bool generation_add_sample(Generation *generation, const Sample *sample, double seconds);
// Appends a row of the model's readout to the progress. No step may be under way.
bool generation_add_readout(Generation *generation, Device *device, int row);

// ---- Sounds (sound.c) ----

// For generation_create. The sound's digest enters its root.
bool generation_take_sound(Generation *generation, const Request *request, Error *error);
// In place of generation_accept, with the row's logits, which it spoils. False if it drew no token.
bool generation_hear(Generation *generation, const Row *row, float *logits, double seconds);

// ---- Pictures (pictures.c) ----

// For generation_create. The sequence gets its ranges.
bool generation_place_pictures(Generation *generation, const Request *request, Error *error);
// Before it is scheduled, which it may not be without this.
void generation_name_pictures(Generation *generation, const PageName *tower_root);

// One of its group's pictures, and the first row of its features that has yet to be computed.
typedef struct {
    int picture, first_row;
} PictureNeed;

// False unless it is in a picture, or near one.
bool generation_needs_picture(const Generation *generation, PictureNeed *need);
// Lends it all rows of a picture's features, for the next step.
void generation_take_features(Generation *generation, int picture, const float *features);

static inline bool generation_draws_on_host(const Generation *generation) {
    return generation->chain.is_on_host || generation->request.sound.spectrogram;
}

static inline void generation_fail(Generation *generation, const Error *error) {
    generation->progress.finish = FINISH_ERROR;
    generation->progress.error = *error;
}
