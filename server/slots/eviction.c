#include "server/slots/eviction.h"

#include "base/common.h"

typedef struct {
    int awake_count;
    uint64_t bytes[PLACE_COUNT];
} SlotUsage;

// Which slots are thought of as gone. Each takes in those before it.
typedef enum { GONE_NONE, GONE_SOON, GONE_WHEN_DRAINED, GONE_UNLESS_PINNED } Forecast;

static bool slot_is_gone(const Slot *slot, Forecast forecast) {
    if (forecast == GONE_UNLESS_PINNED && !slot->policy.is_pinned) return true;
    if (forecast == GONE_NONE || slot->state.phase != SLOT_DRAINING) return false;
    return forecast > GONE_SOON || slot->state.was_asleep || !slot->state.load.begun_count;
}

static bool slot_is_up(const Slot *slot) {
    return slot->state.has_model && slot->state.phase != SLOT_OPENING &&
           slot->state.phase != SLOT_ASLEEP;
}

// Of its weights.
static uint64_t slot_card_bytes(const Slot *slot) {
    return slot->info.weight_bytes -
           placement_footprint(&slot->info.placement, PLACE_HOST).weight_bytes;
}

// Weights that sleep at level 1 are in host memory, and so are those on their way to or from that.
static uint64_t slot_taken_bytes(const Slot *slot, int place) {
    if (!slot->state.has_model || slot->state.phase == SLOT_OPENING) return 0;
    bool is_kept = place == PLACE_HOST && slot->state.phase != SLOT_AWAKE &&
                   (slot->state.level == SLEEP_KEEP_WEIGHTS ||
                    (slot->state.phase == SLOT_DRAINING && slot->state.was_asleep));
    if (!slot_is_up(slot)) return is_kept ? slot->info.weight_bytes : 0;
    return engine_awake_bytes(&slot->info, place) + (is_kept ? slot_card_bytes(slot) : 0);
}

static bool slot_is_in_any(const Slot *slot, const bool places[PLACE_COUNT]) {
    for (int i = 0; i < slot->info.placement.share_count; i++) {
        if (places[slot->info.placement.shares[i].place]) return true;
    }
    return false;
}

static void slot_mark_places(const Slot *slot, bool places[PLACE_COUNT]) {
    for (int i = 0; i < slot->info.placement.share_count; i++)
        places[slot->info.placement.shares[i].place] = true;
}

bool eviction_may_keep_weights(const SlotList *slots, const Slot *slot, uint64_t host_bytes) {
    uint64_t sum_bytes = slot_card_bytes(slot);
    if (!sum_bytes) return true;
    const Slot *other;
    TAILQ_FOREACH (other, slots, link) sum_bytes += slot_taken_bytes(other, PLACE_HOST);
    return sum_bytes <= host_bytes;
}

// What would be taken with `wanted` awake, in its own places.
static SlotUsage usage_needed(const SlotList *slots, const Slot *wanted, Forecast forecast) {
    SlotUsage sum = {1};
    for (int place = 0; place < PLACE_COUNT; place++)
        sum.bytes[place] = engine_awake_bytes(&wanted->info, place);
    const Slot *slot;
    TAILQ_FOREACH (slot, slots, link) {
        if (slot == wanted || slot_is_gone(slot, forecast)) continue;
        sum.awake_count += slot_is_up(slot);
        for (int place = 0; place < PLACE_COUNT; place++)
            sum.bytes[place] += sum.bytes[place] ? slot_taken_bytes(slot, place) : 0;
    }
    return sum;
}

// One model alone always has room. The host's spare memory is for it and the pinned ones only.
static SlotUsage usage_limit(const SlotList *slots, const Slot *wanted, int most_awake) {
    SlotUsage limit = {most_awake}, least = usage_needed(slots, wanted, GONE_UNLESS_PINNED);
    for (int place = 0; place < PLACE_COUNT; place++) {
        uint64_t place_bytes = wanted->info.budgets[place].place_bytes;
        uint64_t spare_bytes = place == PLACE_HOST ? wanted->options.spare_bytes : 0;
        place_bytes = MAX(place_bytes, MIN(least.bytes[place], place_bytes + spare_bytes));
        limit.bytes[place] = MAX(place_bytes, engine_awake_bytes(&wanted->info, place));
    }
    return limit;
}

// The first place that is short of memory, or -1.
static int usage_short_place(const SlotUsage *needed, const SlotUsage *limit) {
    for (int place = 0; place < PLACE_COUNT; place++) {
        if (needed->bytes[place] > limit->bytes[place]) return place;
    }
    return -1;
}

static bool usage_fits(const SlotUsage *needed, const SlotUsage *limit) {
    return needed->awake_count <= limit->awake_count && usage_short_place(needed, limit) < 0;
}

