#include "server/room.h"

#include "base/common.h"

typedef struct {
    int awake_count;       // in all places
    uint64_t memory_bytes; // in one
} Room;

// Which slots are thought of as gone. Each takes in those before it.
typedef enum { GONE_NONE, GONE_SOON, GONE_WHEN_DRAINED, GONE_UNLESS_PINNED } Outlook;

static bool slot_is_gone(const Slot *slot, Outlook outlook) {
    if (outlook == GONE_UNLESS_PINNED && !slot->is_pinned) return true;
    if (outlook == GONE_NONE || slot->state != SLOT_DRAINING) return false;
    return outlook > GONE_SOON || slot->was_asleep || !slot_has_begun_requests(slot);
}

// Weights that sleep at level 1 are in host memory, and so are those on their way to or from that.
static Room room_taken_by(const Slot *slot, int place) {
    if (!slot->model || slot->state == SLOT_OPENING) return (Room){0};
    const EngineInfo *info = &slot->info;
    bool is_up = slot->state != SLOT_ASLEEP;
    if (is_up && place == info->place) return (Room){1, engine_awake_bytes(info)};
    bool is_kept =
        slot->state != SLOT_AWAKE &&
        (slot->level == SLEEP_KEEP_WEIGHTS || (slot->state == SLOT_DRAINING && slot->was_asleep));
    return (Room){is_up, is_kept && place == PLACE_HOST ? info->weight_bytes : 0};
}

bool room_holds_weights(const SlotList *slots, const Slot *slot, uint64_t host_bytes) {
    if (slot->info.place == PLACE_HOST) return true;
    uint64_t sum_bytes = slot->info.weight_bytes;
    const Slot *other;
    TAILQ_FOREACH (other, slots, link) sum_bytes += room_taken_by(other, PLACE_HOST).memory_bytes;
    return sum_bytes <= host_bytes;
}

// What would be taken with `wanted` awake.
static Room room_needed(const SlotList *slots, const Slot *wanted, Outlook outlook) {
    Room sum = {1, engine_awake_bytes(&wanted->info)};
    const Slot *slot;
    TAILQ_FOREACH (slot, slots, link) {
        if (slot == wanted || slot_is_gone(slot, outlook)) continue;
        Room taken = room_taken_by(slot, wanted->info.place);
        sum.awake_count += taken.awake_count;
        sum.memory_bytes += taken.memory_bytes;
    }
    return sum;
}

static bool room_fits(Room needed, Room limit) {
    return needed.awake_count <= limit.awake_count && needed.memory_bytes <= limit.memory_bytes;
}

// Weights that sleep at level 1 take only memory, so they go only if that is short. As long as it
// is, only those go that hold some of it.
static Slot *room_find_victim(SlotList *slots, const Slot *wanted, bool lacks_memory,
                              bool may_be_busy) {
    Slot *slot, *victim = NULL;
    TAILQ_FOREACH (slot, slots, link) {
        bool can_go =
            slot->state == SLOT_AWAKE
                ? may_be_busy || !slot->user_count
                : slot->state == SLOT_ASLEEP && slot->level == SLEEP_KEEP_WEIGHTS && lacks_memory;
        if (lacks_memory) can_go &= room_taken_by(slot, wanted->info.place).memory_bytes > 0;
        if (can_go && slot != wanted && !slot->is_pinned &&
            (!victim || slot->used_seconds < victim->used_seconds))
            victim = slot;
    }
    return victim;
}

static void room_clear(SlotList *slots, const Slot *wanted, Room limit, Outlook outlook) {
    for (Room needed; !room_fits(needed = room_needed(slots, wanted, outlook), limit);) {
        Slot *victim = room_find_victim(slots, wanted, needed.memory_bytes > limit.memory_bytes,
                                        outlook == GONE_WHEN_DRAINED);
        if (!victim) return;
        slot_sleep(victim, SLEEP_FREE_WEIGHTS);
    }
}

static Slot *room_find_wanted(SlotList *slots, const bool *is_taken) {
    Slot *slot, *first = NULL;
    TAILQ_FOREACH (slot, slots, link) {
        if (slot->state == SLOT_ASLEEP && slot->wanted_seconds && !is_taken[slot->info.place] &&
            (!first || slot->wanted_seconds < first->wanted_seconds))
            first = slot;
    }
    return first;
}

static void room_refuse(Slot *wanted, Room least, Room limit) {
    Error error;
    error_set(&error, ERROR_UNAVAILABLE,
              "pinned models leave no room: with them it would make %d awake, of at most %d, in "
              "%.1f MiB, of at most %.1f",
              least.awake_count, limit.awake_count, mebibytes(least.memory_bytes),
              mebibytes(wanted->info.place_bytes));
    slot_fail(wanted, &error);
}

// A card's fault lasts as long as any model has its device open, so all of them go to level 2.
// Marks the places where that is still under way.
static void room_clear_spoiled(SlotList *slots, bool *is_taken) {
    bool is_spoiled[PLACE_COUNT] = {false};
    Slot *slot;
    TAILQ_FOREACH (slot, slots, link) is_spoiled[slot->info.place] |= slot->is_spoiled;
    TAILQ_FOREACH (slot, slots, link) {
        bool is_up = room_taken_by(slot, slot->info.place).awake_count;
        bool has_kept = slot->state == SLOT_ASLEEP && slot->level == SLEEP_KEEP_WEIGHTS;
        slot->is_spoiled = is_spoiled[slot->info.place] && (is_up || has_kept);
        if (!slot->is_spoiled) continue;
        is_taken[slot->info.place] = true;
        slot->was_sent_to_sleep |= slot->state == SLOT_AWAKE;
        if (has_kept || slot->state == SLOT_AWAKE) slot_sleep(slot, SLEEP_FREE_WEIGHTS);
    }
}

// One that has to wait for memory holds up those after it in its place, and keeps its turn to be
// awake from the others.
void room_update(SlotList *slots, int most_awake) {
    bool is_taken[PLACE_COUNT] = {false};
    int waiting_count = 0;
    room_clear_spoiled(slots, is_taken);
    for (Slot *wanted; (wanted = room_find_wanted(slots, is_taken));) {
        const EngineInfo *info = &wanted->info;
        Room limit = {most_awake, MAX(info->place_bytes, engine_awake_bytes(info))};
        Room needed = room_needed(slots, wanted, GONE_NONE);
        Room least = room_needed(slots, wanted, GONE_UNLESS_PINNED);
        needed.awake_count += waiting_count;
        if (room_fits(needed, limit)) {
            slot_wake(wanted);
        } else if (room_fits(least, limit)) {
            room_clear(slots, wanted, limit, GONE_SOON);
            room_clear(slots, wanted, limit, GONE_WHEN_DRAINED);
            if (needed.awake_count > most_awake) return;
            is_taken[info->place] = true;
            waiting_count++;
        } else {
            room_refuse(wanted, least, limit);
        }
    }
}
