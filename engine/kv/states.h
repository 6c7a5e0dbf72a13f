// A sequence's recurrent states. Each is so many pages of the pool. One thread at a time.
//
// A state is overwritten in place, except that a run which starts at a page boundary writes to new
// pages. The old ones are then a snapshot, under the name of the page of tokens before it, and no
// byte was copied. Snapshots are large, so only those at marks stay findable, and the latest.
#pragma once

#include "engine/kv/pages.h"

enum {
    MOST_STATES = 3,             // what a step reads, what it writes, and that for a step ahead
    SNAPSHOT_PERIOD = 4096,      // positions; each multiple counts as a mark
    FIRST_STATE_GROUP = 1 << 16, // a snapshot's page i is found as this group plus i
};

typedef enum {
    MARK_PROMPT_END,
    MARK_LAST_MESSAGE_END, // where a template that drops thinking makes the next turn differ
    MARK_LAST_MESSAGE_START,
    MARK_TURN_START,  // the last message of the user, if tool calls have followed it
    MARK_PICTURE_END, // of the last one, where another question about it starts
    MARK_FORK,        // where it parts from an earlier sequence, as later ones may
    MARK_COUNT,
} Mark;

typedef struct {
    int page_count;  // of each; if 0, all below does nothing
    int32_t *tables; // `count` of them, the oldest first
    int count;
    int start;              // the position from which the newest is written; -1 for a snapshot
    int marks[MARK_COUNT];  // positions, which count as the page boundary before them
    int passing_page_count; // of tokens, before the last snapshot if that is only kept as the
                            // latest
} States;

static inline int32_t *states_table(const States *states, int index) {
    return states->tables + index * states->page_count;
}

// How many pages a run from `position` on has yet to get.
int states_lacking_count(const States *states, int position);
// False if the pool lacks them.
bool states_reserve(States *states, PagePool *pool, int position);
// Has a run from `position` on write to new pages in any case. Until it is committed, it can be
// computed again. False if the pool lacks them.
bool states_branch(States *states, PagePool *pool, int position);
// For a run that has its pages.
void states_fill_run(const States *states, int position, const int32_t **before,
                     const int32_t **after);
// Where a run should end that could go on to `end`, of `token_count`.
int states_cut(const States *states, int position, int end, int token_count);
// A run has been computed up to `end`. `names` and `is_private` are the sequence's.
void states_commit(States *states, PagePool *pool, int end, const PageName *names, bool is_private);
// Goes on from a snapshot that the pool has whole.
void states_resume(States *states, PagePool *pool, const PageName *name);
void states_release(States *states, PagePool *pool);