// Weights that sleep at level 1 take only memory, so they go only if that is short. As long as it
// is, only those go that hold some of it.
static Slot *eviction_find_victim(SlotList *slots, const Slot *wanted, int short_place,
                                  bool may_be_busy) {
    bool lacks_memory = short_place >= 0;
    Slot *slot, *victim = NULL;
    TAILQ_FOREACH (slot, slots, link) {
        bool can_go = slot->state.phase == SLOT_AWAKE
                          ? may_be_busy || !slot->state.user_count
                          : slot_keeps_weights(&slot->state) && lacks_memory;
        if (lacks_memory) can_go &= slot_taken_bytes(slot, short_place) > 0;
        if (can_go && slot != wanted && !slot->policy.is_pinned &&
            (!victim || slot->state.used_seconds < victim->state.used_seconds))
            victim = slot;
    }
    return victim;
}

static void eviction_make_room(SlotList *slots, const Slot *wanted, const SlotUsage *limit,
                               Forecast forecast, SlotNotifier *tell) {
    for (SlotUsage needed;
         needed = usage_needed(slots, wanted, forecast), !usage_fits(&needed, limit);) {
        Slot *victim = eviction_find_victim(slots, wanted, usage_short_place(&needed, limit),
                                            forecast == GONE_WHEN_DRAINED);
        if (!victim) return;
        tell(victim, SLOT_EVICTED, NULL);
    }
}

// One that drains for an admin command has no end to its turn so far.
static void eviction_end_turns(SlotList *slots, const Slot *wanted, const SlotUsage *limit,
                               SlotNotifier *tell) {
    SlotUsage needed = usage_needed(slots, wanted, GONE_SOON);
    if (usage_fits(&needed, limit)) return;
    int short_place = usage_short_place(&needed, limit);
    Slot *slot;
    TAILQ_FOREACH (slot, slots, link) {
        if (slot->state.phase == SLOT_DRAINING &&
            (short_place < 0 || slot_taken_bytes(slot, short_place)))
            tell(slot, SLOT_EVICTED, NULL);
    }
}

static Slot *eviction_find_wanted(SlotList *slots, const bool *is_taken) {
    Slot *slot, *first = NULL;
    TAILQ_FOREACH (slot, slots, link) {
        if (slot->state.phase == SLOT_ASLEEP && slot->state.wanted_seconds &&
            !slot_is_in_any(slot, is_taken) &&
            (!first || slot->state.wanted_seconds < first->state.wanted_seconds))
            first = slot;
    }
    return first;
}

bool eviction_check_fit(const SlotList *slots, const Slot *wanted, int most_awake, Error *error) {
    SlotUsage limit = usage_limit(slots, wanted, most_awake);
    SlotUsage least = usage_needed(slots, wanted, GONE_UNLESS_PINNED);
    if (usage_fits(&least, &limit)) return true;
    int place = usage_short_place(&least, &limit);
    if (place < 0) place = wanted->info.placement.shares[0].place;
    return error_set(
        error, ERROR_UNAVAILABLE,
        "pinned models leave no room: with them it would make %d awake, of at most %d, in "
        "%.1f MiB, of at most %.1f",
        least.awake_count, limit.awake_count, mebibytes(least.bytes[place]),
        mebibytes(wanted->info.budgets[place].place_bytes));
}

// A card's fault lasts as long as any model has its device open, so all of them go to level 2.
// Marks the places where that is still under way.
static void eviction_clear_spoiled(SlotList *slots, bool *is_taken, SlotNotifier *tell) {
    bool is_spoiled[PLACE_COUNT] = {false};
    Slot *slot;
    TAILQ_FOREACH (slot, slots, link) {
        if (slot->is_spoiled) slot_mark_places(slot, is_spoiled);
    }
    is_spoiled[PLACE_HOST] = false;
    TAILQ_FOREACH (slot, slots, link) {
        bool has_kept = slot_keeps_weights(&slot->state);
        slot->is_spoiled = slot_is_in_any(slot, is_spoiled) && (slot_is_up(slot) || has_kept);
        if (!slot->is_spoiled) continue;
        slot_mark_places(slot, is_taken);
        if (slot->state.phase != SLOT_WAKING) tell(slot, SLOT_CLEARED, NULL);
    }
}

// One that has to wait for memory holds up those after it where that is short, and keeps its turn
// to be awake from the others.
void eviction_update(SlotList *slots, int most_awake, SlotNotifier *tell) {
    bool is_taken[PLACE_COUNT] = {false};
    int waiting_count = 0;
    eviction_clear_spoiled(slots, is_taken, tell);
    for (Slot *wanted; (wanted = eviction_find_wanted(slots, is_taken));) {
        SlotUsage limit = usage_limit(slots, wanted, most_awake);
        SlotUsage needed = usage_needed(slots, wanted, GONE_NONE);
        Error error;
        needed.awake_count += waiting_count;
        if (usage_fits(&needed, &limit)) {
            tell(wanted, SLOT_ADMITTED, NULL);
        } else if (eviction_check_fit(slots, wanted, most_awake, &error)) {
            eviction_make_room(slots, wanted, &limit, GONE_SOON, tell);
            eviction_make_room(slots, wanted, &limit, GONE_WHEN_DRAINED, tell);
            eviction_end_turns(slots, wanted, &limit, tell);
            if (needed.awake_count > most_awake) return;
            for (int place = 0; place < PLACE_COUNT; place++)
                is_taken[place] |= needed.bytes[place] > limit.bytes[place];
            waiting_count++;
        } else {
            tell(wanted, SLOT_REFUSED, &error);
        }
    }
}
