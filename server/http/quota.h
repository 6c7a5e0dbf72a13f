// A quota: something that requests share by caller, such as memory or places in the queue.
//
// A caller that is alone may have all of it. Once it is used up, whoever asks for more takes it
// from the caller that holds the most, if that is more than the asker would then hold. From its own
// caller it takes only what a stalled client holds or, for an answer that has begun, what a request
// holds that still waits. Nothing is taken unless that makes enough room.
//
// This is bookkeeping with no I/O. Claims belong to their makers. For one thread.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

// A client is stalled once it has sent or read nothing for so long.
#define QUOTA_STALL_SECONDS 1.0

typedef struct Quota Quota;

// What one request holds. Its maker fills the first four, and sets it to 0 before freeing it.
typedef struct Claim {
    Quota *quota;
    uint64_t caller;
    // Its amount is already 0. It must not call claim_ask or quota_settle.
    void (*on_lost)(void *context, const Quota *quota);
    void *context;
    bool is_in_use;         // so it cannot be taken away now
    bool has_begun;         // its answer has, so it goes after its caller's other claims
    double waiting_seconds; // since when it has waited for its client, by clock_seconds; or 0
    size_t amount;
    bool is_chosen; // to be taken away; only during claim_ask
    TAILQ_ENTRY(Claim) link;
} Claim;

struct Quota {
    size_t limit;
    // The last `reserve` is only for claims up to `small_amount`, and for those that have begun and
    // grow by no more.
    size_t reserve, small_amount;
    bool lets_one_exceed; // a claim that is alone may be larger than the limit
    size_t used;
    size_t returned; // all that was given back, since its owner last cleared this
    TAILQ_HEAD(ClaimList, Claim) claims; // each caller's together, the oldest first
};

// With no limit set yet. It must not move afterwards.
void quota_init(Quota *quota);
// The most that may be in use, in all, once a claim has grown to `amount`.
size_t quota_limit_for(const Quota *quota, size_t amount);
// Takes claims away until the limit holds again, after claim_set has passed it.
void quota_settle(Quota *quota);

// Whether a claim could be `amount` without taking from another.
bool claim_fits(const Claim *claim, size_t amount);
// Makes it `amount`, at the cost of others if need be. False leaves it as it was.
bool claim_ask(Claim *claim, size_t amount);
// Makes it `amount`, whatever the limit.
void claim_set(Claim *claim, size_t amount);
