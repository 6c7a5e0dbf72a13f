// An engine's options, and the plan that fit.h makes from them: placement, context and memory.
// Plain values, for any thread.
#pragma once

#include "base/meter.h"
#include "engine/drafts/options.h"
#include "engine/fit/shares.h"
#include "engine/kv/remote.h"
#include "engine/kv/store.h"
#include "engine/model/cache_types.h"
#include "engine/model/config/readout.h"

enum { ENGINE_DEFAULT_PARALLEL = 64, ENGINE_DEFAULT_SPEECH_PARALLEL = 16 };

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
    double card_share; // the most that it may use of what is free on each card; 0 is all
    bool is_strict;    // no more leaves the cards than is said here, even if it then does not fit
} PlacementOptions;

// Zero, or NULL, picks the default.
typedef struct {
    // As device_open takes it, or several with commas between. "auto" is the CPU if no card helps.
    const char *device;
    PlacementOptions placement;
    const char *quantize; // the format that float weights are given on load
    const char *pooling;  // as readout_read takes it
    // The files with the model's tower, or NULL. They are the engine's to rest and reopen, and must
    // outlive it.
    Checkpoint *tower;
    bool needs_tower;        // otherwise a tower that is unusable, or does not fit, is left out
    int most_picture_tokens; // by default the model's own, up to TOWER_USUAL_MOST_TOKENS
    int context_size;        // the longest sequence; by default the model's own limit
    Stretch stretch;         // of RoPE, in place of the files'
    int parallel;            // the most sequences that run at once
    int batch_rows;          // the most tokens in one step
    size_t kv_memory_bytes;  // the page pool
    CacheChoice cache;       // what pages keep; by default f16
    bool no_prefix_cache;    // never start from another request's pages
    bool speculates;         // computes guessed tokens beside streams, which changes only the speed
    DraftOptions drafts;     // if it does
    bool wakes_often;        // so that nothing may slow its wakes unasked
    uint64_t memory_bytes;   // what models may use of the host's; by default all that is free
    uint64_t spare_bytes;    // more of it, which this one may have only if it cannot fit without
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
    bool generates;          // tokens, from tokens alone
    bool is_encoder;         // it computes each prompt whole, in one step, and keeps no pages
    Readout readout;
    int adapter_count;
    DraftKind drafter;
    uint64_t drafter_bytes;      // of its weights, which `weight_bytes` includes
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
