// Eviction: which slots may be awake together. Slots that need a wake get it first come, first
// served, and others are put to sleep to make room for them. For the loop's thread.
//
// The idle go first, the least recently used of them first. A busy one holds new requests back and
// drains for one turn at most; it then waits for its next, so no model starves. A pinned one stays.
// Memory is counted for each place, the host or a card, and only models with a share in the same
// place compete for it. After a card's fault, all its models sleep at level 2 before any wakes
// there.
#pragma once

#include "server/slots/slot.h"

typedef TAILQ_HEAD(SlotList, Slot) SlotList;

// As slot_tell. Eviction changes slots through nothing else, but for `is_spoiled`.
typedef void SlotNotifier(Slot *slot, SlotEventKind kind, const Error *error);

// Starts all the wakes and sleeps that it can. One model alone always has room.
void eviction_update(SlotList *slots, int most_awake, SlotNotifier *tell);
// Whether the pinned models that are awake leave room for `wanted`.
bool eviction_check_fit(const SlotList *slots, const Slot *wanted, int most_awake, Error *error);
// Whether an awake slot may sleep at level 1, if models may use `host_bytes` of the host's memory.
bool eviction_may_keep_weights(const SlotList *slots, const Slot *slot, uint64_t host_bytes);
