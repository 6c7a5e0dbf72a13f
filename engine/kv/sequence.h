// A sequence: tokens, of which some are computed, and the pages that hold those.
//
// It is created on any thread, and belongs to the scheduler's from when it is added there.
#pragma once

#include <sys/queue.h>

#include "engine/kv/memory.h"
#include "engine/kv/states.h"
#include "kernels/device.h"

// The pool, and the groups whose pages it holds.
typedef struct {
    PagePool pool;
    const CacheGroup *groups;
    int group_count; // without that of a memory
    int memory_page_count;
    int state_page_count; // of a recurrent state
    int short_context;    // the program's
    // Whether a lower tier has a page. NULL if there is none.
    bool (*is_stored)(void *context, const PageName *name, int group);
    void (*keep_stored)(void *context, const PageName *name,
                        int group); // a while longer; may be NULL
    void *context;
} Cache;

// What a pool needs for one longest sequence, with the capacity's rows and states.
uint64_t cache_least_pages(const Program *program, const Capacity *capacity, int context_size);

// Makes the cached pages and snapshots with these names the next to be evicted, the last name's
// first. Returns how many pages that is.
int cache_demote(Cache *cache, const PageName *names, int count);

typedef struct {
    PageRecord wanted;
    PageRecord evicted; // what the page holds until it is filled, if that is not NO_PAGE
    bool is_filled;
} FetchedPage;

// The pages of one hit, some of which are on their way up from a lower tier. The fetch holds them
// itself, so the sequence that asked for them may leave meanwhile.
typedef struct {
    FetchedPage *items;
    int count;
} Fetch;

typedef TAILQ_HEAD(SequenceList, Sequence) SequenceList;

// What the sequences of one request group share. It starts as zeroes, and is the scheduler's.
typedef struct {
    int running_count;
    // Of those that take turns: the one that waits in the scheduler's list, and those behind it.
    struct Sequence *leader;
    SequenceList line;
} Siblings;

typedef struct Sequence {
    int32_t *tokens;
    int token_count, token_capacity;
    int computed_count;
    int followed_count; // that a draft model has computed in the same pages
    // The first position whose logits are still wanted. Pages hold none, so a hit stops before it.
    int wanted_position;
    PageName *names; // the root, and then each full page of tokens
    // Each group holds its table's entries from `first_pages[group]` up to `page_count`.
    int32_t *pages[MAX_CACHE_GROUPS];
    int first_pages[MAX_CACHE_GROUPS], page_count;
    States states;
    Memory memory;
    // Each token sees them all. So one run computes it, and its pages get no names.
    bool is_whole;
    bool is_private;                         // its pages go to no lower tier
    int adapter, second_part, pooling_start; // as a run has them
    bool is_long;        // likewise. Its pages then have other bits, and so other names
    bool wants_scores;   // likewise
    int published_count; // of its pages, to the shared store
    // These two arrays are borrowed. Each name stands for a range's features.
    PictureRange *pictures;
    const PageName *picture_names;
    int picture_count;
    bool has_two_way_pictures; // a row sees its whole range, so one run computes the rest of that
    int featured_end;          // the ranges before it have the features that it lacks

    // For the scheduler, from whoever adds it.
    Sampling sampling;
    uint64_t seed;
    uint64_t caller_id;
    int priority;       // among its caller's, the lower go first
    Siblings *siblings; // or NULL
    bool takes_turns;   // it joins the queue only when the sibling before it starts
    bool is_paused;     // its last token is not to be computed yet
    int draft_count;    // guessed tokens that follow its last, for the next plan
    // The lookup round in which the shared store is asked for its pages.
    uint64_t due_round;

    // The scheduler's own.
    struct CallerShare *caller;
    bool is_in_line;    // behind a sibling, and not yet in the queue
    bool repeats_draft; // what was kept of its last draft has to be computed again
    bool running;
    bool fetched;       // its stored pages were asked for since it last ran
    bool preempted;     // at some time
    int cached_count;   // tokens that it got from the cache, other than back after a preemption
    int furthest_count; // the most tokens that it has had computed, as of its last preemption
    int slept_count;    // the same, as of the last sleep, until it is past them again
    int lost_count;     // of `furthest_count`, those that have left the pool since it last ran
    // The counts of computed tokens at which its turn in a place is over: for all that wait, and
    // for those that are short beside its prompt.
    int turn_end, prompt_turn_end;
    TAILQ_ENTRY(Sequence) link;
} Sequence;

