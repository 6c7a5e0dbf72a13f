// What a GPU module gives the server: its cards, their memory, and queues of work.
//
// Work goes into lanes. Each lane runs in order, beside the others, and one thread uses it at a
// time. The functions that queue work return nothing: a context keeps its first failure, and
// `check` reports it.
#pragma once

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "kernels/gpu/launch.h"
#include "kernels/profile.h"

// A module exports its GpuDriver under this name. Raise the number when this file, launch.h or
// layout.h changes, so that a module from another build is refused.
#define GPU_DRIVER_SYMBOL pagoda_gpu_driver_8

enum { MOST_MARKS = 1 << 14, NUMERICS_BYTES = 96 };
enum { COMPUTE_LANE = 0, TRANSFER_LANE_COUNT = 16, LANE_COUNT = 1 + TRANSFER_LANE_COUNT };

typedef struct GpuContext GpuContext;
typedef struct GpuRecording GpuRecording;

typedef struct {
    char description[160];
    GpuFeatures features;           // that the card, its driver and this build all have
    int processor_count;            // or what the card is about worth in NVIDIA's
    uint64_t most_allocation_bytes; // on the card, or pinned
    bool is_software, shares_host_memory;
    Error problem; // why it cannot be used; of kind ERROR_NONE if it can

    char driver_version[96];    // a verdict on the card's kernels holds until this changes
    bool is_emulated;           // it is slow, and its times say nothing about the kernels
    bool takes_any_host_memory; // so the host's free memory is its own, page cache included
} GpuCard;

typedef struct {
    // Fills up to MODULE_CARDS, and fails if there is none. Called once.
    bool (*list)(GpuCard *cards, int *count, Error *error);
    // With some of the card's features. A card rests once its last context is closed.
    GpuContext *(*open)(int card, GpuFeatures features, Error *error);
    // Writes Device.numerics, in at most NUMERICS_BYTES.
    void (*name_numerics)(GpuContext *context, char *name);
    void (*close)(GpuContext *context);
    bool (*check)(GpuContext *context, Error *error);

    uint64_t (*free_bytes)(GpuContext *context);
    // These two return 0 if there is no room, which is not a failure of the context.
    GpuAddress (*allocate)(GpuContext *context, size_t size_bytes);
    void *(*allocate_pinned)(GpuContext *context, size_t size_bytes);
    void (*release)(GpuContext *context, GpuAddress address);
    void (*release_pinned)(GpuContext *context, void *memory);

    void (*copy_to)(GpuContext *context, int lane, GpuAddress to, const void *pinned, size_t size);
    void (*copy_from)(GpuContext *context, int lane, void *pinned, GpuAddress from, size_t size);
    void (*finish)(GpuContext *context, int lane);

    // The rest is about the compute lane.
    // Lets `copy_across` read another context's card. False if it cannot. Both may be NULL.
    bool (*reach)(GpuContext *context, GpuContext *source);
    void (*copy_across)(GpuContext *context, GpuAddress to, GpuContext *source, GpuAddress from,
                        size_t size);
    void (*launch)(GpuContext *context, const GpuLaunch *launch, GpuLoad load);
    // NULL after a failure, or if there is no memory for it.
    GpuRecording *(*record)(GpuContext *context, const GpuLaunch *launches, int count);
    void (*replay)(GpuContext *context, GpuRecording *recording, GpuLoad load);
    void (*forget)(GpuContext *context, GpuRecording *recording);
    // A mark is a number below MOST_MARKS that stands for a point in the lane, until it is set
    // again.
    void (*mark)(GpuContext *context, int mark);
    void (*wait)(GpuContext *context, int mark);
    double (*seconds_between)(GpuContext *context, int first_mark, int second_mark);
} GpuDriver;

// Takes the next word off a list that commas or blanks divide. It is empty at the list's end.
static inline Text gpu_take_word(const char **list) {
    const char *dividers = ",; \t\n", *start = *list + strspn(*list, dividers);
    *list = start + strcspn(start, dividers);
    return (Text){start, (size_t)(*list - start)};
}

// Whether PAGODA_GPU_WITHOUT has this word, for a driver that gets something wrong. features.c
// knows all the words.
static inline bool gpu_goes_without(const char *word) {
    for (const char *list = getenv("PAGODA_GPU_WITHOUT") ?: ""; *list;) {
        if (text_equal_in_any_case(gpu_take_word(&list), text_of(word))) return true;
    }
    return false;
}
