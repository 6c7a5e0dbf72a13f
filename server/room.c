#include "server/room.h"

#include "base/common.h"

// Which slots are thought of as gone. Each takes in those before it.
typedef enum { GONE_NONE, GONE_SOON, GONE_WHEN_DRAINED, GONE_UNLESS_PINNED } Outlook;

static bool slot_is_gone(const Slot *slot, Outlook outlook) {
    if (outlook == GONE_UNLESS_PINNED && !slot->is_pinned) return true;
    if (outlook == GONE_NONE || slot->state != SLOT_DRAINING) return false;
    return outlook > GONE_SOON || slot->was_asleep || !slot_has_begun_requests(slot);
}

static Room room_taken_by(const Slot *slot) {
    if (!slot->model || slot->state == SLOT_OPENING) return (Room){0};
    const EngineInfo *info = &slot->info;
    if (slot->state != SLOT_ASLEEP) return (Room){1, engine_awake_bytes(info)};
    return (Room){0, slot->level == SLEEP_KEEP_WEIGHTS ? info->weight_bytes : 0};
}

// What would be taken with `wanted` awake.
static Room room_needed(const SlotList *slots, const Slot *wanted, Outlook outlook) {
    Room sum = {1, engine_awake_bytes(&wanted->info)};
    const Slot *slot;
    TAILQ_FOREACH (slot, slots, link) {
        if (slot == wanted || slot_is_gone(slot, outlook)) continue;
        sum.awake_count += room_taken_by(slot).awake_count;
        sum.memory_bytes += room_taken_by(slot).memory_bytes;
    }
    return sum;
}

static bool room_fits(Room needed, Room limit) {
    return needed.awake_count <= limit.awake_count && needed.memory_bytes <= limit.memory_bytes;
}

// Weights that sleep at level 1 take only memory, so they go only if that is short.
static Slot *room_find_victim(SlotList *slots, const Slot *wanted, bool lacks_memory,
                              bool may_be_busy) {
    Slot *slot, *victim = NULL;
    TAILQ_FOREACH (slot, slots, link) {
        bool can_go =
            slot->state == SLOT_AWAKE
                ? may_be_busy || !slot->user_count
                : slot->state == SLOT_ASLEEP && slot->level == SLEEP_KEEP_WEIGHTS && lacks_memory;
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

static Slot *room_find_wanted(SlotList *slots) {
    Slot *slot, *first = NULL;
    TAILQ_FOREACH (slot, slots, link) {
        if (slot->state == SLOT_ASLEEP && slot->wanted_seconds &&
            (!first || slot->wanted_seconds < first->wanted_seconds))
            first = slot;
    }
    return first;
}

void room_update(SlotList *slots, Room limit) {
    for (Slot *wanted; (wanted = room_find_wanted(slots));) {
        Room own_limit = limit, least = room_needed(slots, wanted, GONE_UNLESS_PINNED);
        own_limit.memory_bytes = MAX(limit.memory_bytes, engine_awake_bytes(&wanted->info));
        if (room_fits(room_needed(slots, wanted, GONE_NONE), own_limit)) {
            slot_wake(wanted);
        } else if (room_fits(least, own_limit)) {
            room_clear(slots, wanted, own_limit, GONE_SOON);
            room_clear(slots, wanted, own_limit, GONE_WHEN_DRAINED);
            return;
        } else {
            Error error;
            error_set(&error, ERROR_UNAVAILABLE,
                      "pinned models leave no room: with them it would make %d awake, of at most "
                      "%d, in %.1f MiB, of at most %.1f",
                      least.awake_count, limit.awake_count, mebibytes(least.memory_bytes),
                      mebibytes(limit.memory_bytes));
            slot_fail(wanted, &error);
        }
    }
}
