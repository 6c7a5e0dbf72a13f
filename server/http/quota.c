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

bool claim_fits(const Claim *claim, size_t amount) {
    const Quota *quota = claim->quota;
    size_t others = quota->used - claim->amount;
    return amount <= claim->amount || (!others && quota->lets_one_exceed) ||
           others + amount <= quota_limit_for(quota, amount);
}

// ---- Taking away ----

// What one caller holds, and which of its claims could go.
typedef struct {
    uint64_t caller;
    size_t total;
    Claim *stalled; // for the longest time
    Claim *largest; // the youngest of equals
} Holder;

// Reads one caller's claims, and moves `*next` past them.
static Holder holder_read(Claim **next, const Claim *asker, double now_seconds) {
    Holder holder = {(*next)->caller};
    for (; *next && (*next)->caller == holder.caller; *next = TAILQ_NEXT(*next, link)) {
        Claim *claim = *next;
        holder.total += claim->amount;
        if (claim == asker || claim->is_in_use) continue;
        if (!holder.largest || claim->amount >= holder.largest->amount) holder.largest = claim;
        double since_seconds = claim->waiting_seconds;
        if (since_seconds && since_seconds <= now_seconds - QUOTA_STALL_SECONDS &&
            (!holder.stalled || since_seconds < holder.stalled->waiting_seconds))
            holder.stalled = claim;
    }
    return holder;
}

// `asker` may be NULL. Its caller would hold `asker_total`.
static bool quota_take_one(Quota *quota, const Claim *asker, size_t asker_total) {
    double now_seconds = clock_seconds();
    Claim *victim = NULL;
    size_t most = 0;
    for (Claim *next = TAILQ_FIRST(&quota->claims); next;) {
        Holder holder = holder_read(&next, asker, now_seconds);
        bool is_own = asker && holder.caller == asker->caller;
        Claim *claim = is_own ? holder.stalled : holder.stalled ?: holder.largest;
        if (!claim || holder.total <= most || (!is_own && holder.total <= asker_total)) continue;
        victim = claim;
        most = holder.total;
    }
    if (!victim) return false;
    claim_set(victim, 0);
    victim->on_lost(victim->context, quota);
    return true;
}

static size_t quota_held_by(const Quota *quota, uint64_t caller) {
    size_t total = 0;
    const Claim *claim;
    TAILQ_FOREACH (claim, &quota->claims, link)
        total += claim->caller == caller ? claim->amount : 0;
    return total;
}

bool claim_ask(Claim *claim, size_t amount) {
    Quota *quota = claim->quota;
    while (!claim_fits(claim, amount)) {
        size_t total = quota_held_by(quota, claim->caller) - claim->amount + amount;
        if (amount > quota_limit_for(quota, amount)) return false;
        if (quota_take_one(quota, claim, total)) continue;
        // Others hold far more, but it is in use. The reserve then stands in for it.
        if (total > quota->used / 2 || quota->used - claim->amount + amount > quota->limit)
            return false;
        break;
    }
    claim_set(claim, amount);
    return true;
}

void quota_settle(Quota *quota) {
    while (quota->used > quota->limit && quota_take_one(quota, NULL, 0)) continue;
}
