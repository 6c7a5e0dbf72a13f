#include "server/http/quota.h"

#include "base/common.h"

void quota_init(Quota *quota) {
    *quota = (Quota){.claims = TAILQ_HEAD_INITIALIZER(quota->claims)};
}

size_t quota_limit_for(const Quota *quota, size_t amount) {
    return quota->limit - (amount > quota->small_amount ? quota->reserve : 0);
}

static void quota_insert(Quota *quota, Claim *claim) {
    Claim *last = TAILQ_LAST(&quota->claims, ClaimList);
    while (last && last->caller != claim->caller) last = TAILQ_PREV(last, ClaimList, link);
    if (last) {
        TAILQ_INSERT_AFTER(&quota->claims, last, claim, link);
    } else {
        TAILQ_INSERT_TAIL(&quota->claims, claim, link);
    }
}

void claim_set(Claim *claim, size_t amount) {
    Quota *quota = claim->quota;
    if (amount && !claim->amount) quota_insert(quota, claim);
    if (!amount && claim->amount) TAILQ_REMOVE(&quota->claims, claim, link);
    quota->returned += claim->amount - MIN(amount, claim->amount);
    quota->used = quota->used - claim->amount + amount;
    claim->amount = amount;
}

static size_t claim_limit(const Claim *claim, size_t amount) {
    return quota_limit_for(claim->quota, claim->has_begun ? amount - claim->amount : amount);
}

bool claim_fits(const Claim *claim, size_t amount) {
    const Quota *quota = claim->quota;
    size_t others = quota->used - claim->amount;
    return amount <= claim->amount || (!others && quota->lets_one_exceed) ||
           others + amount <= claim_limit(claim, amount);
}

// ---- Taking away ----

// What one caller holds, and which of its claims could go.
typedef struct {
    uint64_t caller;
    size_t total;
    Claim *stalled;         // for the longest time
    Claim *waiting, *begun; // the largest of each, and the youngest of equals
} Holder;

// Reads one caller's claims, and moves `*next` past them.
static Holder holder_read(Claim **next, const Claim *asker, double now_seconds) {
    Holder holder = {(*next)->caller};
    for (; *next && (*next)->caller == holder.caller; *next = TAILQ_NEXT(*next, link)) {
        Claim *claim = *next;
        if (claim->is_chosen) continue;
        holder.total += claim->amount;
        if (claim == asker || claim->is_in_use) continue;
        Claim **largest = claim->has_begun ? &holder.begun : &holder.waiting;
        if (!*largest || claim->amount >= (*largest)->amount) *largest = claim;
        double since_seconds = claim->waiting_seconds;
        if (since_seconds && since_seconds <= now_seconds - QUOTA_STALL_SECONDS &&
            (!holder.stalled || since_seconds < holder.stalled->waiting_seconds))
            holder.stalled = claim;
    }
    return holder;
}

// The claim to go next, or NULL. `asker` may be NULL. Its caller would hold `asker_total`.
static Claim *quota_find_victim(Quota *quota, const Claim *asker, size_t asker_total) {
    double now_seconds = clock_seconds();
    Claim *victim = NULL;
    size_t most = 0;
    for (Claim *next = TAILQ_FIRST(&quota->claims); next;) {
        Holder holder = holder_read(&next, asker, now_seconds);
        bool is_own = asker && holder.caller == asker->caller;
        Claim *claim = holder.stalled;
        if (!claim && (!is_own || asker->has_begun)) claim = holder.waiting;
        if (!claim && !is_own) claim = holder.begun;
        if (!claim || holder.total <= most || (!is_own && holder.total <= asker_total)) continue;
        victim = claim;
        most = holder.total;
    }
    return victim;
}

static void claim_take_away(Claim *claim) {
    claim_set(claim, 0);
    claim->on_lost(claim->context, claim->quota);
}

static size_t quota_held_by(const Quota *quota, uint64_t caller) {
    size_t total = 0;
    const Claim *claim;
    TAILQ_FOREACH (claim, &quota->claims, link)
        total += claim->caller == caller ? claim->amount : 0;
    return total;
}

// Chooses the claims that have to go for it to grow to `amount`. False if they are not enough.
static bool claim_choose_victims(const Claim *claim, size_t amount) {
    Quota *quota = claim->quota;
    size_t growth = amount - claim->amount, limit = claim_limit(claim, amount);
    size_t used = quota->used, total = quota_held_by(quota, claim->caller) + growth;
    if (amount > limit) return false;
    for (Claim *victim;
         used + growth > limit && (victim = quota_find_victim(quota, claim, total));) {
        victim->is_chosen = true;
        used -= victim->amount;
        total -= victim->caller == claim->caller ? victim->amount : 0;
    }
    // Where others hold far more, but it is in use, the reserve stands in for it.
    return used + growth <= (total <= used / 2 ? quota->limit : limit);
}

bool claim_ask(Claim *claim, size_t amount) {
    if (!claim_fits(claim, amount)) {
        bool has_room = claim_choose_victims(claim, amount);
        for (Claim *other = TAILQ_FIRST(&claim->quota->claims), *next; other; other = next) {
            next = TAILQ_NEXT(other, link);
            bool goes = other->is_chosen && has_room;
            other->is_chosen = false;
            if (goes) claim_take_away(other);
        }
        if (!has_room) return false;
    }
    claim_set(claim, amount);
    return true;
}

void quota_settle(Quota *quota) {
    for (Claim *victim; quota->used > quota->limit && (victim = quota_find_victim(quota, NULL, 0));)
        claim_take_away(victim);
}