// The scheduler's lists have the running ones first, and each part has the oldest first.
#define FOR_RUNNING(sequence, list)                                                                \
    for (Sequence * (sequence) = TAILQ_FIRST(list); (sequence) && (sequence)->running;             \
         (sequence) = TAILQ_NEXT(sequence, link))

// Sets aside all that the sequence will need up to `capacity` tokens. Destroy it even if this
// fails.
bool sequence_create(Sequence *sequence, const int32_t *prompt, int prompt_size, int capacity,
                     const Cache *cache, const PageName *root, Error *error);
void sequence_destroy(Sequence *sequence);
void sequence_append(Sequence *sequence, int32_t token);
// Of its tokens so far, their names and their tables.
size_t sequence_bytes(const Sequence *sequence, const Cache *cache);
// The further pages that it takes to get to its last token, in steps of up to `row_count` rows.
int sequence_lacking_pages(const Sequence *sequence, const Cache *cache, int row_count);

static inline int sequence_pending_count(const Sequence *sequence) {
    return sequence->token_count - sequence->computed_count;
}

// How many more tokens it may get before it has to be made long. Negative if it has outgrown the
// short context already.
static inline int sequence_short_room(const Sequence *sequence, const Cache *cache) {
    return cache->short_context && !sequence->is_long ? cache->short_context - sequence->token_count
                                                      : INT32_MAX;
}

// These two rename its pages, of which it may hold none. The second is for once it has its
// pictures.
void sequence_make_long(Sequence *sequence);
void sequence_rename(Sequence *sequence);

// The first range that ends after `position`, or NULL.
const PictureRange *sequence_next_picture(const Sequence *sequence, int position);
// How many tokens it can compute before it lacks features, or its memory.
int sequence_featured_count(const Sequence *sequence);

// Skips ahead to the longest prefix that every group, and the state, can resume from the cache.
// Returns by how much.
int sequence_resume(Sequence *sequence, Cache *cache);
// Whether stored pages would take a resumed sequence further.
bool sequence_has_stored_hit(Sequence *sequence, const Cache *cache);
// If so, lists all pages of that hit in an empty fetch. The pool must have room for the sequence's
// tokens.
bool sequence_plan_fetch(Sequence *sequence, Cache *cache, Fetch *fetch);
// Names the pages that were filled, lets go of all, and empties the fetch.
void fetch_finish(Fetch *fetch, Cache *cache);
// Takes pages for up to `row_count` more tokens, as far as the pool allows. Returns for how many.
int sequence_reserve(Sequence *sequence, Cache *cache, int row_count);
// Whether a draft model has to compute the tokens up to `end` before those are committed: since one
// of them fills a page, or since a page that it would read then leaves a window.
bool sequence_must_follow(const Sequence *sequence, const Cache *cache, int end);
// Counts `row_count` more tokens as computed: names the pages that they fill, and gives back those
// that have left a window.
void sequence_commit(Sequence *sequence, Cache *cache, int row_count);
// Counts what a later sequence needs to resume at MARK_TURN_START as just used, in all tiers.
void sequence_keep_turn(const Sequence *sequence, Cache *cache);
// The pages that nothing else holds.
int sequence_own_page_count(const Sequence *sequence, const Cache *cache);
// Gives all pages back. The full ones stay findable until their room is needed.
void sequence_release(Sequence *sequence, Cache *cache);
